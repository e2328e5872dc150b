/* The simulated address space. A device address is a host address. */
#ifndef SIM_MEMORY_H
#define SIM_MEMORY_H

#include <sys/types.h>

#include "base/rangemap.h"
#include "sim/sim.h"

#define SIM_GRANULE (2 * MiB)

struct sim_usage {
	size_t now, peak;
};

/* @device may be SIM_HOST. */
struct sim_usage *sim_usage_of(int device);

/* False if the device is full. */
bool sim_usage_add(int device, size_t size);

/* Physical memory. It starts as 0xFF bytes, which read as NaN in every float format. */
struct sim_pages {
	int device;
	size_t size;
	off_t offset;
	int foreign; /* a descriptor of the file, if that is another process's; or 0 */
};

/* False if the device is full. */
bool sim_pages_get(struct sim_pages *pages, int device, size_t size);
void sim_pages_put(const struct sim_pages *pages);
/* The same for pages that are accounted for in another way. */
struct sim_pages sim_pages_take(size_t size);
void sim_pages_drop(const struct sim_pages *pages);
/* A descriptor that another process can turn into the same pages while this one lives; or -1. */
int sim_pages_export(const struct sim_pages *pages);
bool sim_pages_import(struct sim_pages *pages, int fd);
void sim_pages_map(const struct sim_pages *pages, CUdeviceptr addr, int prot);

/* Address space that faults, with more of the same on both sides. 0 if there is none. */
CUdeviceptr sim_space_get(size_t size, size_t align);
void sim_space_put(CUdeviceptr addr, size_t size);
/* Makes part of it fault again. */
void sim_space_clear(CUdeviceptr addr, size_t size);

enum sim_span_kind {
	SIM_SPAN_DEVICE,     /* cuMemAlloc */
	SIM_SPAN_PINNED,     /* cuMemHostAlloc */
	SIM_SPAN_REGISTERED, /* cuMemHostRegister */
	SIM_SPAN_MAPPING,    /* cuMemMap */
	SIM_SPAN_MANAGED,
	SIM_SPAN_POOLED, /* cuMemAllocAsync */
	SIM_SPAN_GRAPH,	 /* the same inside a capture */
};

/* Addresses that the driver knows. */
struct sim_span {
	struct gb_range range;
	enum sim_span_kind kind;
	uint64_t id;
	int device;		   /* where the memory is, or SIM_HOST */
	CUcontext ctx;		   /* NULL for a mapping, and in a pool */
	struct sim_pages pages;	   /* if it has its own */
	struct sim_handle *handle; /* of a mapping */
	CUmemoryPool pool;
	unsigned int readers; /* of a mapping: a bit for each GPU that has been given access */
	bool accessible, on_heap, freed;
};

struct sim_span *sim_span_add(enum sim_span_kind kind, CUdeviceptr addr, size_t size, int device);
void sim_span_remove(struct sim_span *span);
/* Some span that overlaps these bytes, or NULL. */
struct sim_span *sim_span_find(CUdeviceptr addr, size_t size);

/* Device memory that belongs to the current context. */
CUresult sim_alloc(enum sim_span_kind kind, CUdeviceptr *addr, size_t size);
void sim_release(struct sim_span *span);
/* cuMemFree of a pool's allocation, which does not wait. */
CUresult sim_pool_free(struct sim_span *span);

/* Whether a copy may use these bytes: one span, or a run of accessible mappings. */
bool sim_is_addressable(CUdeviceptr addr, size_t size);

/* Whether @dev can be given access to the memory of @owner, which may be SIM_HOST. */
bool sim_can_reach(CUdevice dev, int owner);

/* In nanoseconds of a clock that only copies advance. */
uint64_t sim_copy_time(CUdeviceptr dst, CUdeviceptr src, size_t size);

/* After a kernel: damages the memory of SIM_LIAR that another GPU has mapped. */
void sim_lose_peer_writes(void);

/* The reservation that holds @addr, or NULL. */
struct gb_range *sim_reservation_of(CUdeviceptr addr);

#endif
