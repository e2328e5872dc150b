/* An allocation that is split over VRAM and RAM must look like any other. */
#include <stdlib.h>
#include <string.h>

#include "scenarios/card.h"

static void fits(void)
{
	static const size_t sizes[] = { 8, 4 * KiB, MiB, 3 * MiB, 40 * MiB };
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addrs[ARRAY_SIZE(sizes)];

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		addrs[i] = gpu_alloc(sizes[i]);
		CHECK(gpu_is_native(addrs[i]));
		gpu_fill(&gpu, addrs[i], sizes[i], i);
	}
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		CHECK(gpu_holds(&gpu, addrs[i], sizes[i], i));
		CU(cuMemFree_v2(addrs[i]));
	}
	gpu_close(&gpu);
	check_nothing_is_left();
}

static void spills(void)
{
	struct gpu gpu = gpu_open(0);

	/* Not whole granules, and more than once, as only the first spill is announced. */
	for (size_t size = BIG + 8; size < BIG + 4 * MiB; size += 3 * MiB) {
		CUdeviceptr addr = gpu_alloc(size);

		CHECK(!gpu_is_native(addr));
		CHECK_GE(gpu_bytes_in_ram(addr, size), size - CARD_VRAM);
		CHECK_LE(gpu_bytes_in_ram(addr, size), size - CARD_VRAM + CARD_SLACK + GRANULE);
		gpu_fill(&gpu, addr, size, size);
		CHECK(gpu_holds(&gpu, addr, size, size));
		CHECK(!gpu_holds(&gpu, addr, size, size + 1));
		CU(cuMemFree_v2(addr));
	}
	gpu_close(&gpu);
	check_nothing_is_left();
	check_budgets_were_kept();
}

#define WINDOW (256 * KiB)
#define PITCH (4 * KiB)
#define ROWS (WINDOW / PITCH)

/* Bytes on both sides of the seam, and what they should hold. */
struct window {
	CUdeviceptr addr;
	CUstream stream;
	unsigned char expected[WINDOW], found[WINDOW], source[WINDOW];
};

static CUdeviceptr find_seam(CUdeviceptr addr, size_t size)
{
	for (size_t at = GRANULE; at < size; at += GRANULE)
		if (gpu_bytes_in_ram(addr + at - GRANULE, 2 * GRANULE) == GRANULE)
			return addr + at;
	FAIL("the allocation is all in one tier");
}

static void check_window(struct window *w)
{
	CU(cuCtxSynchronize());
	CU(cuMemcpyDtoH_v2(w->found, w->addr, WINDOW));
	CHECK(!memcmp(w->found, w->expected, WINDOW));
}

static void try_memsets(struct window *w)
{
	CU(cuMemsetD32_v2(w->addr, 0x11111111, WINDOW / 4));
	memset(w->expected, 0x11, WINDOW);
	check_window(w);

	CU(cuMemsetD8Async(w->addr + 3, 0x22, WINDOW - 10, w->stream));
	CU(cuMemsetD16Async(w->addr + WINDOW / 2 - 2, 0x3333, 2, w->stream));
	CU(cuMemsetD2D8Async(w->addr + 100, PITCH, 0x44, 50, ROWS, w->stream));
	memset(w->expected + 3, 0x22, WINDOW - 10);
	memset(w->expected + WINDOW / 2 - 2, 0x33, 4);
	for (size_t row = 0; row < ROWS; row++)
		memset(w->expected + row * PITCH + 100, 0x44, 50);
	check_window(w);
}

static void try_copies(struct window *w, CUdeviceptr elsewhere)
{
	CU(cuMemcpyHtoD_v2(w->addr + 1, w->source, WINDOW - 2));
	memcpy(w->expected + 1, w->source, WINDOW - 2);
	check_window(w);

	CU(cuMemcpyDtoDAsync_v2(elsewhere, w->addr, WINDOW, w->stream));
	CU(cuMemcpyAsync(w->addr + 7, elsewhere, WINDOW - 7, w->stream));
	memmove(w->expected + 7, w->expected, WINDOW - 7);
	check_window(w);
}

