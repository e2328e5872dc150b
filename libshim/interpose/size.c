/* How much memory there is, as CUDA is asked. */
#include "alloc/capacity.h"
#include "engines/ggml/backend.h"
#include "engines/report.h"
#include "interpose/hooks.h"
#include "status/publish.h"

/* False if the driver's answer is to stand. */
static bool reports(CUdevice dev)
{
	size_t total;

	return !gb_cu.cuDeviceTotalMem_v2(&total, dev) && gb_report_choose(total);
}

/* The driver is asked first, so that odd arguments get its own answer. */
CUresult gb_hook_cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	CUresult err = gb_cu.cuMemGetInfo_v2(avail, total);
	CUdevice dev;

	gb_look_for_ggml();
	if (err || gb_cu.cuCtxGetDevice(&dev))
		return err;
	if (reports(dev))
		gb_report_memory(avail, total);
	if (total)
		gb_publish_told(dev, *total);
	return err;
}

CUresult gb_hook_cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	CUresult err = gb_cu.cuDeviceTotalMem_v2(total, dev);

	gb_look_for_ggml();
	if (!err && reports(dev))
		gb_report_total(dev, total);
	if (!err && total)
		gb_publish_told(dev, *total);
	return err;
}
