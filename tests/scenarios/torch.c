/*
 * The calls that PyTorch's three allocators make. The arguments are the path of the stand-in for
 * its library, and "native", "cudaMallocAsync" or "expandable".
 */
#include <dlfcn.h>
#include <string.h>
#include <unistd.h>

#include "scenarios/card.h"

/* For a card of 128 MiB. */
#define TENSOR (4 * MiB)
#define WEIGHTS 40
#define FITTING 28
#define ACTIVATIONS 4
#define TENSORS (WEIGHTS + ACTIVATIONS)

static struct gpu gpu;
static CUdeviceptr tensors[TENSORS], segment;
static CUmemGenericAllocationHandle handles[TENSORS];
static CUresult (*create)(typeof(cuMemCreate) *, CUmemGenericAllocationHandle *, size_t);

static bool uses(const char *allocator)
{
	return !strcmp(case_arg(1), allocator);
}

static void make(size_t i)
{
	if (uses("expandable")) {
		tensors[i] = segment + i * TENSOR;
		CU(create(cuMemCreate, &handles[i], TENSOR));
		CU(cuMemMap(tensors[i], TENSOR, 0, handles[i], 0));
		CU(gpu_try_access(0, tensors[i], TENSOR));
	} else if (uses("cudaMallocAsync")) {
		CU(cuMemAllocAsync(&tensors[i], TENSOR, gpu.stream));
	} else {
		tensors[i] = gpu_alloc(TENSOR);
	}
	gpu_fill(&gpu, tensors[i], TENSOR, i);
}

static void drop(size_t i)
{
	gpu_compare(&gpu, tensors[i], TENSOR, i);
	if (uses("expandable")) {
		CU(cuStreamSynchronize(gpu.stream));
		CU(cuMemUnmap(tensors[i], TENSOR));
		CU(cuMemRelease(handles[i]));
	} else if (uses("cudaMallocAsync")) {
		CU(cuMemFreeAsync(tensors[i], gpu.stream));
	} else {
		CU(cuMemFree_v2(tensors[i]));
	}
}

static void start(void)
{
	void *library = dlopen(case_arg(0), RTLD_NOW);

	CHECK(library);
	create = dlsym(library, "stand_in_create");
	gpu = gpu_open(0);
	gpu_keeping_pool(0);
	CU(cuMemAddressReserve(&segment, TENSORS * TENSOR, 0, 0, 0));
}

static void load(size_t count)
{
	for (size_t i = 0; i < count; i++)
		make(i);
}

static void forward(bool warm)
{
	for (size_t i = WEIGHTS; i < TENSORS; i++)
		make(i);
	for (size_t i = WEIGHTS; i < TENSORS; i++) {
		CHECK_EQ(gpu_bytes_in_ram(tensors[i], TENSOR), 0);
		/* Or each free would wait for the GPU. */
		if (warm && uses("cudaMallocAsync"))
			CHECK(gpu_is_native(tensors[i]));
	}
	for (size_t i = WEIGHTS; i < TENSORS; i++)
		drop(i);
}

/* Twice, because a second model must be treated as the first was. */
static void activations_get_vram(void)
{
	size_t before;

	start();
	before = gpu_free_bytes();
	for (int model = 0; model < 2; model++) {
		load(WEIGHTS);
		CHECK_EQ(gpu_free_bytes(), before - WEIGHTS * TENSOR);
		forward(false);
		forward(true);
		for (size_t i = 0; i < WEIGHTS; i++)
			drop(i);
		CHECK(gpu_verdict(&gpu));
		CHECK_EQ(gpu_free_bytes(), before);
	}
	CU(cuMemAddressFree(segment, TENSORS * TENSOR));
	gpu_close(&gpu);
	check_nothing_is_left();
}

static void fits(void)
{
	start();
	load(FITTING);
	for (size_t i = 0; i < FITTING; i++)
		drop(i);
	CHECK(gpu_verdict(&gpu));
}

static void all_is_native(void)
{
	start();
	load(FITTING);
	for (size_t i = 0; i < FITTING; i++)
		CHECK(gpu_is_native(tensors[i]));
}

/* With "expandable". Three movable handles are each put to a use that a move would break. */
static void shared_handles_stay(void)
{
	int type = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, fd;
	CUmemGenericAllocationHandle retained;
	CUdeviceptr alias;

	start();
	load(FITTING);
	CU(cuMemExportToShareableHandle(&fd, handles[0], type, 0));
	close(fd);
	CU(cuMemRetainAllocationHandle(&retained, (void *)tensors[1]));
	CU(cuMemAddressReserve(&alias, TENSOR, 0, 0, 0));
	CU(cuMemMap(alias, TENSOR, 0, handles[2], 0));
	CU(gpu_try_access(0, alias, TENSOR));

	for (size_t i = FITTING; i < WEIGHTS; i++)
		make(i);
	CHECK_EQ(gpu_bytes_in_ram(tensors[0], 3 * TENSOR), 0);
	CHECK(gpu_holds(&gpu, alias, TENSOR, 2));
	CU(cuMemRelease(retained));

	/* The fourth was left alone, so it has moved, and comes back to be shared. */
	CHECK_EQ(gpu_bytes_in_ram(tensors[3], TENSOR), TENSOR);
	CU(cuMemExportToShareableHandle(&fd, handles[3], type, 0));
	close(fd);
	CHECK_EQ(gpu_bytes_in_ram(tensors[3], TENSOR), 0);
	for (size_t i = 0; i < WEIGHTS; i++)
		drop(i);
	CHECK(gpu_verdict(&gpu));
}

/* With "expandable": handles belong to the process. */
static void handles_outlive_the_context(void)
{
	start();
	load(WEIGHTS);
	CU(cuCtxSynchronize());
	CU(cuDevicePrimaryCtxReset_v2(0));
	gpu = gpu_open(0);
	for (size_t i = 0; i < WEIGHTS; i++)
		drop(i);
	CHECK(gpu_verdict(&gpu));
	gpu_close(&gpu);
}

/*
 * With "expandable", and GPU 1 as a lender that is faster than RAM and has little left. Handles
 * cannot go there, so they must not push a colder region out of it, into the RAM that they need.
 */
static void handles_leave_the_lender_to_regions(void)
{
	size_t size = 4 * TENSOR;
	CUdeviceptr region;

	start();
	gpu_open(1);
	gpu_alloc((FITTING - 6) * TENSOR);
	CU(cuCtxSetCurrent(gpu.ctx));
	region = gpu_alloc(size);
	gpu_fill(&gpu, region, size, 1);
	load(TENSORS);
	CHECK_EQ(gpu_bytes_on(1, region, size), size);
	CHECK(gpu_holds(&gpu, region, size, 1));
}

static const struct test_case cases[] = {
	CASE(activations_get_vram),
	CASE(fits),
	CASE(all_is_native),
	CASE(shared_handles_stay),
	CASE(handles_outlive_the_context),
	CASE(handles_leave_the_lender_to_regions),
};

TEST_MAIN(cases)
