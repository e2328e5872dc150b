/* The real driver's entry points. Only for the API does the shim load or initialise it. */
#ifndef GB_DRIVER_H
#define GB_DRIVER_H

#include <pthread.h>

#include "base/util.h"
#include "cuda/abi.h"
#include "cuda/calls.h"

#define GB_MEMBER(name, suffix, version, params, ...) CUresult(*name##suffix) params;
#define GB_MEMBER_AND_TWIN(name, suffix, version, twin, twin_version, params, ...) \
	CUresult(*name##suffix) params;                                            \
	CUresult(*name##suffix##twin) params;

struct gb_driver {
	GB_PLAIN_CALLS(GB_MEMBER)
	GB_HOOKED_CALLS(GB_MEMBER)
	GB_STREAM_CALLS(GB_MEMBER_AND_TWIN)
	GB_COPY_CALLS(GB_MEMBER_AND_TWIN)
};

/* Constant once gb_driver_bind() has returned true. What the driver lacks is NULL. */
extern struct gb_driver gb_cu;

/* False for as long as the program has not loaded libcuda.so.1. */
bool gb_driver_bind(void);

/* Driver 525, the first of CUDA 12; and 550, the first that describes a kernel's parameters. */
#define GB_OLDEST_DRIVER 12000
#define GB_PARAM_INFO_SINCE 12040

/* As 1000 * major + 10 * minor, or 0 if the driver does not say. */
int gb_driver_version(void);

/* A device attribute, or @fallback where the driver does not know it. */
int gb_device_attribute(CUdevice dev, CUdevice_attribute attr, int fallback);

/* A CU_MEMORYTYPE, or 0 for pageable memory, which the driver does not know. */
unsigned int gb_memory_type(CUdeviceptr addr);

/* The calling thread's context, or NULL. */
CUcontext gb_current_context(void);

/* Undoes cuCtxPushCurrent. */
void gb_pop_context(void);

/* Lets the thread make calls that another's capture would forbid, until the result is put back. */
CUstreamCaptureMode gb_relax_capture_mode(void);
void gb_restore_capture_mode(CUstreamCaptureMode mode);

/* A stream as one thread has named it. CU_STREAM_PER_THREAD is another stream on each thread. */
struct gb_named_stream {
	CUstream handle;
	pthread_t thread;
};

static inline struct gb_named_stream gb_name_stream(CUstream stream)
{
	return (struct gb_named_stream){ stream, pthread_self() };
}

/* Whether @stream, on the calling thread, is the one that was @named. */
static inline bool gb_is_stream(struct gb_named_stream named, CUstream stream)
{
	return named.handle == stream &&
	       (stream != CU_STREAM_PER_THREAD || pthread_equal(named.thread, pthread_self()));
}

/* Whether @stream is part of a capture, an invalidated one included. */
bool gb_stream_capturing(CUstream stream);

/* Waits at most @milliseconds. Another thread's capture does not forbid it. */
bool gb_event_is_reached(CUevent event, uint64_t milliseconds);

/* The same for what is queued on @stream, which is of the current context. */
bool gb_stream_catches_up(CUstream stream, uint64_t milliseconds);

/* Has @follower wait for what is queued on @leader, which is of the context @ctx. */
CUresult gb_stream_follow(CUstream follower, CUstream leader, CUcontext ctx);

/* Launches one of the shim's own kernels, each of which takes a single struct. */
CUresult gb_launch_own(CUfunction f, unsigned int blocks, unsigned int threads, CUstream stream,
		       void *arg);

/* Embeds a file, relative to the top of the tree, as a C string. */
#define GB_EMBED_TEXT(symbol, path)                                          \
	__asm__(".pushsection .rodata\n" #symbol ":\n.incbin \"" path "\"\n" \
		".byte 0\n.popsection");                                     \
	extern const char symbol[] __attribute__((visibility("hidden")))

#endif
