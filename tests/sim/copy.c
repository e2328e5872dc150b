/*
 * Copies and memsets. As in CUDA, a call without "Async" in its name waits only if host memory
 * is involved; a copy between device addresses, or a memset, is merely queued.
 */
#include <string.h>

#include "sim/memory.h"
#include "sim/stream.h"

/* The most pageable memory that the driver copies aside in order to return at once. */
#define STAGING_SIZE MiB

struct side {
	CUdeviceptr addr;
	size_t pitch;
	bool device; /* the caller says that it is not pageable memory */
};

struct copy {
	struct side dst, src; /* a source address of 0 means @staged */
	size_t width, rows;
	uint64_t registrations[2]; /* that the two sides were in when it was made */
	char staged[];
};

struct fill {
	struct side dst;
	size_t width, rows, unit;
	uint64_t value;
};

static size_t reach(struct side side, size_t width, size_t rows)
{
	return (rows - 1) * side.pitch + width;
}

/* The id of some registration that the bytes touch, or 0. */
static uint64_t registration_of(struct side side, size_t width, size_t rows)
{
	CUdeviceptr end = side.addr + reach(side, width, rows);
	struct sim_span *span;

	for (CUdeviceptr at = side.addr; at < end && (span = sim_span_find(at, 1));) {
		if (span->kind == SIM_SPAN_REGISTERED)
			return span->id;
		at = span->range.start + span->range.size;
	}
	return 0;
}

static _Atomic size_t copied;

size_t sim_bytes_copied(void)
{
	return copied;
}

static void run_copy(void *data)
{
	const struct copy *copy = data;
	const char *src = copy->src.addr ? (const char *)copy->src.addr : copy->staged;

	/* Nothing says that a graph's node survives such a change, so here it does not. */
	if (registration_of(copy->dst, copy->width, copy->rows) != copy->registrations[0] ||
	    registration_of(copy->src, copy->width, copy->rows) != copy->registrations[1])
		sim_die("a copy's memory was registered or unregistered after the copy was made");

	for (size_t row = 0; row < copy->rows; row++)
		memmove((char *)copy->dst.addr + row * copy->dst.pitch, src + row * copy->src.pitch,
			copy->width);
	copied += copy->rows * copy->width;
}

static void run_fill(void *data)
{
	const struct fill *fill = data;

	for (size_t row = 0; row < fill->rows; row++) {
		char *start = (char *)fill->dst.addr + row * fill->dst.pitch;

		memcpy(start, &fill->value, fill->unit);
		for (size_t done = fill->unit; done < fill->width; done *= 2)
			memcpy(start + done, start, min_size(done, fill->width - done));
	}
}

static bool is_pageable(struct side side)
{
	return !side.device && !sim_span_find(side.addr, 1) && !sim_reservation_of(side.addr);
}

static bool is_host(struct side side)
{
	struct sim_span *span = sim_span_find(side.addr, 1);

	return !span || span->kind == SIM_SPAN_PINNED || span->kind == SIM_SPAN_REGISTERED;
}

static bool is_valid(struct side side, size_t width, size_t rows)
{
	if (!side.addr || (rows > 1 && side.pitch < width))
		return false;
	return is_pageable(side) || sim_is_addressable(side.addr, reach(side, width, rows));
}

static CUresult submit_copy(struct copy copy, CUstream stream, bool async)
{
	bool wait = !async && (is_host(copy.src) || is_host(copy.dst));
	CUresult err = sim_stream_use(&stream);
	size_t staged = 0;
	struct copy *data;

	if (err || !copy.width || !copy.rows)
		return err;
	if (!is_valid(copy.dst, copy.width, copy.rows) ||
	    !is_valid(copy.src, copy.width, copy.rows))
		return CUDA_ERROR_INVALID_VALUE;
	if (stream->capture && !async) {
		stream->capture->invalidated = true;
		return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
	}

	/* The driver does this one with the CPU. */
	if (!stream->capture && is_host(copy.src) && is_host(copy.dst))
		wait = true;

	/* A graph reads pageable memory when it runs. Otherwise the caller may reuse it at once. */
	if (!stream->capture && is_pageable(copy.dst)) {
		wait = true;
	} else if (!stream->capture && is_pageable(copy.src)) {
		wait = is_host(copy.dst) || reach(copy.src, copy.width, copy.rows) > STAGING_SIZE;
		staged = wait ? 0 : reach(copy.src, copy.width, copy.rows);
		err = async ? CUDA_SUCCESS : sim_stream_wait(stream);
	}
	if (err)
		return err;

	copy.registrations[0] = registration_of(copy.dst, copy.width, copy.rows);
	copy.registrations[1] = registration_of(copy.src, copy.width, copy.rows);
	data = sim_zalloc(sizeof(*data) + staged);
	*data = copy;
	if (staged) {
		memcpy(data->staged, (const void *)copy.src.addr, staged);
		data->src.addr = 0;
	}
	stream->clock += sim_copy_time(copy.dst.addr, copy.src.addr, copy.width * copy.rows);
	sim_submit(stream, run_copy, data, sizeof(*data) + staged);
	return wait ? sim_stream_wait(stream) : CUDA_SUCCESS;
}

