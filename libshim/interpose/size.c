/* How much memory there is, as CUDA is asked. */
#include "core/capacity.h"
#include "core/publish.h"
#include "interpose/hooks.h"

/* The driver is asked first, so that odd arguments get its own answer. */
CUresult gb_hook_cuMemGetInfo_v2(size_t *avail, size_t *total)
{
	CUresult err = gb_cu.cuMemGetInfo_v2(avail, total);
	CUdevice dev;

	gb_watch_static_ggml();
	if (!err)
		gb_report_memory(avail, total);
	if (!err && total && !gb_cu.cuCtxGetDevice(&dev))
		gb_publish_told(dev, *total);
	return err;
}

CUresult gb_hook_cuDeviceTotalMem_v2(size_t *total, CUdevice dev)
{
	CUresult err = gb_cu.cuDeviceTotalMem_v2(total, dev);

	if (!err)
		gb_report_total(dev, total);
	if (!err && total)
		gb_publish_told(dev, *total);
	return err;
}
