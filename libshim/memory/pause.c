#include "memory/pause.h"

#include "budget/gate.h"
#include "tiers/move.h"

bool gb_garbage_add(struct gb_device *dev, struct gb_garbage *garbage)
{
	if (!gb_device_add_use(dev, garbage->user))
		return false;
	garbage->next = dev->garbage;
	dev->garbage = garbage;
	return true;
}

static struct gb_garbage *take(struct gb_device *dev, struct gb_garbage **link)
{
	struct gb_garbage *garbage = *link;

	*link = garbage->next;
	gb_device_drop_use(dev, garbage->user);
	return garbage;
}

struct gb_garbage *gb_garbage_pop(struct gb_device *dev)
{
	return take(dev, &dev->garbage);
}

/* For the contexts that have made no self-test, which would have loaded it. */
static void load_move_kernel(const struct gb_device *dev)
{
	if (gb_unhooked || (!dev->expects_registered && !dev->ram))
		return;
	for (size_t i = 0; i < dev->user_count; i++)
		if (dev->users[i].ctx)
			gb_move_load(dev->users[i].ctx);
}

CUresult gb_pause_after(struct gb_device *dev, enum gb_patience patience,
			struct gb_pastime *pastime)
{
	CUresult err = gb_gate_is_held() ? CUDA_ERROR_NOT_READY : gb_drain(dev, patience, pastime);

	if (err)
		return err == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED ? CUDA_ERROR_NOT_READY : err;
	while (dev->garbage) {
		struct gb_garbage *garbage = gb_garbage_pop(dev);

		garbage->release(garbage, true);
	}
	load_move_kernel(dev);
	return CUDA_SUCCESS;
}

CUresult gb_pause(struct gb_device *dev, enum gb_patience patience)
{
	return gb_pause_after(dev, patience, NULL);
}

void gb_unpause(void)
{
	gb_gate_open();
}

void gb_collect_garbage(enum gb_patience patience)
{
	gb_for_each_device(dev)
		if (dev->garbage &&
		    !gb_pause(dev, gb_may_wait(dev->ordinal, patience) ? patience : GB_AT_A_GLANCE))
			gb_unpause();
}

bool gb_any_garbage(CUcontext ctx)
{
	gb_for_each_device(dev)
		for (const struct gb_garbage *garbage = dev->garbage; garbage;
		     garbage = garbage->next)
			if (!ctx || (garbage->ctx == ctx && garbage->user != ctx))
				return true;
	return false;
}

void gb_garbage_forget(struct gb_device *dev, CUcontext lost)
{
	gb_assert_held(GB_RANK_GATE);
	for (struct gb_garbage **link = &dev->garbage, *garbage; (garbage = *link);) {
		if (garbage->ctx == lost) {
			take(dev, link)->release(garbage, false);
			continue;
		}
		/* Its own context is a user for as long as it has a region, so this cannot fail. */
		if (garbage->user == lost) {
			gb_device_drop_use(dev, lost);
			garbage->user = garbage->ctx;
			gb_device_add_use(dev, garbage->ctx);
		}
		link = &garbage->next;
	}
}
