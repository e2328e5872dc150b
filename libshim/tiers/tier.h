/* A tier is one kind of memory that can stand behind a device address. */
#ifndef GB_TIER_H
#define GB_TIER_H

#include "cuda/driver.h"

struct gb_tier;

/* One piece of memory: the unit that is mapped and moved. */
struct gb_backing {
	const struct gb_tier *tier;
	CUdevice dev;
	CUdevice lender;    /* whose VRAM it is, in the peer tier */
	unsigned int peers; /* a bit for each other GPU that may reach it */
	size_t size;
	union {
		CUmemGenericAllocationHandle handle;
		void *home; /* a registered tier's own mapping of it */
		CUexternalMemory external;
	};
	bool orphaned; /* its context is gone, with whatever the driver held for that context */
	bool late;     /* see anon.h; it is read only under gb_core_lock */
};

/*
 * A failed call leaves nothing behind. No call need wait for the GPU: the range must be idle.
 * The context in which the memory will be used is current.
 */
struct gb_tier {
	const char *name; /* as --backend has it; NULL unless it is RAM */
	/* CUDA takes it for host memory, and refuses a copy that runs over its edge. */
	bool registered;

	/* The caller has set @tier, @dev and @size. */
	CUresult (*create)(struct gb_backing *backing);
	CUresult (*map)(const struct gb_backing *backing, CUdeviceptr addr);
	/* In place of those two, for memory that picks its own address, and so never moves. */
	CUresult (*import)(struct gb_backing *backing, CUdeviceptr *addr);

	/* Applies @peers to memory that is mapped. NULL if every GPU can reach it anyway. */
	CUresult (*grant)(const struct gb_backing *backing, CUdeviceptr addr);

	CUresult (*unmap)(const struct gb_backing *backing, CUdeviceptr addr);
	/* In its place before @destroy, in a tier that could fail to keep the contents; or NULL. */
	CUresult (*discard)(const struct gb_backing *backing, CUdeviceptr addr);
	void (*destroy)(struct gb_backing *backing);
};

extern const struct gb_tier gb_tier_vram;
extern const struct gb_tier gb_tier_peer;
extern const struct gb_tier gb_tier_driver;
extern const struct gb_tier gb_tier_anon;
extern const struct gb_tier gb_tier_memfd;
extern const struct gb_tier gb_tier_pool;
extern const struct gb_tier gb_tier_imported;
extern const struct gb_tier gb_tier_disk;

/* Creates and maps. On failure @backing->tier is NULL. */
CUresult gb_backing_place(struct gb_backing *backing, CUdeviceptr addr);
/* Unmaps and destroys. */
void gb_backing_remove(struct gb_backing *backing, CUdeviceptr addr);

/* The unit in which @dev maps memory, or 0 if it cannot. */
size_t gb_tier_granule(CUdevice dev);

/* Whether a seccomp profile blocks get_mempolicy, without which the driver pins no RAM. */
bool gb_driver_ram_sandboxed(void);

/* Whether NVLink, and not PCIe, joins @dev to a @lender that it can reach. */
bool gb_over_nvlink(CUdevice dev, CUdevice lender);

/*
 * These make @sample, which is filled in as for gb_backing_place(), and as much VRAM. They need a
 * current context, and charge nothing.
 */

/*
 * Calls @use with a range whose first half is the VRAM, and whose second is @sample. If that is to
 * @stay, it is never removed.
 */
CUresult gb_beside_vram(struct gb_backing sample, bool stay,
			CUresult (*use)(CUdeviceptr addr, size_t half, void *data), void *data);

/*
 * Has a kernel write and read such a range, then copies from both sides of the seam. Leaves any
 * open capture alone, as do the next two.
 */
CUresult gb_tier_selftest(struct gb_backing sample);

/*
 * For a GPU that may never come to rest, for which the driver would wait to load a kernel or to
 * unregister memory. So this only copies, and a registered @sample stays until the process ends.
 */
CUresult gb_tier_copytest(struct gb_backing sample);

/* What a test returns if every call succeeds and the data are wrong. CUDA has no such error. */
#define GB_WRONG_DATA 1000

/* Whether a test that failed with @err rules the tier out for good. Other errors may pass. */
static inline bool gb_tier_is_unfit(CUresult err)
{
	return err == GB_WRONG_DATA || err == CUDA_ERROR_NOT_SUPPORTED ||
	       err == CUDA_ERROR_INVALID_VALUE;
}

struct gb_selftest_text {
	char text[32];
};

struct gb_selftest_text gb_selftest_problem(CUresult err);

/* In granules: enough that the time of a copy is not the time of starting one. */
#define GB_SPEED_SAMPLE 4

/* How many bytes a second the GPU can fetch from it. */
CUresult gb_tier_speed(struct gb_backing sample, size_t *speed);

#endif
