#include "common/gpu.h"

#include <dlfcn.h>

#include "base/loader.h"
#include "cuda/driver.h"

GB_EMBED_TEXT(embedded_pattern_ptx, "libshim/tiers/pattern_kernels.ptx");

const char *const gpu_pattern_ptx = embedded_pattern_ptx;

struct gpu gpu_open(int ordinal)
{
	CUcontext ctx;
	CUdevice dev;

	CU(cuInit(0));
	CU(cuDeviceGet(&dev, ordinal));
	CU(cuDevicePrimaryCtxRetain(&ctx, dev));
	CU(cuCtxSetCurrent(ctx));
	return gpu_attach();
}

struct gpu gpu_attach(void)
{
	struct gpu gpu = { .stream = gpu_stream(), .verdict = gpu_alloc(sizeof(u32)) };
	CUmodule module;

	CU(cuCtxGetCurrent(&gpu.ctx));
	CU(cuCtxGetDevice(&gpu.dev));
	CU(cuModuleLoadData(&module, gpu_pattern_ptx));
	CU(cuModuleGetFunction(&gpu.fill, module, "gb_pattern_fill"));
	CU(cuModuleGetFunction(&gpu.check, module, "gb_pattern_check"));
	CU(cuMemsetD32Async(gpu.verdict, 0, 1, gpu.stream));
	CU(cuStreamSynchronize(gpu.stream));
	return gpu;
}

void gpu_close(const struct gpu *gpu)
{
	CU(cuMemFree_v2(gpu->verdict));
	CU(cuStreamDestroy_v2(gpu->stream));
}

CUstream gpu_stream(void)
{
	CUstream stream;

	CU(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	return stream;
}

CUdeviceptr gpu_alloc(size_t size)
{
	CUdeviceptr addr;

	CU(cuMemAlloc_v2(&addr, size));
	return addr;
}

size_t gpu_free_bytes(void)
{
	size_t avail, total;

	CU(cuMemGetInfo_v2(&avail, &total));
	return avail;
}

CUmemoryPool gpu_keeping_pool(CUdevice dev)
{
	cuuint64_t all = UINT64_MAX;
	CUmemoryPool pool;

	CU(cuDeviceGetDefaultMemPool(&pool, dev));
	CU(cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &all));
	return pool;
}

static CUresult launch(const struct gpu *gpu, CUfunction f, CUstream stream, CUdeviceptr addr,
		       size_t size, u64 seed)
{
	struct gb_pattern p = { (u64 *)addr, size / sizeof(u64), seed, (u32 *)gpu->verdict };
	void *params[] = { &p };

	return cuLaunchKernel(f, GB_PATTERN_BLOCKS, 1, 1, GB_PATTERN_THREADS, 1, 1, 0, stream,
			      params, NULL);
}

CUresult gpu_try_fill(const struct gpu *gpu, CUstream stream, CUdeviceptr addr, size_t size,
		      u64 seed)
{
	return launch(gpu, gpu->fill, stream, addr, size, seed);
}

void gpu_fill(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed)
{
	CU(gpu_try_fill(gpu, gpu->stream, addr, size, seed));
}

void gpu_compare(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed)
{
	CU(launch(gpu, gpu->check, gpu->stream, addr, size, seed));
}

bool gpu_verdict(const struct gpu *gpu)
{
	u32 wrong = 1;

	CU(cuMemcpyDtoHAsync_v2(&wrong, gpu->verdict, sizeof(wrong), gpu->stream));
	CU(cuMemsetD32Async(gpu->verdict, 0, 1, gpu->stream));
	CU(cuStreamSynchronize(gpu->stream));
	return !wrong;
}

bool gpu_holds(const struct gpu *gpu, CUdeviceptr addr, size_t size, u64 seed)
{
	gpu_compare(gpu, addr, size, seed);
	return gpu_verdict(gpu);
}

CUgraphExec gpu_instantiate(CUstream stream)
{
	CUgraphExec exec;
	CUgraph graph;

	CU(cuStreamEndCapture(stream, &graph));
	CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
	CU(cuGraphDestroy(graph));
	return exec;
}

CUmemAllocationProp gpu_memory_at(int location_type, int id)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = { location_type, id },
	};
}

CUresult gpu_try_access(CUdevice dev, CUdeviceptr addr, size_t size)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, dev },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	return cuMemSetAccess(addr, size, &access, 1);
}

CUresult gpu_try_map(CUdevice dev, CUdeviceptr addr, size_t size, CUmemAllocationProp prop)
{
	CUmemGenericAllocationHandle handle;
	CUresult err = cuMemCreate(&handle, size, &prop, 0);

	if (err)
		return err;
	err = cuMemMap(addr, size, 0, handle, 0);
	CU(cuMemRelease(handle));
	if (err)
		return err;
	err = gpu_try_access(dev, addr, size);
	if (err)
		CU(cuMemUnmap(addr, size));
	return err;
}

void *gpu_unhooked(const char *symbol)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	void *function;

	CHECK(driver);
	function = gb_lookup(driver, symbol);
	CHECK(function);
	dlclose(driver);
	return function;
}

size_t gpu_bytes_in_ram(CUdeviceptr addr, size_t size)
{
	typeof(cuPointerGetAttribute) *ask = gpu_unhooked("cuPointerGetAttribute");
	size_t bytes = 0;

	for (size_t at = 0; at < size; at += GRANULE) {
		int type;

		CU(ask(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr + at));
		if (type == CU_MEMORYTYPE_HOST)
			bytes += min_size(GRANULE, size - at);
	}
	return bytes;
}

char gpu_holder_of(CUdeviceptr addr)
{
	typeof(cuPointerGetAttribute) *ask = gpu_unhooked("cuPointerGetAttribute");
	int ordinal;

	if (gpu_bytes_in_ram(addr, 1))
		return 'r';
	CU(ask(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, addr));
	return (char)('0' + ordinal);
}

size_t gpu_bytes_on(int ordinal, CUdeviceptr addr, size_t size)
{
	size_t bytes = 0;

	for (size_t at = 0; at < size; at += GRANULE)
		bytes += gpu_holder_of(addr + at) == '0' + ordinal ? min_size(GRANULE, size - at) :
								     0;
	return bytes;
}

bool gpu_is_native(CUdeviceptr addr)
{
	typeof(cuMemRetainAllocationHandle) *retain = gpu_unhooked("cuMemRetainAllocationHandle");
	typeof(cuMemRelease) *release = gpu_unhooked("cuMemRelease");
	CUmemGenericAllocationHandle handle;

	if (retain(&handle, (void *)addr))
		return !gpu_bytes_in_ram(addr, 1);
	CU(release(handle));
	return false;
}
