/*
 * RAM from the process's own anonymous memory. Unlike a memfd's it comes in huge pages on most
 * machines, and unlike the driver's it can be cleared by several threads at once.
 *
 * Such pages cannot be mapped twice. They are either at the backing's home or at its device
 * address, and the other place is only reserved.
 */
#include "tiers/anon.h"

#include <errno.h>
#include <limits.h>
#include <linux/mempolicy.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/crew.h"
#include "tiers/registered.h"

/* Linux 5.7 and 5.14, and newer than the oldest C library that is supported. */
#ifndef MREMAP_DONTUNMAP
#define MREMAP_DONTUNMAP 4
#endif
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

/* NULL if there is no room. */
static char *map_aligned(size_t size)
{
	char *raw = mmap(NULL, size + GB_HUGE_PAGE, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	size_t skipped = round_up((size_t)raw, GB_HUGE_PAGE) - (size_t)raw;

	if (raw == MAP_FAILED)
		return NULL;
	if (skipped)
		munmap(raw, skipped);
	munmap(raw + skipped + size, GB_HUGE_PAGE - skipped);
	return raw + skipped;
}

/* As with the driver's RAM. Otherwise each page would be near whichever thread has cleared it. */
static void prefer_node_of(CUdevice dev, void *pages, size_t size)
{
	unsigned int node = gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_HOST_NUMA_ID, -1);
	unsigned long mask, bits = sizeof(mask) * CHAR_BIT;

	if (node >= bits)
		return;
	mask = 1UL << node;
	syscall(SYS_mbind, pages, size, MPOL_PREFERRED, &mask, bits + 1, 0);
}

/* If this fails, registering gets the pages, or reports that there are none. */
static void populate(void *home, size_t offset, size_t size)
{
	madvise((char *)home + offset, size, MADV_POPULATE_WRITE);
}

static CUresult make_home(struct gb_backing *backing)
{
	char *home = map_aligned(backing->size);

	if (!home)
		return CUDA_ERROR_OUT_OF_MEMORY;
	gb_registered_own(backing, home);
	madvise(home, backing->size, MADV_HUGEPAGE);
	prefer_node_of(backing->dev, home, backing->size);
	return CUDA_SUCCESS;
}

static CUresult create(struct gb_backing *backing)
{
	CUresult err = make_home(backing);

	if (!err)
		gb_crew_share(populate, backing->home, backing->size, GB_HUGE_PAGE);
	return err;
}

static CUresult create_late(struct gb_backing *backing)
{
	backing->late = true;
	return make_home(backing);
}

/*
 * Both places stay mapped throughout, because another thread's mmap could be given a hole. The
 * caller then makes the empty one fault, or it would read as zeros.
 */
static CUresult move_pages(CUdeviceptr from, CUdeviceptr to, size_t size)
{
	CUresult err;

	if (mremap((void *)from, size, size, MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP,
		   (void *)to) != MAP_FAILED)
		return CUDA_SUCCESS;
	err = errno == EINVAL ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_OUT_OF_MEMORY;
	gb_restore_reservation(to, size);
	return err;
}

/* If the driver refuses the pages, their contents go home by a copy, which cannot fail. */
static CUresult leave_home(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = move_pages((CUdeviceptr)backing->home, addr, backing->size);

	if (err)
		return err;
	err = gb_registered_pin(backing, addr);
	if (err)
		memcpy(backing->home, (const void *)addr, backing->size);
	gb_restore_reservation(err ? addr : (CUdeviceptr)backing->home, backing->size);
	return err;
}

CUresult gb_anon_arrive(struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = leave_home(backing, addr);

	backing->late = err;
	return err;
}

static CUresult map(const struct gb_backing *backing, CUdeviceptr addr)
{
	return backing->late ? CUDA_SUCCESS : leave_home(backing, addr);
}

static CUresult unmap(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err;

	if (backing->late)
		return CUDA_SUCCESS;
	gb_registered_unpin(backing, addr);
	err = move_pages(addr, (CUdeviceptr)backing->home, backing->size);
	/* The caller takes a failure to mean that the memory is still there. */
	if (!err || (!backing->orphaned && gb_registered_pin(backing, addr)))
		gb_restore_reservation(addr, backing->size);
	return err;
}

static CUresult discard(const struct gb_backing *backing, CUdeviceptr addr)
{
	return backing->late ? CUDA_SUCCESS : gb_registered_unmap(backing, addr);
}

const struct gb_tier gb_tier_anon = {
	.name = "anon",
	.registered = true,
	.create = create,
	.map = map,
	.unmap = unmap,
	.discard = discard,
	.destroy = gb_registered_destroy,
};

const struct gb_tier gb_tier_late = {
	.name = "anon",
	.registered = true,
	.create = create_late,
	.map = map,
	.unmap = unmap,
	.discard = discard,
	.destroy = gb_registered_destroy,
};