static void try_2d_copies(struct window *w)
{
	CUDA_MEMCPY2D in = {
		.srcMemoryType = CU_MEMORYTYPE_HOST,
		.srcHost = w->source,
		.srcPitch = 1000,
		.dstMemoryType = CU_MEMORYTYPE_DEVICE,
		.dstDevice = w->addr,
		.dstPitch = PITCH,
		.dstXInBytes = 24,
		.dstY = 1,
		.WidthInBytes = 1000,
		.Height = ROWS - 1,
	};
	CUDA_MEMCPY2D out = {
		.srcMemoryType = CU_MEMORYTYPE_DEVICE,
		.srcDevice = w->addr + PITCH + 24,
		.srcPitch = PITCH,
		.dstMemoryType = CU_MEMORYTYPE_HOST,
		.dstHost = w->found,
		.dstPitch = 1000,
		.WidthInBytes = 1000,
		.Height = ROWS - 1,
	};

	CU(cuMemcpy2DAsync_v2(&in, w->stream));
	for (size_t row = 1; row < ROWS; row++)
		memcpy(w->expected + row * PITCH + 24, w->source + (row - 1) * 1000, 1000);
	check_window(w);
	CU(cuMemcpy2D_v2(&out));
	CHECK(!memcmp(w->found, w->source, (ROWS - 1) * 1000));
}

