/* External memory. As on real hardware, only an integrated GPU takes a dma-buf, and nothing else.
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "sim/memory.h"

struct CUextMemory_st {
	struct sim_object object;
	CUcontext ctx;
	int fd;
	size_t size;
};

CUresult cuImportExternalMemory(CUexternalMemory *memory,
				const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *desc)
{
	SIM_ENTER(SIM_CONTEXT);
	struct statfs about;
	int fd;

	if (!memory || !desc || desc->flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (desc->type != CU_EXTERNAL_MEMORY_HANDLE_TYPE_DMABUF_FD || !sim_settings()->integrated)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (fstatfs(desc->handle.fd, &about) || about.f_type != DMA_BUF_MAGIC ||
	    lseek(desc->handle.fd, 0, SEEK_END) != (off_t)desc->size)
		return CUDA_ERROR_INVALID_VALUE;
	fd = fcntl(desc->handle.fd, F_DUPFD_CLOEXEC, 0);
	if (fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;

	*memory = sim_object_new(SIM_OBJECT_EXTERNAL, sizeof(**memory), true);
	(*memory)->ctx = sim_context();
	(*memory)->fd = fd;
	(*memory)->size = desc->size;
	return CUDA_SUCCESS;
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr *addr, CUexternalMemory memory,
					 const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *desc)
{
	SIM_ENTER(SIM_CONTEXT | SIM_CREATES);

	if (!sim_object_find(SIM_OBJECT_EXTERNAL, memory))
		return CUDA_ERROR_INVALID_HANDLE;
	if (!addr || !desc || desc->flags || desc->offset || desc->size != memory->size)
		return CUDA_ERROR_INVALID_VALUE;
	*addr = sim_space_get(memory->size, SIM_GRANULE);
	if (!*addr)
		return CUDA_ERROR_OUT_OF_MEMORY;
	if (mmap((void *)*addr, memory->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
		 memory->fd, 0) == MAP_FAILED) {
		sim_space_put(*addr, memory->size);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	sim_span_add(SIM_SPAN_DEVICE, *addr, memory->size, sim_context()->dev);
	return CUDA_SUCCESS;
}

static void destroy(CUexternalMemory memory)
{
	close(memory->fd);
	sim_object_free(memory);
}

CUresult cuDestroyExternalMemory(CUexternalMemory memory)
{
	SIM_ENTER(SIM_INFALLIBLE);

	/* The real driver would follow the dangling pointer. */
	if (!sim_object_find(SIM_OBJECT_EXTERNAL, memory))
		sim_die("external memory was destroyed twice, or after its context");
	destroy(memory);
	return CUDA_SUCCESS;
}

void sim_drop_external(CUcontext ctx)
{
	sim_for_each(struct CUextMemory_st, memory, SIM_OBJECT_EXTERNAL)
		if (memory->ctx == ctx)
			destroy(memory);
}
