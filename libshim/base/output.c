#include "base/output.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* A reader that is only slow makes room within this time. */
#define PATIENCE_MS 100

/*
 * O_NONBLOCK would change the descriptor for the program too, so this asks first. A reader that has
 * let the time pass is not waited for again until it has made room.
 */
static int await_room(int fd)
{
	static atomic_int stalled = -1;
	struct pollfd room = { .fd = fd, .events = POLLOUT };
	int ready = poll(&room, 1, stalled == fd ? 0 : PATIENCE_MS);

	/* After a signal the wait does not start over, or a fast timer could make it endless. */
	if (ready < 0)
		ready = (int)TEMP_FAILURE_RETRY(poll(&room, 1, 0));
	if (ready < 0)
		return errno;
	if (!ready || stalled == fd)
		stalled = ready ? -1 : fd;
	return ready ? 0 : EAGAIN;
}

static int write_all(int fd, const char *text, size_t size)
{
	while (size) {
		int err = await_room(fd);
		ssize_t done;

		if (err)
			return err;
		done = TEMP_FAILURE_RETRY(write(fd, text, min_size(size, PIPE_BUF)));
		if (done <= 0)
			return done ? errno : EIO;
		text += done;
		size -= (size_t)done;
	}
	return 0;
}

/* A signal that was @pending before the write is the program's own, and stays. */
static void discard_signal(int number, const sigset_t *pending)
{
	sigset_t only;

	sigemptyset(&only);
	sigaddset(&only, number);
	if (!sigismember(pending, number))
		sigtimedwait(&only, NULL, &(struct timespec){ 0 });
}

/*
 * With SIGTTOU blocked, a terminal lets a background job write instead of stopping it. The thread
 * must not be cancelled here either, because the caller may hold one of the shim's locks.
 */
int gb_output(int fd, const char *text, size_t size)
{
	sigset_t raised, before, pending;
	int err, cancel_state;

	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	sigemptyset(&raised);
	sigaddset(&raised, SIGPIPE);
	sigaddset(&raised, SIGXFSZ);
	sigaddset(&raised, SIGTTOU);
	pthread_sigmask(SIG_BLOCK, &raised, &before);
	sigpending(&pending);
	err = write_all(fd, text, size);
	if (err == EPIPE || err == EFBIG)
		discard_signal(err == EPIPE ? SIGPIPE : SIGXFSZ, &pending);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	pthread_setcancelstate(cancel_state, NULL);
	return err;
}
