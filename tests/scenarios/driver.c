/*
 * The driver alone, with no shim. On a GPU these cases check what the simulator assumes; on the
 * simulator they check that it is as strict as the other tests need it to be.
 */
#include <stdio.h>
#include <string.h>

#include "common/gpu.h"

#define SIZE (64 * KiB)

static CUmemAllocationProp in_vram(void)
{
	return gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0);
}

static CUevent recorded_on(CUstream stream)
{
	CUevent event;

	CU(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	CU(cuEventRecord(event, stream));
	return event;
}

static void check_mapping_rules(const struct gpu *gpu)
{
	CUmemAllocationProp prop = in_vram();
	CUmemGenericAllocationHandle handle;
	CUdeviceptr addr, base;
	size_t size;

	CHECK_EQ(cuMemCreate(&handle, GRANULE / 2, &prop, 0), CUDA_ERROR_INVALID_VALUE);
	CU(cuMemAddressReserve(&addr, 4 * GRANULE, 0, 0, 0));
	CU(cuMemCreate(&handle, 2 * GRANULE, &prop, 0));
	CHECK(cuMemMap(addr + 4 * KiB, 2 * GRANULE, 0, handle, 0));
	CHECK_EQ(cuMemMap(addr, GRANULE, GRANULE, handle, 0), CUDA_ERROR_NOT_SUPPORTED);
	CU(cuMemRelease(handle));

	CU(gpu_try_map(0, addr, GRANULE, prop));
	CU(gpu_try_map(0, addr + GRANULE, GRANULE,
		       gpu_memory_at(CU_MEM_LOCATION_TYPE_HOST_NUMA, 0)));
	gpu_fill(gpu, addr, 2 * GRANULE, 1);
	CHECK(gpu_holds(gpu, addr, 2 * GRANULE, 1));
	CHECK(!gpu_holds(gpu, addr, 2 * GRANULE, 2));
	CHECK_EQ(gpu_bytes_in_ram(addr, 2 * GRANULE), GRANULE);
	CU(cuMemGetAddressRange_v2(&base, &size, addr + 1));
	CHECK_EQ(base, addr);
	CHECK_EQ(size, GRANULE);
	CU(cuMemGetAddressRange_v2(&base, &size, addr + GRANULE + 1));
	CHECK_EQ(base, 0);
	CHECK_EQ(cuMemsetD8_v2(addr, 0, 3 * GRANULE), CUDA_ERROR_INVALID_VALUE);
	CU(cuMemUnmap(addr, 2 * GRANULE));
	CU(cuMemAddressFree(addr, 4 * GRANULE));
}

static void check_kernel_handles(const struct gpu *gpu)
{
	size_t offset, size;
	CUlibrary library;
	const char *name;
	CUkernel kernel;

	CU(cuLibraryLoadData(&library, gpu_pattern_ptx, NULL, NULL, 0, NULL, NULL, 0));
	CU(cuLibraryGetKernel(&kernel, library, "gb_pattern_check"));
	CU(cuKernelGetName(&name, kernel));
	CHECK(!strcmp(name, "gb_pattern_check"));
	CU(cuFuncGetName(&name, gpu->fill));
	CHECK(!strcmp(name, "gb_pattern_fill"));
	CU(cuKernelGetParamInfo(kernel, 0, &offset, &size));
	CHECK_EQ(offset, 0);
	CHECK_EQ(size, sizeof(struct gb_pattern));
	CHECK_EQ(cuKernelGetParamInfo(kernel, 1, &offset, &size), CUDA_ERROR_INVALID_VALUE);
	CHECK(cuKernelGetName(&name, (CUkernel)gpu->fill));
	CU(cuLibraryUnload(library));
}

static void check_resolver(void)
{
	CUdriverProcAddressQueryResult status;
	void *fn, *twin;
	int version;

	CU(cuDriverGetVersion(&version));
	CU(cuGetProcAddress_v2("cuLaunchKernel", &fn, version, 0, &status));
	CU(cuGetProcAddress_v2("cuLaunchKernel", &twin, version,
			       CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, &status));
	CHECK(fn && twin && fn != twin);
	CU(cuGetProcAddress_v2("cuNoSuchCall", &fn, version, 0, &status));
	CHECK(!fn && status == CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
	CU(cuGetProcAddress_v2("cuMemCreate", &fn, 9000, 0, &status));
	CHECK(!fn && status == CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
	CHECK(cuGetProcAddress_v2("cuMemAlloc", &fn, version + 1000, 0, &status));
}

static void memory_and_kernels(void)
{
	struct gpu gpu = gpu_open(0);

	check_mapping_rules(&gpu);
	check_kernel_handles(&gpu);
	check_resolver();
}

static void begin(CUstream stream)
{
	CU(cuStreamBeginCapture_v2(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
}

static void end_with(CUstream stream, CUresult expected)
{
	CUgraph graph;

	CHECK_EQ(cuStreamEndCapture(stream, &graph), expected);
}

static void check_forbidden_calls(const struct gpu *gpu, CUdeviceptr addr)
{
	CUstream blocking;
	CUdeviceptr other;

	begin(gpu->stream);
	CHECK_EQ(cuMemAlloc_v2(&other, SIZE), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	end_with(gpu->stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	begin(gpu->stream);
	CHECK_EQ(cuStreamSynchronize(gpu->stream), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	end_with(gpu->stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	CU(cuStreamBeginCapture_v2(gpu->stream, CU_STREAM_CAPTURE_MODE_RELAXED));
	CU(cuMemAlloc_v2(&other, SIZE));
	CHECK_EQ(cuCtxSynchronize(), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	end_with(gpu->stream, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);

	CU(cuStreamCreate(&blocking, 0));
	begin(blocking);
	CHECK_EQ(gpu_try_fill(gpu, NULL, addr, SIZE, 1), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
	end_with(blocking, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

static void check_capture_boundaries(const struct gpu *gpu, CUdeviceptr addr)
{
	CUstream side = gpu_stream();
	CUevent outside;
	CUgraph graph;

	gpu_fill(gpu, addr, SIZE, 1);
	outside = recorded_on(gpu->stream);
	begin(gpu->stream);
	CHECK_EQ(cuStreamWaitEvent(gpu->stream, outside, 0), CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
	cuStreamEndCapture(gpu->stream, &graph);

	begin(gpu->stream);
	CU(cuStreamWaitEvent(side, recorded_on(gpu->stream), 0));
	CU(gpu_try_fill(gpu, side, addr, SIZE, 1));
	end_with(gpu->stream, CUDA_ERROR_STREAM_CAPTURE_UNJOINED);

	side = gpu_stream();
	begin(gpu->stream);
	begin(side);
	gpu_fill(gpu, addr, SIZE, 1);
	CHECK_EQ(cuStreamWaitEvent(side, recorded_on(gpu->stream), 0),
		 CUDA_ERROR_STREAM_CAPTURE_MERGE);
}

static void captures(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(SIZE);
	CUstream side = gpu_stream();
	CUgraphExec exec;

	gpu_fill(&gpu, addr, SIZE, 1);
	begin(gpu.stream);
	CU(cuStreamWaitEvent(side, recorded_on(gpu.stream), 0));
	CU(gpu_try_fill(&gpu, side, addr, SIZE, 2));
	CU(cuStreamWaitEvent(gpu.stream, recorded_on(side), 0));
	gpu_compare(&gpu, addr, SIZE, 2);
	exec = gpu_instantiate(gpu.stream);
	CHECK(gpu_holds(&gpu, addr, SIZE, 1));
	for (int i = 0; i < 20; i++) {
		gpu_fill(&gpu, addr, SIZE, 3);
		CU(cuGraphLaunch(exec, gpu.stream));
	}
	CHECK(gpu_holds(&gpu, addr, SIZE, 2));

	check_forbidden_calls(&gpu, addr);
	check_capture_boundaries(&gpu, addr);
}

/* Prints how many of 100 reads saw the write that another stream was given just before. */
static void ordering(void)
{
	struct gpu gpu = gpu_open(0);
	const char *how = case_arg(0);
	CUdeviceptr addr = gpu_alloc(SIZE);
	CUstream side = strcmp(how, "legacy") ? gpu_stream() : NULL;
	bool graph = !strcmp(how, "graph");
	int seen = 0;

	if (!side)
		CU(cuStreamCreate(&gpu.stream, 0));
	for (u64 seed = 0; seed < 100; seed++) {
		if (graph) {
			begin(gpu.stream);
			CU(cuStreamWaitEvent(side, recorded_on(gpu.stream), 0));
		}
		CU(gpu_try_fill(&gpu, side, addr, SIZE, seed));
		if (!strcmp(how, "event"))
			CU(cuStreamWaitEvent(gpu.stream, recorded_on(side), 0));
		gpu_compare(&gpu, addr, SIZE, seed);
		if (graph) {
			CU(cuStreamWaitEvent(gpu.stream, recorded_on(side), 0));
			CU(cuGraphLaunch(gpu_instantiate(gpu.stream), gpu.stream));
		}
		seen += gpu_verdict(&gpu);
		CU(cuCtxSynchronize());
	}
	printf("%d\n", seen);
}

static void unmapping_under_work_faults(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr, other;
	u64 word;

	CU(cuMemAddressReserve(&addr, GRANULE, 0, 0, 0));
	CU(gpu_try_map(0, addr, GRANULE, in_vram()));
	CU(cuMemcpyDtoH_v2(&word, addr, sizeof(word)));
	CHECK_EQ(word, UINT64_MAX);
	if (!strcmp(case_arg(0), "kernel"))
		gpu_fill(&gpu, addr, GRANULE, 1);
	else
		CU(cuMemcpyDtoDAsync_v2(addr, gpu_alloc(SIZE), SIZE, gpu.stream));
	CU(cuMemUnmap(addr, GRANULE));
	CHECK_EQ(cuStreamSynchronize(gpu.stream), CUDA_ERROR_ILLEGAL_ADDRESS);
	CHECK_EQ(cuMemAlloc_v2(&other, SIZE), CUDA_ERROR_ILLEGAL_ADDRESS);

	CU(cuDevicePrimaryCtxReset_v2(0));
	CHECK_EQ(sim_live_objects(), 1);
	CU(cuMemAddressFree(addr, GRANULE));
	gpu = gpu_open(0);
	CHECK(gpu_verdict(&gpu));
}

/* Prints the results of four calls, for SIM_FAIL_AT. */
static void four_calls(void)
{
	CUdevice dev;

	CU(cuInit(0));
	for (int i = 0; i < 4; i++)
		printf("%d ", cuDeviceGet(&dev, 0));
}

static const struct test_case cases[] = {
	CASE(memory_and_kernels),	   CASE(captures),   CASE(ordering),
	CASE(unmapping_under_work_faults), CASE(four_calls),
};

TEST_MAIN(cases)
