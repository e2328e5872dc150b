/*
 * The nbdkit plugin behind greenboost swap. It serves one device, which keeps its data until the
 * server ends. Given a `locks` file it serves swap instead: several devices, each of which gives
 * up its VRAM when its last client leaves, and it ends with the last of them.
 */
#define NBDKIT_API_VERSION 2
/*
 * One thread for each connection. When a client dies, the first of several threads to notice closes
 * the socket under the others, and nbdkit 1.32 then aborts, with every device's contents.
 * Connections still run side by side.
 */
#define THREAD_MODEL NBDKIT_THREAD_MODEL_SERIALIZE_REQUESTS

#include <errno.h>
#include <fcntl.h>
#include <nbdkit-plugin.h>
#include <pthread.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/config.h"
#include "base/size.h"
#include "contract.h"
#include "harden.h"
#include "vram.h"

#define STEP (512 * MiB)
#define GRANULE (2 * MiB)

/* Constant once the server is ready. */
static size_t most = GB_UNSET, part_size;
static const char *socket_path;
static int gpu, locks = -1, part_count = 1;

/* Guards the parts. A request needs no lock: its part has a client, so it keeps its address. */
static pthread_mutex_t parts_lock = PTHREAD_MUTEX_INITIALIZER;
static struct part {
	CUdeviceptr addr; /* 0 while it has no VRAM */
	unsigned int clients;
} parts[GB_SWAP_PARTS];

static bool serves_swap(void)
{
	return locks >= 0;
}

static void set_lock(int byte, short type)
{
	struct flock lock = { .l_type = type, .l_start = byte, .l_len = 1 };

	if (serves_swap() && fcntl(locks, F_SETLK, &lock))
		nbdkit_error("cannot lock its state: %m");
}

