#include "cost/room.h"

#include "accel/launch.h"
#include "base/shim.h"
#include "budget/backends.h"
#include "budget/budget.h"
#include "host/hostmem.h"

static void add_gpu(struct gb_room *room, const struct gb_device *dev, size_t avail, size_t margin)
{
	room->gpus++;
	room->vram += dev->budget;
	room->engine_vram += min_size(sub_floor(avail, margin), dev->budget);
}

/* What is free on a GPU is known only with a context there, which is not the shim's to make. */
static void add_others(struct gb_room *room, const struct gb_device *first, size_t gpus,
		       size_t margin)
{
	for (CUdevice ordinal = 0; ordinal < GB_MAX_DEVICES && room->gpus < gpus; ordinal++) {
		const struct gb_device *dev = gb_device_get(ordinal);

		if (dev && dev != first)
			add_gpu(room, dev, dev->total, margin);
	}
}

bool gb_room_find(struct gb_room *room, size_t gpus, size_t margin, size_t later)
{
	struct gb_device *dev;
	size_t avail, total, spare;
	bool found;

	*room = (struct gb_room){ .disk = gb_options.disk_size,
				  .fast_path = gb_options.accel != GB_ACCEL_OFF &&
					       gb_signatures_available() };
	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	found = dev && !dev->integrated && !gb_cu.cuMemGetInfo_v2(&avail, &total);
	if (found) {
		gb_device_set_free(dev, avail);
		add_gpu(room, dev, dev->vram + avail, margin);
		room->ram = dev->ram + gb_ram_room(dev);
		add_others(room, dev, gpus, margin);
	}
	gb_unlock(&gb_core_lock);

	spare = gb_host_spare("", 0);
	room->engine_ram = max_size(spare, room->ram);
	if (gb_options.ram == GB_UNSET && gb_options.backend != GB_BACKEND_POOL)
		room->kept_ram = sub_floor(spare, gb_host_spare_leaving("", 0, later));
	return found;
}

bool gb_room_has_disk_cache(void)
{
	struct gb_device *dev;
	bool works;

	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	works = dev && gb_ram_shared_works(dev);
	gb_ram_end_promise();
	gb_unlock(&gb_core_lock);
	return works;
}
