#include "budget/device.h"

#include <stdlib.h>

#include "base/shim.h"
#include "cuda/captures.h"
#include "policy/sizes.h"

struct gb_lock gb_core_lock = GB_LOCK_INIT(GB_RANK_CORE);
struct gb_device gb_devices[GB_MAX_DEVICES];
_Atomic CUcontext gb_primaries[GB_MAX_DEVICES];
bool gb_devices_inherited, gb_headroom_is_lean;
atomic_bool gb_unhooked;

/* Another thread may have held the lock, and a child can still ask NVML. */
static void after_fork(void)
{
	gb_core_lock = (struct gb_lock)GB_LOCK_INIT(GB_RANK_CORE);
	gb_devices_inherited = gb_device_from(0);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, after_fork);
}

struct gb_device *gb_device_from(CUdevice ordinal)
{
	for (; ordinal < GB_MAX_DEVICES; ordinal++)
		if (gb_devices[ordinal].granule)
			return &gb_devices[ordinal];
	return NULL;
}

void gb_device_set_free(struct gb_device *dev, size_t avail)
{
	dev->budget = min_size(sub_floor(dev->vram + avail, dev->headroom), gb_options.vram);
	dev->extent = gb_extent_size(dev->budget, dev->granule);
	dev->slack = gb_slack_size(dev->budget, dev->granule);
}

bool gb_vram_has_room(const struct gb_device *dev, size_t size)
{
	return dev->vram + size <= dev->budget;
}

static struct gb_user *user_of(const struct gb_device *dev, CUcontext ctx)
{
	for (size_t i = 0; i < dev->user_count; i++)
		if (dev->users[i].ctx == ctx)
			return &dev->users[i];
	return NULL;
}

bool gb_device_add_use(struct gb_device *dev, CUcontext ctx)
{
	struct gb_user *user = user_of(dev, ctx), *users;

	if (user) {
		user->uses++;
		return true;
	}
	users = realloc(dev->users, (dev->user_count + 1) * sizeof(*users));
	if (!users)
		return false;
	dev->users = users;
	users[dev->user_count++] = (struct gb_user){ ctx, 1 };
	return true;
}

void gb_device_drop_use(struct gb_device *dev, CUcontext ctx)
{
	struct gb_user *user = user_of(dev, ctx);

	if (user && !--user->uses)
		*user = dev->users[--dev->user_count];
}

unsigned int gb_peer_mask(const struct gb_device *dev)
{
	unsigned int mask = dev->pool_peers;

	for (int i = 0; i < GB_MAX_DEVICES; i++)
		if (dev->peers[i])
			mask |= 1U << i;
	return mask;
}

CUcontext gb_active_primary(CUdevice ordinal)
{
	unsigned int flags;
	int active;

	if (!gb_primaries[ordinal] || gb_cu.cuDevicePrimaryCtxGetState(ordinal, &flags, &active))
		return NULL;
	return active ? gb_primaries[ordinal] : NULL;
}

/* While a capture is open, an error could be about that. */
CUresult gb_context_error(void)
{
	size_t avail, total;

	return gb_any_capture_open() ? CUDA_SUCCESS : gb_cu.cuMemGetInfo_v2(&avail, &total);
}
