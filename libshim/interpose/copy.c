/* Copies and memsets: each passes the gate, and tells the fast path what it wrote. */
#include "accel/accel.h"
#include "core/gate.h"
#include "interpose/hooks.h"

static struct gb_range written_bytes(CUdeviceptr dst, size_t size)
{
	return (struct gb_range){ dst, size };
}

static struct gb_range written_nothing(void)
{
	return written_bytes(0, 0);
}

static struct gb_range written_anywhere(void)
{
	return written_bytes(0, SIZE_MAX);
}

static struct gb_range written_rows(CUdeviceptr dst, size_t pitch, size_t width, size_t rows)
{
	return written_bytes(dst, rows ? (rows - 1) * pitch + width : 0);
}

static bool by_device_address(int memory_type)
{
	return memory_type == CU_MEMORYTYPE_DEVICE || memory_type == CU_MEMORYTYPE_UNIFIED;
}

static struct gb_range written_2d(const CUDA_MEMCPY2D *copy)
{
	if (!by_device_address(copy->dstMemoryType))
		return written_nothing();
	return written_rows(copy->dstDevice + copy->dstY * copy->dstPitch + copy->dstXInBytes,
			    copy->dstPitch, copy->WidthInBytes, copy->Height);
}

/* Its extent is not worked out, as no engine updates weights this way. */
static struct gb_range written_3d(const CUDA_MEMCPY3D *copy)
{
	if (!by_device_address(copy->dstMemoryType))
		return written_nothing();
	return written_bytes(copy->dstDevice, SIZE_MAX - copy->dstDevice);
}

static CUstream named(CUstream stream, CUstream zero)
{
	return stream ? stream : zero;
}

#define COPY_HOOK(symbol, zero, params, args, stream, written)          \
	static CUresult hook_##symbol params                            \
	{                                                               \
		CUresult err;                                           \
                                                                        \
		gb_gate_enter();                                        \
		err = gb_cu.symbol args;                                \
		if (!err)                                               \
			gb_accel_written(written, named(stream, zero)); \
		gb_gate_leave();                                        \
		return err;                                             \
	}                                                               \
	GB_DEFINE_EXPORT(symbol, params, args, hook_##symbol args)

#define COPY_HOOKS(name, suffix, version, twin, twin_version, params, args, stream, written) \
	COPY_HOOK(name##suffix, CU_STREAM_LEGACY, params, args, stream, written)             \
	COPY_HOOK(name##suffix##twin, CU_STREAM_PER_THREAD, params, args, stream, written)

GB_COPY_CALLS(COPY_HOOKS)
