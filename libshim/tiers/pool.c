/* RAM from greenboost.ko, as dma-bufs: imported where CUDA accepts one, and else registered. */
#include "tiers/pool.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/shortage.h"
#include "greenboost_ioctl.h"
#include "tiers/registered.h"

/* Opened for each request: the program may close any fd, and an open one would block rmmod. */
static int request(unsigned long command, void *arg)
{
	int fd = open(GREENBOOST_DEVICE, O_RDWR | O_CLOEXEC), err;

	if (fd < 0) {
		gb_note_failure(errno);
		return errno;
	}
	err = ioctl(fd, command, arg) ? errno : 0;
	close(fd);
	return err;
}

int gb_pool_probe(void)
{
	struct greenboost_version version = { 0 };
	int err = request(GREENBOOST_IOC_VERSION, &version);

	if (err == ENOTTY || (!err && version.abi != GREENBOOST_ABI))
		return EPROTO;
	return err;
}

struct gb_pool_supply gb_pool_supply(void)
{
	struct greenboost_info info = { 0 };

	if (request(GREENBOOST_IOC_INFO, &info))
		return (struct gb_pool_supply){ 0 };
	return (struct gb_pool_supply){ info.available, info.regainable };
}

bool gb_pool_shrinks(void)
{
	struct greenboost_version version = { 0 };

	return !request(GREENBOOST_IOC_VERSION, &version) &&
	       version.features & GREENBOOST_FEATURE_SHRINKER;
}

int gb_pool_allocate(size_t size)
{
	struct greenboost_alloc alloc = { .size = size };

	return request(GREENBOOST_IOC_ALLOC, &alloc) ? -1 : alloc.fd;
}

static CUresult create(struct gb_backing *backing)
{
	int fd = gb_pool_allocate(backing->size);

	return fd < 0 ? CUDA_ERROR_OUT_OF_MEMORY : gb_registered_adopt(backing, fd);
}

const struct gb_tier gb_tier_pool = {
	.name = "pool",
	.registered = true,
	.create = create,
	.map = gb_registered_map,
	.unmap = gb_registered_unmap,
	.destroy = gb_registered_destroy,
};

static CUresult import(struct gb_backing *backing, CUdeviceptr *addr)
{
	CUDA_EXTERNAL_MEMORY_BUFFER_DESC whole = { .size = backing->size };
	CUDA_EXTERNAL_MEMORY_HANDLE_DESC source = {
		.type = CU_EXTERNAL_MEMORY_HANDLE_TYPE_DMABUF_FD,
		.handle.fd = gb_pool_allocate(backing->size),
		.size = backing->size,
	};
	CUresult err;

	if (source.handle.fd < 0)
		return CUDA_ERROR_OUT_OF_MEMORY;
	err = gb_cu.cuImportExternalMemory(&backing->external, &source);
	/* The driver takes over an opaque fd, but of a dma-buf it takes its own reference. */
	close(source.handle.fd);
	if (err)
		return err;
	err = gb_cu.cuExternalMemoryGetMappedBuffer(addr, backing->external, &whole);
	if (err)
		gb_cu.cuDestroyExternalMemory(backing->external);
	return err;
}

static CUresult unmap_imported(const struct gb_backing *backing, CUdeviceptr addr)
{
	return backing->orphaned ? CUDA_SUCCESS : gb_cu.cuMemFree_v2(addr);
}

static void destroy_imported(struct gb_backing *backing)
{
	if (!backing->orphaned)
		gb_cu.cuDestroyExternalMemory(backing->external);
}

const struct gb_tier gb_tier_imported = {
	.name = "pool",
	.import = import,
	.unmap = unmap_imported,
	.destroy = destroy_imported,
};
