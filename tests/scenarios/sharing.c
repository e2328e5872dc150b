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

static const struct test_case cases[] = { CASE(ipc), CASE(shareable_handles), CASE(peer_access) };

TEST_MAIN(cases)
