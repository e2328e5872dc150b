/* Puts the arguments of every form of copy and memset into one form. Used by GB_COPY_CALLS. */
#ifndef GB_DESCRIBE_H
#define GB_DESCRIBE_H

#include "memory/transfer.h"

struct gb_request {
	size_t count; /* of transfers */
	bool opaque;  /* it may write anywhere, and only the driver can carry it out */
	bool direct;  /* a single store, which the driver can make in any memory */

	/* One of these three. */
	struct gb_transfer single;
	const CUDA_MEMCPY3D_BATCH_OP *ops;
	const CUdeviceptr *dsts, *srcs;
	const size_t *sizes;

	/* With the last of those. Each attribute holds from the transfer that @firsts gives. */
	const CUmemcpyAttributes *attrs;
	const size_t *firsts;
	size_t attr_count;
};

struct gb_transfer gb_request_at(const struct gb_request *request, size_t index);

struct gb_request gb_copy_1d(CUdeviceptr dst, CUdeviceptr src, size_t size);
struct gb_request gb_copy_2d(const CUDA_MEMCPY2D *copy);
/* Takes a CUDA_MEMCPY3D_PEER too, which has the same fields in the same places. */
struct gb_request gb_copy_3d(const CUDA_MEMCPY3D *copy);
struct gb_request gb_copy_to_array(CUarray dst, size_t offset, CUdeviceptr src, size_t size);
struct gb_request gb_copy_from_array(CUdeviceptr dst, CUarray src, size_t offset, size_t size);
struct gb_request gb_copy_batch(const CUdeviceptr *dsts, const CUdeviceptr *srcs,
				const size_t *sizes, size_t count, const CUmemcpyAttributes *attrs,
				const size_t *firsts, size_t attr_count);
struct gb_request gb_copy_with_attributes(CUdeviceptr dst, CUdeviceptr src, size_t size,
					  const CUmemcpyAttributes *attr);
struct gb_request gb_copy_3d_batch(const CUDA_MEMCPY3D_BATCH_OP *ops, size_t count);

/* @width counts elements of @unit bytes. */
struct gb_request gb_fill(CUdeviceptr dst, size_t pitch, uint32_t value, size_t unit, size_t width,
			  size_t rows);
struct gb_request gb_store(CUdeviceptr dst, size_t size);
struct gb_request gb_opaque(void);
/* For a call that only the driver can carry out, and that writes nothing. */
struct gb_request gb_read_only(void);

#endif