static struct side device(CUdeviceptr addr)
{
	return (struct side){ addr, 0, true };
}

static struct side anywhere(CUdeviceptr addr)
{
	return (struct side){ addr, 0, false };
}

static struct side host(const void *addr)
{
	return anywhere((CUdeviceptr)addr);
}

static CUresult copy_1d(struct side dst, struct side src, size_t size, CUstream stream, bool async)
{
	return submit_copy((struct copy){ dst, src, size, 1, { 0 } }, stream, async);
}

/* An array, which the simulator does not have, comes out as address 0. */
static struct side side_2d(int type, const void *in_host, CUdeviceptr in_device, size_t pitch,
			   size_t x, size_t y)
{
	CUdeviceptr base = type == CU_MEMORYTYPE_HOST ? (CUdeviceptr)in_host : 0;

	if (type == CU_MEMORYTYPE_DEVICE || type == CU_MEMORYTYPE_UNIFIED)
		base = in_device;
	return (struct side){ base ? base + y * pitch + x : 0, pitch,
			      type == CU_MEMORYTYPE_DEVICE };
}

static CUresult copy_2d(const CUDA_MEMCPY2D *c, CUstream stream, bool async)
{
	struct copy copy;

	if (!c)
		return CUDA_ERROR_INVALID_VALUE;
	copy.dst = side_2d(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch, c->dstXInBytes,
			   c->dstY);
	copy.src = side_2d(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch, c->srcXInBytes,
			   c->srcY);
	copy.width = c->WidthInBytes;
	copy.rows = c->Height;
	return submit_copy(copy, stream, async);
}

static CUresult copy_3d(const CUDA_MEMCPY3D *c, CUstream stream, bool async)
{
	CUresult err = CUDA_SUCCESS;

	if (!c || c->srcY + c->Height > c->srcHeight || c->dstY + c->Height > c->dstHeight)
		return CUDA_ERROR_INVALID_VALUE;
	for (size_t z = 0; !err && z < c->Depth; z++) {
		struct copy copy = {
			side_2d(c->dstMemoryType, c->dstHost, c->dstDevice, c->dstPitch,
				c->dstXInBytes, (c->dstZ + z) * c->dstHeight + c->dstY),
			side_2d(c->srcMemoryType, c->srcHost, c->srcDevice, c->srcPitch,
				c->srcXInBytes, (c->srcZ + z) * c->srcHeight + c->srcY),
			c->WidthInBytes,
			c->Height,
			{ 0 },
		};
		size_t left = c->Depth - 1 - z;

		if (!is_valid(copy.dst, copy.width, left * c->dstHeight + copy.rows) ||
		    !is_valid(copy.src, copy.width, left * c->srcHeight + copy.rows))
			return CUDA_ERROR_INVALID_VALUE;
		err = submit_copy(copy, stream, async);
	}
	return err;
}

static CUresult fill_2d(CUdeviceptr dst, size_t pitch, uint64_t value, size_t unit, size_t count,
			size_t rows, CUstream stream, bool async)
{
	struct fill fill = { { dst, pitch, true }, count * unit, rows, unit, value };
	CUresult err = sim_stream_use(&stream);

	if (err || !count || !rows)
		return err;
	if (dst % unit || pitch % unit || !is_valid(fill.dst, fill.width, rows))
		return CUDA_ERROR_INVALID_VALUE;
	sim_submit(stream, run_fill, sim_duplicate(&fill, sizeof(fill)), sizeof(fill));
	return !async && !stream->capture && is_host(fill.dst) ? sim_stream_wait(stream) :
								 CUDA_SUCCESS;
}

/* Defines both forms of a call as @helper, which takes a stream and "async" after @args. */
#define SYNC_AND_ASYNC(sync, async, params, helper, args)    \
	CUresult sync params                                 \
	{                                                    \
		SIM_ENTER(SIM_CONTEXT);                      \
		return helper(GB_UNPACK args, NULL, false);  \
	}                                                    \
	CUresult async(GB_UNPACK params, CUstream stream)    \
	{                                                    \
		SIM_ENTER(SIM_CONTEXT);                      \
		return helper(GB_UNPACK args, stream, true); \
	}

/* clang-format off */

#define MEMSETS(bits, type) \
	SYNC_AND_ASYNC(cuMemsetD##bits##_v2, cuMemsetD##bits##Async, \
		       (CUdeviceptr dst, type value, size_t n), \
		       fill_2d, (dst, 0, value, sizeof(value), n, 1)) \
	SYNC_AND_ASYNC(cuMemsetD2D##bits##_v2, cuMemsetD2D##bits##Async, \
		       (CUdeviceptr dst, size_t pitch, type value, size_t width, size_t rows), \
		       fill_2d, (dst, pitch, value, sizeof(value), width, rows))

