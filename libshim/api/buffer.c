#include "api/buffer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "accel/operands.h"
#include "alloc/fixed.h"
#include "alloc/free.h"
#include "alloc/native.h"
#include "api/start.h"
#include "balance/holdings.h"
#include "balance/reserve.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/backends.h"
#include "budget/budget.h"

/*
 * The GPU's side can go first, with its context or by cudaFree, and its address can then be given
 * out again. So the CPU has a mapping of its own, and @id tells whether the address is still ours.
 */
struct buffer {
	struct greenboost_buffer shown;
	struct gb_range key; /* the address of @shown */
	CUdevice device;
	unsigned long long id;
	size_t ram; /* in whole granules; 0 in VRAM */
	bool freeing;
};

/* Guarded by gb_core_lock. */
static struct gb_rangemap buffers;

/* Of the allocation at @addr, or 0. The driver counts from 1, and the top bit keeps clear of it. */
static CUresult id_at(CUdeviceptr addr, unsigned long long *id)
{
	const struct gb_region *region = gb_region_find(addr);
	CUresult err;

	*id = region && !region->freed ? gb_buffer_id(region->id) : 0;
	if (region)
		return CUDA_SUCCESS;
	err = gb_cu.cuPointerGetAttribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, addr);
	return err == CUDA_ERROR_INVALID_VALUE ? CUDA_SUCCESS : err;
}

static int driver_failed(struct gb_api_error *error, CUresult err)
{
	return gb_api_fail(error, EIO, "the driver failed with CUDA error %d", err);
}

static int take_vram(struct buffer *buffer, struct gb_device *dev, struct gb_api_error *error)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;
	size_t size = buffer->shown.size;
	CUdeviceptr addr = 0;

	gb_device_refresh(dev);
	if (size <= dev->budget &&
	    gb_reserve(dev, (struct gb_need){ .place = GB_VRAM,
					      .size = gb_native_charge(dev, size),
					      .use_slack = true }))
		err = gb_native_alloc(dev, &addr, size);
	if (err == CUDA_ERROR_OUT_OF_MEMORY)
		return gb_api_fail(error, ENOMEM,
				   "out of memory: %s of VRAM was asked for, and %s is left of %s",
				   GB_SIZE(size), GB_SIZE(sub_floor(dev->budget, dev->vram)),
				   GB_SIZE(dev->budget));
	if (err)
		return driver_failed(error, err);
	err = id_at(addr, &buffer->id);
	if (err) {
		gb_native_free(addr, NULL);
		return driver_failed(error, err);
	}
	buffer->shown.gpu = (void *)addr;
	return 0;
}