static int configure(const char *key, const char *value)
{
	if (!strcmp(key, "gpu"))
		return nbdkit_parse_int(key, value, &gpu);
	if (!strcmp(key, "size") && gb_parse_size(value, &most))
		return 0;
	if (!strcmp(key, "socket")) {
		socket_path = value;
		return 0;
	}
	if (!strcmp(key, "locks")) {
		locks = open(value, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
		part_count = GB_SWAP_PARTS;
		if (serves_swap())
			return 0;
	}
	nbdkit_error("cannot use %s=%s", key, value);
	return -1;
}

static bool reserve(struct part *part)
{
	if (!part->addr)
		part->addr = gb_vram_reserve(part_size);
	if (part->addr)
		set_lock(GB_SWAP_LOCK_PART((int)(part - parts)), F_WRLCK);
	return part->addr;
}

static void release(struct part *part)
{
	if (part->addr)
		gb_vram_release(part->addr, part_size);
	part->addr = 0;
	set_lock(GB_SWAP_LOCK_PART((int)(part - parts)), F_UNLCK);
}

static void release_all(void)
{
	for (int i = 0; i < part_count; i++)
		release(&parts[i]);
}

/* All of it now, so that no write can fail later. */
static bool reserve_all(size_t size)
{
	int count = 0;

	part_size = round_down(size / (size_t)part_count, serves_swap() ? GRANULE : 4 * KiB);
	while (part_size && count < part_count && reserve(&parts[count]))
		count++;
	if (count < part_count)
		release_all();
	return count == part_count;
}

static bool reserve_the_most(void)
{
	size_t room = gb_vram_room(), size = most;

	if (size == GB_UNSET)
		size = room < STEP ? room : round_down(room, STEP);
	while (size > room || !reserve_all(size)) {
		if (size <= STEP) {
			nbdkit_error(
				"cannot have %s of GPU %d's VRAM: %s is free beyond the headroom",
				GB_SIZE(size), gpu, GB_SIZE(room));
			return false;
		}
		size -= STEP;
	}
	return true;
}

/* Anyone may serve a device. Only a server that cannot deadlock may serve swap. */
static bool accept_failure(const char *step)
{
	static bool warned;

	if (step && (serves_swap() || !warned))
		nbdkit_error("the server cannot %s (%m), so it is not safe for swap", step);
	warned |= step != NULL;
	return !step || !serves_swap();
}

/* nbdkit runs in the foreground, so CUDA is not carried across a fork. */
static int start(void)
{
	char error[GB_ERROR_MAX];
	struct gb_options opts;

	if (!gb_config_load(&opts, GB_SYSTEM_CONFIG, error)) {
		nbdkit_error("%s", error);
		return -1;
	}
	if (serves_swap())
		gb_outlive_the_caller();
	if (!accept_failure(gb_harden_threads()) || !gb_vram_start(gpu, &opts) ||
	    !reserve_the_most() || !accept_failure(gb_harden_memory())) {
		if (socket_path)
			unlink(socket_path);
		return -1;
	}
	set_lock(GB_SWAP_LOCK_READY, F_WRLCK);
	/* Only now, or another user could have got in first with a read lock. */
	if (serves_swap())
		fchmod(locks, 0644);
	return 0;
}

static void stop(void)
{
	release_all();
	if (socket_path)
		unlink(socket_path);
}

static struct part *part_named(const char *name)
{
	if (!serves_swap())
		return parts;
	if (name && name[0] >= '0' && name[0] < '0' + part_count && !name[1])
		return &parts[name[0] - '0'];
	nbdkit_error("there is no such export");
	return NULL;
}

static void *open_part(int readonly)
{
	struct part *part = part_named(nbdkit_export_name());

	(void)readonly;
	pthread_mutex_lock(&parts_lock);
	if (part && reserve(part)) {
		part->clients++;
	} else if (part) {
		nbdkit_error("%s of VRAM is no longer free", GB_SIZE(part_size));
		part = NULL;
	}
	pthread_mutex_unlock(&parts_lock);
	return part;
}

static void close_part(void *handle)
{
	struct part *part = handle;
	unsigned int clients = 0;

	pthread_mutex_lock(&parts_lock);
	if (!--part->clients && serves_swap())
		release(part);
	for (int i = 0; i < part_count; i++)
		clients += parts[i].clients;
	if (!clients && serves_swap())
		nbdkit_shutdown();
	pthread_mutex_unlock(&parts_lock);
}

static int64_t get_size(void *handle)
{
	(void)handle;
	return (int64_t)part_size;
}

/* nbdkit has checked that a request is within the device. */
static CUdeviceptr address(void *handle, uint64_t offset)
{
	return ((struct part *)handle)->addr + offset;
}

static int outcome(bool done)
{
	if (!done)
		nbdkit_set_error(EIO);
	return done ? 0 : -1;
}

static int read_part(void *handle, void *buffer, uint32_t size, uint64_t offset, uint32_t flags)
{
	(void)flags;
	return outcome(gb_vram_read(buffer, address(handle, offset), size));
}

static int write_part(void *handle, const void *buffer, uint32_t size, uint64_t offset,
		      uint32_t flags)
{
	(void)flags;
	return outcome(gb_vram_write(address(handle, offset), buffer, size));
}

static int zero_part(void *handle, uint32_t size, uint64_t offset, uint32_t flags)
{
	(void)flags;
	return outcome(gb_vram_zero(address(handle, offset), size));
}

/* A write is in VRAM, for every connection to see, before it is answered. */
static int flush(void *handle, uint32_t flags)
{
	(void)handle;
	(void)flags;
	return 0;
}

static int always(void *handle)
{
	(void)handle;
	return 1;
}

static struct nbdkit_plugin plugin = {
	.name = "greenboost",
	.version = GB_VERSION,
	.description =
		"A block device in the VRAM of an NVIDIA GPU. Start it with greenboost swap.",
	.config = configure,
	.after_fork = start,
	.cleanup = stop,
	.open = open_part,
	.close = close_part,
	.get_size = get_size,
	.can_multi_conn = always,
	.can_fast_zero = always,
	.pread = read_part,
	.pwrite = write_part,
	.trim = zero_part,
	.zero = zero_part,
	.flush = flush,
};

GB_EXPORT struct nbdkit_plugin *plugin_init(void);
NBDKIT_REGISTER_PLUGIN(plugin)
