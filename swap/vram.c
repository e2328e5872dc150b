#include "vram.h"

#include <dlfcn.h>
#include <nbdkit-plugin.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "base/loader.h"
#include "budget/headroom.h"

#define LANES 8
#define LANE_BYTES (512 * KiB)

/* A pinned buffer and a stream, so that requests overlap and the driver needs no memory for them.
 */
static struct lane {
	pthread_mutex_t lock;
	CUstream stream;
	char *buffer;
} lanes[LANES];

static CUcontext context;
static size_t headroom;

static bool succeeded(CUresult err, const char *doing)
{
	if (err)
		nbdkit_error("cannot %s: CUDA error %d", doing, err);
	return !err;
}

/* The real driver's functions, even under the shim: swap must not spill into RAM. */
static bool load_driver(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	CUresult (*init)(unsigned int) = driver ? gb_lookup(driver, "cuInit") : NULL;

	if (!init || !gb_driver_bind()) {
		nbdkit_error("the NVIDIA driver is not installed: libcuda.so.1 cannot be loaded");
		return false;
	}
	return succeeded(init(0), "find an NVIDIA GPU");
}

static CUresult start_lane(struct lane *lane)
{
	CUresult err;

	pthread_mutex_init(&lane->lock, NULL);
	lane->buffer =
		mmap(NULL, LANE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (lane->buffer == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	err = gb_cu.cuMemHostRegister_v2(lane->buffer, LANE_BYTES, 0);
	return err ? err : gb_cu.cuStreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING);
}

bool gb_vram_start(CUdevice gpu, const struct gb_options *opts)
{
	struct gb_card card;
	CUresult err;

	if (!load_driver())
		return false;
	if (!gb_card_describe(&card, gpu)) {
		nbdkit_error("there is no GPU %d", gpu);
		return false;
	}
	if (gb_device_attribute(gpu, CU_DEVICE_ATTRIBUTE_INTEGRATED, 0)) {
		nbdkit_error("GPU %d is an integrated one, whose memory is the RAM", gpu);
		return false;
	}
	headroom = gb_headroom(&card, opts->headroom, GB_UNSET);

	/* By default the driver spins, which at real-time priority would freeze the desktop. */
	if (sched_getscheduler(0) == SCHED_RR)
		gb_cu.cuDevicePrimaryCtxSetFlags_v2(gpu, CU_CTX_SCHED_BLOCKING_SYNC);
	err = gb_cu.cuDevicePrimaryCtxRetain(&context, gpu);
	if (!err)
		err = gb_cu.cuCtxPushCurrent_v2(context);
	for (int i = 0; !err && i < LANES; i++)
		err = start_lane(&lanes[i]);
	return succeeded(err, "start CUDA");
}

/* nbdkit's threads are its own, so each gets the context when it first needs it, and keeps it. */
static CUresult enter(void)
{
	return gb_current_context() == context ? CUDA_SUCCESS : gb_cu.cuCtxPushCurrent_v2(context);
}

size_t gb_vram_room(void)
{
	size_t avail, total;

	return enter() || gb_cu.cuMemGetInfo_v2(&avail, &total) ? 0 : sub_floor(avail, headroom);
}

CUdeviceptr gb_vram_reserve(size_t size)
{
	CUdeviceptr addr;

	if (size > gb_vram_room() || gb_cu.cuMemAlloc_v2(&addr, size))
		return 0;
	if (gb_vram_zero(addr, size))
		return addr;
	gb_cu.cuMemFree_v2(addr);
	return 0;
}

void gb_vram_release(CUdeviceptr addr, size_t size)
{
	gb_vram_zero(addr, size);
	succeeded(gb_cu.cuMemFree_v2(addr), "free VRAM");
}

static struct lane *take_lane(void)
{
	static atomic_uint turn;
	struct lane *lane;

	for (lane = lanes; lane < lanes + LANES; lane++)
		if (!pthread_mutex_trylock(&lane->lock))
			return lane;
	lane = &lanes[turn++ % LANES];
	pthread_mutex_lock(&lane->lock);
	return lane;
}

/* After a failure too: the buffer is about to be used again. */
static CUresult finish(const struct lane *lane, CUresult queued)
{
	CUresult err = gb_cu.cuStreamSynchronize(lane->stream);

	return queued ? queued : err;
}

bool gb_vram_read(void *buffer, CUdeviceptr addr, size_t size)
{
	struct lane *lane = take_lane();
	CUresult err = enter();

	for (size_t at = 0; !err && at < size; at += LANE_BYTES) {
		size_t piece = min_size(size - at, LANE_BYTES);

		err = finish(lane, gb_cu.cuMemcpyDtoHAsync_v2(lane->buffer, addr + at, piece,
							      lane->stream));
		if (!err)
			memcpy((char *)buffer + at, lane->buffer, piece);
	}
	pthread_mutex_unlock(&lane->lock);
	return succeeded(err, "read VRAM");
}

bool gb_vram_write(CUdeviceptr addr, const void *buffer, size_t size)
{
	struct lane *lane = take_lane();
	CUresult err = enter();

	for (size_t at = 0; !err && at < size; at += LANE_BYTES) {
		size_t piece = min_size(size - at, LANE_BYTES);

		memcpy(lane->buffer, (const char *)buffer + at, piece);
		err = finish(lane, gb_cu.cuMemcpyHtoDAsync_v2(addr + at, lane->buffer, piece,
							      lane->stream));
	}
	pthread_mutex_unlock(&lane->lock);
	return succeeded(err, "write VRAM");
}

bool gb_vram_zero(CUdeviceptr addr, size_t size)
{
	struct lane *lane = take_lane();
	CUresult err = enter();

	if (!err)
		err = finish(lane, gb_cu.cuMemsetD8Async(addr, 0, size, lane->stream));
	pthread_mutex_unlock(&lane->lock);
	return succeeded(err, "zero VRAM");
}
