/*
 * A stand-in for libcuda.so.1 with real memory behind it. It proves logic, never speed or
 * compatibility. One lock, taken by SIM_ENTER(), guards everything in every file.
 */
#ifndef SIM_H
#define SIM_H

#include "common/cuda_extra.h"
#include "sim/control.h"

#define SIM_MAX_GPUS 8
/* The default driver version. It has every call but those of later.c. */
#define SIM_NEWEST 13000
/* In a domain that the host's sysfs does not have. */
#define SIM_BUS_ID "FFFF:%02X:00.0"
/* Of allocations and of pitches. */
#define SIM_ALIGNMENT 512

struct sim_settings {
	size_t vram, driver_ram;
	int gpus, driver_version;
	unsigned long seed, fail_at;
	unsigned long p2p_speed, liar, idle_copies;
	bool fail_lasting, fail_watcher, integrated, nvlink, loads_wait;
	const char *vram_file; /* or NULL */
	const char *shared;    /* or NULL */
	const char *fail_call; /* or NULL for all */
};

/* Needs no lock. */
const struct sim_settings *sim_settings(void);

/* What this process holds of a GPU, and what the others do. SIM_HOST is not shared. */
void sim_shared_hold(int device, size_t bytes);
size_t sim_shared_others(int device);

/* What a call requires, and how it may fail. */
enum {
	SIM_CONTEXT = 1,    /* a current context that has not faulted */
	SIM_UNSAFE = 2,	    /* no capture that forbids it; see sim_check_unsafe() */
	SIM_CREATES = 4,    /* an injected failure reads as out of memory */
	SIM_INFALLIBLE = 8, /* a release, or a look at the thread's own state: never injected */
	SIM_BEFORE_INIT = 16,
	SIM_WAITS = 32, /* as on a GPU, a wait that fails leaves no work running */
};

CUresult sim_enter(const char *call, unsigned int rules);
void sim_leave(const CUresult *entered);
/* Drops the lock for a moment, in a call that waits. */
void sim_let_others_in(void);

/* Starts each exported function: holds the lock until it returns, or returns an error for it. */
#define SIM_ENTER(rules)                                                                         \
	const CUresult entered __attribute__((cleanup(sim_leave))) = sim_enter(__func__, rules); \
	if (entered)                                                                             \
	return entered

/* The CUDA version that introduced an exported symbol. */
int sim_version_of(const char *symbol);

/* True inside a _ptsz or _ptds twin. */
extern _Thread_local bool sim_in_twin;

/* Unlike a pthread_t, never reused. */
unsigned long sim_thread_id(void);

/* Below @bound, from SIM_SEED. */
size_t sim_random(size_t bound);

/* These abort when the host has no memory, which is not a failure that is being simulated. */
void *sim_zalloc(size_t size);
void *sim_resize(void *old, size_t size);
void *sim_duplicate(const void *data, size_t size);
__attribute__((noreturn)) void sim_die(const char *fmt, ...) GB_PRINTF(1, 2);

/* What sim_live_objects() returns. */
extern size_t sim_live;

enum sim_kind {
	SIM_OBJECT_CONTEXT,
	SIM_OBJECT_STREAM,
	SIM_OBJECT_EVENT,
	SIM_OBJECT_CAPTURE,
	SIM_OBJECT_GRAPH,
	SIM_OBJECT_EXEC,
	SIM_OBJECT_MODULE,
	SIM_OBJECT_LIBRARY,
	SIM_OBJECT_HANDLE,
	SIM_OBJECT_EXTERNAL,
	SIM_OBJECT_POOL,
	SIM_OBJECT_KINDS,
};

/* The first member of whatever a program holds a handle to, so that stale handles are refused. */
struct sim_object {
	struct sim_object *next;
	enum sim_kind kind;
	bool counted;
};

void *sim_object_new(enum sim_kind kind, size_t size, bool counted);
void sim_object_free(void *object);
/* @handle if it is a live object of that kind, or NULL. */
void *sim_object_find(enum sim_kind kind, const void *handle);
void *sim_object_first(enum sim_kind kind);
void *sim_object_next(const void *object);

/* The body may free @pos, but no other object of its kind. */
#define sim_for_each(type, pos, kind)                                                       \
	for (type *pos = sim_object_first(kind), *pos##_next = sim_object_next(pos); (pos); \
	     (pos) = pos##_next, pos##_next = sim_object_next(pos))

struct CUctx_st {
	struct sim_object object;
	CUdevice dev;
	bool primary, active;
	unsigned int retained;
	CUresult fault; /* sticky */
};

/* The thread's context. Valid in a call that entered with SIM_CONTEXT. */
CUcontext sim_context(void);
CUresult sim_check_context(void);
bool sim_device_exists(CUdevice dev);

/* The host has waited for work: pools see which frees are complete, and shrink. */
void sim_pools_waited(void);

/* Each drops what belongs to a context that is being destroyed. */
void sim_drop_external(CUcontext ctx);
void sim_drop_memory(CUcontext ctx);
void sim_drop_modules(CUcontext ctx);
void sim_drop_streams(CUcontext ctx);

#endif
