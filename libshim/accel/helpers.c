#include "accel/helpers.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/stats.h"

/* Enough loads in flight to fill PCIe 5, and to copy within VRAM at a fair speed. */
#define COPY_BLOCKS 256

GB_EMBED_TEXT(gb_accel_ptx, "libshim/accel/accel_kernels.ptx");

static const char *const names[GB_HELPERS] = {
	[GB_FETCH] = "gb_fetch",   [GB_GATHER] = "gb_gather", [GB_COMPARE] = "gb_compare",
	[GB_ROUTE] = "gb_route",   [GB_ADMIT] = "gb_admit",   [GB_DROP] = "gb_drop",
	[GB_RESIZE] = "gb_resize", [GB_TALLY] = "gb_tally",
};

/* The page outlives the context, so a second model's counts continue from the first's. */
static CUresult start_counters(struct gb_helpers *helpers, struct gb_device *dev)
{
	size_t page_size = (size_t)getpagesize();
	struct gb_gpu_counters *page = gb_stats.gpu[dev->ordinal];
	CUdeviceptr mirror;
	CUresult err;

	if (!page) {
		page = mmap(NULL, page_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
		if (page == MAP_FAILED)
			return CUDA_ERROR_OUT_OF_MEMORY;
		gb_stats.gpu[dev->ordinal] = page;
	}
	if (!gb_arena_grow(&helpers->counters, dev, sizeof(*page)))
		return CUDA_ERROR_OUT_OF_MEMORY;
	helpers->counting.master = (struct gb_gpu_counters *)helpers->counters.base;

	err = gb_cu.cuMemHostRegister_v2(page, page_size, CU_MEMHOSTREGISTER_DEVICEMAP);
	if (err)
		return err;
	helpers->registered = page;
	err = gb_cu.cuMemHostGetDevicePointer_v2(&mirror, page, 0);
	if (err)
		return err;
	helpers->counting.mirror = (struct gb_gpu_counters *)mirror;

	err = gb_cu.cuMemcpyHtoDAsync_v2(helpers->counters.base, page, sizeof(*page),
					 helpers->side);
	return err ? err : gb_cu.cuStreamSynchronize(helpers->side);
}

CUresult gb_helpers_start(struct gb_helpers *helpers, struct gb_device *dev)
{
	CUresult err = gb_cu.cuModuleLoadData(&helpers->module, gb_accel_ptx);

	for (int i = 0; !err && i < GB_HELPERS; i++)
		err = gb_cu.cuModuleGetFunction(&helpers->kernels[i], helpers->module, names[i]);
	if (!err)
		err = gb_cu.cuStreamCreate(&helpers->side, CU_STREAM_NON_BLOCKING);
	return err ? err : start_counters(helpers, dev);
}

void gb_helpers_stop(struct gb_helpers *helpers, bool alive)
{
	if (alive && helpers->side) {
		gb_cu.cuStreamSynchronize(helpers->side);
		gb_cu.cuStreamDestroy_v2(helpers->side);
	}
	if (alive && helpers->registered)
		gb_cu.cuMemHostUnregister(helpers->registered);
	if (alive && helpers->module)
		gb_cu.cuModuleUnload(helpers->module);
	gb_arena_release(&helpers->counters);
	*helpers = (struct gb_helpers){ 0 };
}

CUresult gb_helper_launch(const struct gb_helpers *helpers, enum gb_helper which, CUstream stream,
			  void *arg)
{
	return gb_launch_own(helpers->kernels[which], which <= GB_COMPARE ? COPY_BLOCKS : 1,
			     GB_THREADS, stream, arg);
}
