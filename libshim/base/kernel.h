/*
 * The dialect of the GPU kernels. They compile to PTX with clang, and as plain C for the
 * simulator, which runs each block as a single thread. So a kernel must be right for any number
 * of threads: it shares out its work with gb_for_each_item().
 */
#ifndef GB_KERNEL_H
#define GB_KERNEL_H

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __CUDA__

#define GB_KERNEL extern "C" __attribute__((global)) void
#define GB_DEVICE static inline __attribute__((device, always_inline))
#define GB_SHARED __attribute__((shared))
/* Indexing a parameter by a variable would copy all of it to local memory. */
#define GB_UNROLL _Pragma("unroll")
#define GB_PRAGMA(text) _Pragma(#text)
#define GB_UNROLL_BY(times) GB_PRAGMA(unroll times)

#define gb_thread() ((u32)__nvvm_read_ptx_sreg_tid_x())
#define gb_threads() ((u32)__nvvm_read_ptx_sreg_ntid_x())
#define gb_block() ((u32)__nvvm_read_ptx_sreg_ctaid_x())
#define gb_block_y() ((u32)__nvvm_read_ptx_sreg_ctaid_y())
#define gb_block_z() ((u32)__nvvm_read_ptx_sreg_ctaid_z())
#define gb_blocks() ((u32)__nvvm_read_ptx_sreg_nctaid_x())
/* Not __syncthreads(): clang 14 moves loads of a shared variable across that. */
#define gb_barrier() __asm__ volatile("bar.sync 0;" ::: "memory")
/* What the block has written before its last barrier is seen by whoever sees a later write. */
#define gb_fence() __asm__ volatile("membar.gl;" ::: "memory")
/* The same for this write and the host. */
#define gb_tell_host(word, value) \
	__asm__ volatile("membar.sys; st.volatile.u32 [%0], %1;" ::"l"(word), "r"(value) : "memory")
#define gb_fetch_inc(counter) ((u32)__nvvm_atom_add_gen_i((int *)(counter), 1))

#else

/* Set by the simulator before each block. */
extern struct gb_host_block {
	u32 x, y, z, count;
} gb_host_block;

#define GB_KERNEL void
#define GB_DEVICE static inline
#define GB_SHARED static
#define GB_UNROLL
#define GB_UNROLL_BY(times)

#define gb_thread() 0U
#define gb_threads() 1U
#define gb_block() gb_host_block.x
#define gb_block_y() gb_host_block.y
#define gb_block_z() gb_host_block.z
#define gb_blocks() gb_host_block.count
#define gb_barrier() ((void)0)
#define gb_fence() ((void)0)
#define gb_tell_host(word, value) __atomic_store_n(word, value, __ATOMIC_RELEASE)
#define gb_fetch_inc(counter) ((*(counter))++)

#endif

#define gb_for_each_item(i, count) for (u32 i = gb_thread(); (i) < (count); (i) += gb_threads())

#endif