static void try_captured(struct window *w, CUdeviceptr elsewhere)
{
	CUgraphExec exec;

	CU(cuStreamBeginCapture_v2(w->stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuMemcpyDtoDAsync_v2(w->addr, elsewhere, WINDOW, w->stream));
	CU(cuMemsetD8Async(w->addr + WINDOW / 2 - 5, 0x55, 10, w->stream));
	exec = gpu_instantiate(w->stream);
	check_window(w);

	CU(cuMemcpyHtoDAsync_v2(elsewhere, w->source, WINDOW, w->stream));
	CU(cuGraphLaunch(exec, w->stream));
	memcpy(w->expected, w->source, WINDOW);
	memset(w->expected + WINDOW / 2 - 5, 0x55, 10);
	check_window(w);
}

static void seams(void)
{
	static struct window w;
	struct gpu gpu = gpu_open(0);
	CUdeviceptr elsewhere = gpu_alloc(WINDOW), addr = gpu_alloc(BIG);

	/* The first launch lets the shim rebalance, which may move the seam. */
	gpu_fill(&gpu, addr, BIG, 1);
	CU(cuCtxSynchronize());
	w.addr = find_seam(addr, BIG) - WINDOW / 2;
	w.stream = gpu.stream;
	for (size_t i = 0; i < WINDOW; i++)
		w.source[i] = (unsigned char)(gb_pattern_word(2, i) >> 56);

	try_memsets(&w);
	try_copies(&w, elsewhere);
	try_2d_copies(&w);
	try_captured(&w, elsewhere);
	CHECK_EQ(find_seam(addr, BIG), w.addr + WINDOW / 2);
	CHECK(gpu_holds(&gpu, addr, w.addr - addr, 1));
}

/* Stream 0 is the thread's own in a twin, so it can be captured; the legacy stream cannot. */
static void per_thread_stream(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr = gpu_alloc(BIG);
	struct gb_pattern p = { (u64 *)addr, BIG / sizeof(u64), 2, NULL };
	void *params[] = { &p };
	CUgraphExec exec;
	CUgraph graph;
	u32 word;

	gpu_fill(&gpu, addr, BIG, 1);
	CU(cuStreamBeginCapture_v2_ptsz(NULL, CU_STREAM_CAPTURE_MODE_GLOBAL));
	CU(cuLaunchKernel_ptsz(gpu.fill, 64, 1, 1, 256, 1, 1, 0, NULL, params, NULL));
	CU(cuMemsetD32Async_ptsz(addr + BIG - 8, 7, 2, NULL));
	CU(cuStreamEndCapture_ptsz(NULL, &graph));
	CU(cuGraphInstantiateWithFlags(&exec, graph, 0));
	CHECK(gpu_holds(&gpu, addr, BIG, 1));

	CU(cuGraphLaunch_ptsz(exec, NULL));
	CU(cuMemcpyDtoH_v2_ptds(&word, addr + BIG - 4, sizeof(word)));
	CHECK_EQ(word, 7);
	CHECK(gpu_holds(&gpu, addr, BIG - 8, 2));
}

struct answers {
	CUcontext ctx;
	CUdeviceptr pointer, start;
	void *host;
	size_t size;
	unsigned long long id;
	int type, ordinal, managed;
};

/* Asks in both forms, which must agree. */
static struct answers ask(CUdeviceptr addr)
{
	CUpointer_attribute attrs[] = {
		CU_POINTER_ATTRIBUTE_CONTEXT,	       CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
		CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_HOST_POINTER,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE,       CU_POINTER_ATTRIBUTE_BUFFER_ID,
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
		CU_POINTER_ATTRIBUTE_IS_MANAGED,
	};
	struct answers a = { 0 };
	void *data[] = { &a.ctx, &a.pointer, &a.start,	 &a.host,   &a.size,
			 &a.id,	 &a.type,    &a.ordinal, &a.managed };

	CU(cuPointerGetAttributes(ARRAY_SIZE(attrs), attrs, data, addr));
	for (size_t i = 0; i < ARRAY_SIZE(attrs); i++) {
		uint64_t single = 0;
		CUresult err = cuPointerGetAttribute(&single, attrs[i], addr);

		CHECK_EQ(err, data[i] == &a.host ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS);
		CHECK(!memcmp(&single, data[i],
			      (char *)data[i] < (char *)&a.type ? sizeof(single) : sizeof(int)));
	}
	return a;
}

/* Returns the allocation's id. */
static unsigned long long check_is_one_allocation(const struct gpu *gpu, CUdeviceptr base,
						  size_t size)
{
	const size_t offsets[] = { 0, 1, size / 2, size - 1 };
	unsigned long long id = ask(base).id;

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		CUdeviceptr addr = base + offsets[i], start;
		struct answers a = ask(addr);
		size_t length;

		CHECK(a.ctx == gpu->ctx && a.ordinal == gpu->dev && a.id == id);
		CHECK(a.type == CU_MEMORYTYPE_DEVICE && !a.host && !a.managed);
		CHECK(a.pointer == addr && a.start == base && a.size == size);
		CU(cuMemGetAddressRange_v2(&start, &length, addr));
		CHECK(start == base && length == size);
	}
	return id;
}

static void queries(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr native = gpu_alloc(4 * MiB), split = gpu_alloc(BIG + 4 * KiB);
	CUdeviceptr in_ram = gpu_alloc(CARD_VRAM);
	CUmemGenericAllocationHandle handle;
	unsigned long long ids[3];
	int type;

	CHECK(gpu_is_native(native) && !gpu_is_native(split) && !gpu_is_native(in_ram));
	ids[0] = check_is_one_allocation(&gpu, native, 4 * MiB);
	ids[1] = check_is_one_allocation(&gpu, split, BIG + 4 * KiB);
	ids[2] = check_is_one_allocation(&gpu, in_ram, CARD_VRAM);
	CHECK(ids[0] != ids[1] && ids[1] != ids[2] && ids[0] != ids[2]);
	CHECK_EQ(cuMemRetainAllocationHandle(&handle, (void *)split), CUDA_ERROR_INVALID_VALUE);

	CHECK_EQ(cuMemFree_v2(split + GRANULE), CUDA_ERROR_INVALID_VALUE);
	CU(cuMemFree_v2(split));
	CHECK_EQ(cuMemFree_v2(split), CUDA_ERROR_INVALID_VALUE);
	CHECK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, split));
}

static const struct test_case cases[] = {
	CASE(fits), CASE(spills), CASE(seams), CASE(per_thread_stream), CASE(queries),
};

TEST_MAIN(cases)