/* Unlike the tier's own mapping, a child inherits this one: it may hold a copy of the pointer. */
static void *map_for_cpu(const struct gb_backing *backing, int fd)
{
	void *cpu;

	if (fd >= 0)
		return mmap(NULL, backing->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	cpu = mremap(backing->home, 0, backing->size, MREMAP_MAYMOVE);
	if (cpu != MAP_FAILED)
		madvise(cpu, backing->size, MADV_DOFORK);
	return cpu;
}

static int take_ram(struct buffer *buffer, struct gb_device *dev, bool for_cpu,
		    struct gb_api_error *error)
{
	struct greenboost_buffer *shown = &buffer->shown;
	const char *problem = gb_ram_pool_problem(dev);
	struct gb_region *region;
	CUresult err = gb_fixed_place(dev, shown->size, for_cpu ? &shown->fd : NULL, &region);
	void *cpu;

	if (err == CUDA_ERROR_OUT_OF_MEMORY) {
		gb_fixed_explain(dev, shown->size, error->text, sizeof(error->text));
		return -ENOMEM;
	}
	if (err == CUDA_ERROR_NOT_SUPPORTED)
		return gb_api_fail(error, ENOTSUP, "no backend can give GPU %d such RAM%s%s",
				   dev->ordinal, problem ? "; " : "", problem ? problem : "");
	if (err)
		return driver_failed(error, err);

	cpu = for_cpu ? map_for_cpu(&region->extents[0].backing, shown->fd) : NULL;
	if (cpu == MAP_FAILED) {
		gb_region_release(region, true);
		return gb_api_fail(error, ENOMEM, "out of memory: %s cannot be mapped for the CPU",
				   GB_SIZE(shown->size));
	}
	shown->gpu = (void *)region->range.start;
	shown->cpu = cpu;
	buffer->ram = region->range.size;
	id_at(region->range.start, &buffer->id);
	return 0;
}

static int take(struct buffer *buffer, enum greenboost_tier tier, unsigned int flags,
		struct gb_api_error *error)
{
	struct gb_device *dev = gb_device_get(buffer->device);
	int err;

	if (!dev)
		return gb_api_fail(error, ENOTSUP,
				   "GPU %d has no virtual memory management, or is integrated and "
				   "has no pool",
				   buffer->device);
	if (!gb_rangemap_add(&buffers, &buffer->key))
		return gb_api_fail(error, ENOMEM, "out of memory: the heap is full");
	err = tier == GREENBOOST_VRAM ?
		      take_vram(buffer, dev, error) :
		      take_ram(buffer, dev, !(flags & GREENBOOST_GPU_ONLY), error);
	if (err)
		gb_rangemap_remove(&buffers, &buffer->key);
	if (err == -ENOMEM)
		gb_stats.refused++;
	gb_holdings_changed(dev);
	return err;
}

/* All but the GPU's side. */
static void destroy(struct buffer *buffer)
{
	if (buffer->shown.cpu)
		munmap(buffer->shown.cpu, buffer->ram);
	if (buffer->shown.fd >= 0)
		close(buffer->shown.fd);
	free(buffer);
}

static int check_request(const void *out, enum greenboost_tier tier, size_t size,
			 unsigned int flags, struct gb_api_error *error)
{
	if (!out)
		return gb_api_fail(error, EINVAL, "there is nowhere to put the buffer");
	if (tier != GREENBOOST_VRAM && tier != GREENBOOST_RAM)
		return gb_api_fail(error, EINVAL, "unknown tier %d", (int)tier);
	if (flags & ~GREENBOOST_GPU_ONLY)
		return gb_api_fail(error, EINVAL, "unknown flags %#x", flags);
	return size ? 0 : gb_api_fail(error, EINVAL, "a buffer cannot have a size of 0");
}

int gb_buffer_alloc(const struct greenboost_buffer **out, int device, enum greenboost_tier tier,
		    size_t size, unsigned int flags, struct gb_api_error *error)
{
	int err = check_request(out, tier, size, flags, error);
	CUstreamCaptureMode mode;
	struct buffer *buffer;

	if (!err)
		err = gb_api_start(device, error);
	if (err)
		return err;
	buffer = malloc(sizeof(*buffer));
	if (!buffer)
		return gb_api_fail(error, ENOMEM, "out of memory: the heap is full");
	*buffer = (struct buffer){ .shown = { .size = size, .fd = -1 },
				   .key = { (uintptr_t)buffer, 1 },
				   .device = device };

	err = gb_api_push_primary(device, error);
	if (!err) {
		mode = gb_relax_capture_mode();
		gb_lock(&gb_core_lock);
		err = take(buffer, tier, flags, error);
		gb_unlock(&gb_core_lock);
		gb_restore_capture_mode(mode);
		gb_pop_context();
	}
	if (err)
		destroy(buffer);
	else
		*out = &buffer->shown;
	return err;
}

/* Without the shim nobody saw the VRAM go, so it is still charged, unless its address was reused.
 */
static void uncharge_lost(const struct buffer *lost)
{
	struct gb_range *key;

	for (uint64_t at = 0; (key = gb_rangemap_next(&buffers, at)); at = key->start + 1) {
		const struct buffer *other = container_of(key, struct buffer, key);

		if (other != lost && !other->ram && other->shown.gpu == lost->shown.gpu)
			return;
	}
	gb_native_forget((CUdeviceptr)lost->shown.gpu);
}

static int free_on_gpu(const struct buffer *buffer, struct gb_api_error *error)
{
	CUdeviceptr addr = (CUdeviceptr)buffer->shown.gpu;
	int failed = gb_api_push_primary(buffer->device, error);
	unsigned long long id;
	CUresult err;

	if (failed)
		return failed;
	gb_lock(&gb_core_lock);
	err = id_at(addr, &id);
	if (!err && id != buffer->id && gb_unhooked)
		uncharge_lost(buffer);
	gb_unlock(&gb_core_lock);
	if (!err && id == buffer->id)
		err = gb_free(addr, NULL);
	gb_pop_context();
	gb_operands_trim();
	return err ? driver_failed(error, err) : 0;
}

/* Of two threads that free one buffer, only one gets it. */
static struct buffer *claim(const struct greenboost_buffer *shown)
{
	struct buffer *buffer = NULL;
	struct gb_range *key;

	gb_lock(&gb_core_lock);
	key = gb_rangemap_find(&buffers, (uintptr_t)shown, 1);
	if (key && !container_of(key, struct buffer, key)->freeing) {
		buffer = container_of(key, struct buffer, key);
		buffer->freeing = true;
	}
	gb_unlock(&gb_core_lock);
	return buffer;
}

int gb_buffer_free(const struct greenboost_buffer *shown, struct gb_api_error *error)
{
	struct buffer *buffer = claim(shown);
	int err;

	if (!buffer)
		return gb_api_fail(error, EINVAL, "%p is not a buffer, or has been freed",
				   (const void *)shown);
	/* A forked child has only the CPU's side. */
	err = gb_devices_inherited ? 0 : free_on_gpu(buffer, error);

	gb_lock(&gb_core_lock);
	buffer->freeing = false;
	if (!err)
		gb_rangemap_remove(&buffers, &buffer->key);
	gb_unlock(&gb_core_lock);
	if (!err)
		destroy(buffer);
	return err;
}
