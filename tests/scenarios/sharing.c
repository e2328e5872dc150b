/* Memory that another process, device or GPU is to reach. */
#include <unistd.h>

#include "scenarios/card.h"

#define STEP (4 * MiB)

static void ipc(void)
{
	struct gpu gpu = gpu_open(0);
	CUdeviceptr native = gpu_alloc(HOT), split = gpu_alloc(BIG);
	CUipcMemHandle handle;
	int fd;

	CU(cuIpcGetMemHandle(&handle, native));
	CHECK_EQ(cuIpcGetMemHandle(&handle, split), CUDA_ERROR_NOT_SUPPORTED);
	CHECK_EQ(cuMemGetHandleForAddressRange(&fd, split, GRANULE,
					       CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
		 CUDA_ERROR_NOT_SUPPORTED);
	gpu_fill(&gpu, split, BIG, 1);
	CHECK(gpu_holds(&gpu, split, BIG, 1));
}

static void check_looks_like_vram(CUmemGenericAllocationHandle handle, CUdeviceptr addr)
{
	CUmemAllocationProp prop;
	CUdeviceptr base;
	size_t size;
	int type;

	CU(cuMemGetAllocationPropertiesFromHandle(&prop, handle));
	CHECK_EQ(prop.location.type, CU_MEM_LOCATION_TYPE_DEVICE);
	CHECK_EQ(prop.requestedHandleTypes, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	CU(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, addr));
	CHECK_EQ(type, CU_MEMORYTYPE_DEVICE);
	CU(cuMemGetAddressRange_v2(&base, &size, addr + 1));
	CHECK(base == addr && size == STEP);
}

/* In a batch, and to pageable memory. The first crosses from VRAM to RAM. */
static void check_batched_copy(const struct gpu *gpu, CUdeviceptr addr)
{
	CUmemcpyAttributes attributes = { .srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM };
	static u64 words[(STEP + 2 * KiB) / sizeof(u64)];
	size_t offsets[] = { CARD_VRAM - STEP - KiB, BIG - sizeof(words) };

	for (size_t i = 0; i < ARRAY_SIZE(offsets); i++) {
		CUdeviceptr dst = (CUdeviceptr)words, src = addr + offsets[i];
		size_t size = sizeof(words), first = 0;

		CU(cuMemcpyBatchAsync_v2(&dst, &src, &size, 1, &attributes, &first, 1,
					 gpu->stream));
		CU(cuStreamSynchronize(gpu->stream));
		for (size_t at = 0; at < ARRAY_SIZE(words); at += 100)
			CHECK(words[at] == gb_pattern_word(1, offsets[i] / sizeof(u64) + at));
	}
}

/* Shareable handles spill too. Those in VRAM can be exported, and the others cannot. */
static void shareable_handles(void)
{
	CUmemAllocationProp prop = gpu_memory_at(CU_MEM_LOCATION_TYPE_DEVICE, 0);
	int type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, fd;
	CUmemGenericAllocationHandle handles[BIG / STEP];
	struct gpu gpu = gpu_open(0);
	CUdeviceptr addr;

	prop.requestedHandleTypes = type;
	CU(cuMemAddressReserve(&addr, BIG, 0, 0, 0));
	for (size_t i = 0; i < ARRAY_SIZE(handles); i++) {
		CU(cuMemCreate(&handles[i], STEP, &prop, 0));
		CU(cuMemMap(addr + i * STEP, STEP, 0, handles[i], 0));
	}
	CU(gpu_try_access(0, addr, BIG));
	gpu_fill(&gpu, addr, BIG, 1);
	CHECK(gpu_holds(&gpu, addr, BIG, 1));
	for (size_t i = 0; i < ARRAY_SIZE(handles); i++)
		check_looks_like_vram(handles[i], addr + i * STEP);
	check_batched_copy(&gpu, addr);

	CU(cuMemExportToShareableHandle(&fd, handles[0], type, 0));
	close(fd);
	CHECK(cuMemExportToShareableHandle(&fd, handles[ARRAY_SIZE(handles) - 1], type, 0));
}

/* Registered memory has no such flags, and is mapped for every GPU. */
static void check_reaches(CUdevice dev, CUdeviceptr addr, size_t size, bool expected)
{
	CUmemLocation from = { CU_MEM_LOCATION_TYPE_DEVICE, dev };
	unsigned long long flags;

	for (size_t at = 0; at < size; at += GRANULE) {
		if (!cuMemGetAccess(&flags, &from, addr + at))
			CHECK_EQ(flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE, expected);
		else
			CHECK(gpu_bytes_in_ram(addr + at, 1));
	}
}

static void peer_access(void)
{
	struct gpu owner = gpu_open(0), peer;
	CUdeviceptr early = gpu_alloc(BIG), late;

	check_reaches(1, early, BIG, false);
	peer = gpu_open(1);
	CU(cuCtxEnablePeerAccess(owner.ctx, 0));
	check_reaches(1, early, BIG, true);

	/* A move keeps the access, and waits for the peer's work. */
	gpu_fill(&peer, early, BIG, 1);
	CU(cuCtxSetCurrent(owner.ctx));
	late = gpu_alloc(BIG / 4);
	check_reaches(1, early, BIG, true);
	CU(cuMemFree_v2(late));
	CU(cuCtxSetCurrent(peer.ctx));
	gpu_compare(&peer, early, BIG, 1);
	CU(cuMemFree_v2(early));
	CHECK(gpu_verdict(&peer));

	CU(cuDevicePrimaryCtxReset_v2(1));
	CU(cuCtxSetCurrent(owner.ctx));
	late = gpu_alloc(BIG);
	check_reaches(1, late, BIG, false);
	CU(cuMemFree_v2(late));
}

static void pool_access(void)
{
	CUmemAccessDesc access = { { CU_MEM_LOCATION_TYPE_DEVICE, 1 },
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	struct gpu owner = gpu_open(0), peer;
	CUdeviceptr addr;

	CU(cuMemAllocAsync(&addr, BIG, owner.stream));
	CU(cuMemPoolSetAccess(gpu_keeping_pool(0), &access, 1));
	check_reaches(1, addr, BIG, true);
	/* A move, while the peer has no context yet. */
	CU(cuMemFree_v2(gpu_alloc(BIG / 4)));
	check_reaches(1, addr, BIG, true);

	peer = gpu_open(1);
	gpu_fill(&peer, addr, BIG, 1);
	gpu_compare(&peer, addr, BIG, 1);
	CU(cuMemFreeAsync(addr, owner.stream));
	CHECK(gpu_verdict(&peer));
}

static const struct test_case cases[] = {
	CASE(ipc),
	CASE(shareable_handles),
	CASE(peer_access),
	CASE(pool_access),
};

TEST_MAIN(cases)