MEMSETS(8, unsigned char)
MEMSETS(16, unsigned short)
MEMSETS(32, unsigned int)

SYNC_AND_ASYNC(cuMemcpy, cuMemcpyAsync, (CUdeviceptr dst, CUdeviceptr src, size_t size),
	       copy_1d, (anywhere(dst), anywhere(src), size))
SYNC_AND_ASYNC(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2,
	       (CUdeviceptr dst, const void *src, size_t size),
	       copy_1d, (device(dst), host(src), size))
SYNC_AND_ASYNC(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, (void *dst, CUdeviceptr src, size_t size),
	       copy_1d, (host(dst), device(src), size))
SYNC_AND_ASYNC(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2,
	       (CUdeviceptr dst, CUdeviceptr src, size_t size),
	       copy_1d, (device(dst), device(src), size))
SYNC_AND_ASYNC(cuMemcpyPeer, cuMemcpyPeerAsync,
	       (CUdeviceptr dst, CUcontext to, CUdeviceptr src, CUcontext from, size_t size),
	       copy_1d, (device(to ? dst : 0), device(from ? src : 0), size))
SYNC_AND_ASYNC(cuMemcpy2D_v2, cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *copy), copy_2d, (copy))
SYNC_AND_ASYNC(cuMemcpy3D_v2, cuMemcpy3DAsync_v2, (const CUDA_MEMCPY3D *copy), copy_3d, (copy))
SYNC_AND_ASYNC(cuMemcpy3DPeer, cuMemcpy3DPeerAsync, (const CUDA_MEMCPY3D_PEER *copy), copy_3d,
	       (copy))

CUresult cuMemcpy2DUnaligned_v2(const CUDA_MEMCPY2D *copy)
/* clang-format on */
{
	SIM_ENTER(SIM_CONTEXT);

	return copy_2d(copy, NULL, false);
}

static bool is_host_located(struct side side)
{
	struct sim_span *span = sim_span_find(side.addr, 1);

	return span && span->handle && span->device == SIM_HOST;
}

CUresult cuMemcpyBatchAsync_v2(CUdeviceptr *dsts, CUdeviceptr *srcs, size_t *sizes, size_t count,
			       CUmemcpyAttributes *attrs, size_t *firsts, size_t n, CUstream stream)
{
	SIM_ENTER(SIM_CONTEXT);
	CUresult err = dsts && srcs && sizes && attrs && firsts && n ? CUDA_SUCCESS :
								       CUDA_ERROR_INVALID_VALUE;

	for (size_t i = 0; !err && i < count; i++) {
		struct side dst = anywhere(dsts[i]), src = anywhere(srcs[i]);

		if ((is_host_located(src) && is_pageable(dst)) ||
		    (is_host_located(dst) && is_pageable(src)))
			sim_die("driver 580 crashes on a batch between its own RAM and pageable memory");
		err = copy_1d(dst, src, sizes[i], stream, true);
	}
	return err;
}

/* Only between pointers, and with the lengths of rows and slices given. */
CUresult cuMemcpy3DBatchAsync_v2(size_t count, CUDA_MEMCPY3D_BATCH_OP *ops,
				 unsigned long long flags, CUstream stream)
{
	SIM_ENTER(SIM_CONTEXT);
	CUresult err = ops && !flags ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;

	for (size_t i = 0; !err && i < count; i++) {
		CUDA_MEMCPY3D copy = {
			.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
			.srcDevice = ops[i].src.op.ptr.ptr,
			.srcPitch = ops[i].src.op.ptr.rowLength,
			.srcHeight = ops[i].src.op.ptr.layerHeight,
			.dstMemoryType = CU_MEMORYTYPE_UNIFIED,
			.dstDevice = ops[i].dst.op.ptr.ptr,
			.dstPitch = ops[i].dst.op.ptr.rowLength,
			.dstHeight = ops[i].dst.op.ptr.layerHeight,
			.WidthInBytes = ops[i].extent.width,
			.Height = ops[i].extent.height,
			.Depth = ops[i].extent.depth,
		};

		err = copy_3d(&copy, stream, true);
	}
	return err;
}

CUresult cuStreamWriteValue32_v2(CUstream stream, CUdeviceptr dst, uint32_t value,
				 unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);

	(void)flags;
	return fill_2d(dst, 0, value, sizeof(value), 1, 1, stream, true);
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr dst, cuuint64_t value,
				 unsigned int flags)
{
	SIM_ENTER(SIM_CONTEXT);

	(void)flags;
	return fill_2d(dst, 0, value, sizeof(value), 1, 1, stream, true);
}
