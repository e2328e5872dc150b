/*
 * With SIM_SHARED, processes take their VRAM from the same GPUs. Each has a seat in that file, and
 * for each GPU a lock there that is one byte longer than what it holds. The kernel frees the seat.
 */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>

#include "sim/sim.h"

#define SEATS 16
#define SPAN ((off_t)1 << 44)

static int fd = -1;

static void open_file(void)
{
	const char *path = sim_settings()->shared;

	fd = path ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
	if (path && fd < 0)
		sim_die("SIM_SHARED=%s: %s", path, strerror(errno));
}

static bool is_shared(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_file);
	return fd >= 0;
}

/* The bytes from @from to @to of a seat's span for a GPU. */
static struct flock part(short type, int seat, int device, off_t from, off_t to)
{
	return (struct flock){ .l_type = type,
			       .l_whence = SEEK_SET,
			       .l_start = (seat * SIM_MAX_GPUS + device) * SPAN + from,
			       .l_len = to - from };
}

static bool set(struct flock lock)
{
	return !fcntl(fd, F_SETLK, &lock);
}

static int own_seat(void)
{
	static int seat = -1;

	for (int i = 0; seat < 0 && i < SEATS; i++)
		if (set(part(F_WRLCK, i, 0, 0, 1)))
			seat = i;
	if (seat < 0)
		sim_die("more than %d processes share SIM_SHARED", SEATS);
	return seat;
}

void sim_shared_hold(int device, size_t bytes)
{
	static size_t held[SIM_MAX_GPUS];
	off_t end = 1 + (off_t)bytes;

	if (device == SIM_HOST || held[device] == bytes || !is_shared())
		return;
	held[device] = bytes;
	if (!set(part(F_WRLCK, own_seat(), device, 0, end)) ||
	    !set(part(F_UNLCK, own_seat(), device, end, SPAN)))
		sim_die("cannot lock SIM_SHARED: %s", strerror(errno));
}

size_t sim_shared_others(int device)
{
	size_t bytes = 0;

	for (int seat = 0; device != SIM_HOST && is_shared() && seat < SEATS; seat++) {
		struct flock lock = part(F_WRLCK, seat, device, 0, 1);

		if (!fcntl(fd, F_GETLK, &lock) && lock.l_type != F_UNLCK)
			bytes += (size_t)lock.l_len - 1;
	}
	return bytes;
}
