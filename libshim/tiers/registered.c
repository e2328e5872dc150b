#include "tiers/registered.h"

#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/crew.h"

#define SMALLEST_PAGE (4 * KiB)

static atomic_size_t backings;

bool gb_registered_any(void)
{
	return backings;
}

void gb_registered_own(struct gb_backing *backing, void *home)
{
	/* Like VRAM, it is neither kept alive by a child nor written to a core file. */
	madvise(home, backing->size, MADV_DONTFORK);
	madvise(home, backing->size, MADV_DONTDUMP);
	backing->home = home;
	backings++;
}

CUresult gb_registered_adopt(struct gb_backing *backing, int fd)
{
	void *home = mmap(NULL, backing->size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	close(fd);
	if (home == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	gb_registered_own(backing, home);
	return CUDA_SUCCESS;
}

/* A hole would be handed to the next mmap. */
void gb_restore_reservation(CUdeviceptr addr, size_t size)
{
	(void)mmap((void *)addr, size, PROT_NONE,
		   MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
}

/* It can fail only in a context that has faulted, and the pages must go back even then. */
void gb_registered_unpin(const struct gb_backing *backing, CUdeviceptr addr)
{
	if (!backing->orphaned)
		gb_cu.cuMemHostUnregister((void *)addr);
}

CUresult gb_registered_unmap(const struct gb_backing *backing, CUdeviceptr addr)
{
	gb_registered_unpin(backing, addr);
	gb_restore_reservation(addr, backing->size);
	return CUDA_SUCCESS;
}

CUresult gb_registered_pin(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUdeviceptr on_gpu;
	CUresult err = gb_cu.cuMemHostRegister_v2((void *)addr, backing->size,
						  CU_MEMHOSTREGISTER_PORTABLE |
							  CU_MEMHOSTREGISTER_DEVICEMAP);

	if (err)
		return err;

	/* No document promises that the GPU sees it at the same address. */
	err = gb_cu.cuMemHostGetDevicePointer_v2(&on_gpu, (void *)addr, 0);
	if (!err && on_gpu != addr)
		err = CUDA_ERROR_NOT_SUPPORTED;
	if (err)
		gb_registered_unpin(backing, addr);
	return err;
}

/* Linux clears a memfd's page at its first touch, and the driver would do that on one core. */
static void touch(void *base, size_t offset, size_t size)
{
	for (size_t at = offset; at < offset + size; at += SMALLEST_PAGE)
		(void)((volatile const char *)base)[at];
}

CUresult gb_registered_map(const struct gb_backing *backing, CUdeviceptr addr)
{
	CUresult err = CUDA_ERROR_OUT_OF_MEMORY;

	/* An old size of 0 makes a second mapping of the same pages. */
	if (mremap(backing->home, 0, backing->size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)addr) !=
	    MAP_FAILED) {
		gb_crew_share(touch, (void *)addr, backing->size, GB_CREW_PIECE);
		err = gb_registered_pin(backing, addr);
	}
	if (err)
		gb_restore_reservation(addr, backing->size);
	return err;
}

void gb_registered_destroy(struct gb_backing *backing)
{
	munmap(backing->home, backing->size);
	backings--;
}
