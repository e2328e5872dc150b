#include "memory/pause.h"

#include "cuda/captures.h"
#include "memory/gate.h"

CUresult gb_pause(struct gb_device *dev, enum gb_patience patience)
{
	CUresult err;

	if (gb_any_capture_open() || gb_gate_is_held() ||
	    (patience == GB_IF_CONVENIENT && !gb_wait_is_convenient(dev->ordinal)))
		return CUDA_ERROR_NOT_READY;
	if (!gb_gate_close(gb_wait_limit(dev, patience))) {
		gb_wait_ran_out(dev);
		return CUDA_ERROR_NOT_READY;
	}
	/* A capture may have begun while the gate was closing. From here on, none can. */
	err = gb_any_capture_open() ? CUDA_ERROR_NOT_READY : gb_drain(dev, patience);
	if (err)
		gb_gate_open();
	else
		gb_garbage_collect(dev);
	return err;
}

void gb_unpause(void)
{
	gb_gate_open();
}

void gb_garbage_collect(struct gb_device *dev)
{
	gb_assert_held(GB_RANK_GATE);
	while (dev->garbage) {
		struct gb_garbage *garbage = dev->garbage;

		dev->garbage = garbage->next;
		garbage->release(garbage, true);
	}
	if (LIST_EMPTY(&dev->regions))
		gb_device_forget_users(dev, NULL);
}

void gb_garbage_forget(struct gb_device *dev, CUcontext lost)
{
	gb_assert_held(GB_RANK_GATE);
	for (struct gb_garbage **link = &dev->garbage, *garbage; (garbage = *link);) {
		if (garbage->ctx != lost) {
			link = &garbage->next;
			continue;
		}
		*link = garbage->next;
		garbage->release(garbage, false);
	}
	gb_device_forget_users(dev, lost);
}
