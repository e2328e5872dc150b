/* Fills and checks the whole of two NBD devices, then times them. scripts/bench-swap starts it. */
#include <libnbd.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/util.h"

#define CONNECTIONS 4
#define DEPTH 8
#define LARGE MiB
#define SMALL (4 * KiB)
#define SMALL_REQUESTS 20000
#define TIMED_SINGLY 2001

enum figure {
	WRITE_SPEED,
	READ_SPEED,
	WRITE_RATE,
	READ_RATE,
	LATENCY,
	FIGURES
};

struct job {
	struct nbd_handle *nbd;
	size_t start, size; /* this connection's part of the device */
	bool write;
	size_t block, count; /* a small block goes to a random place */
	uint64_t *buffer;
};

static void die(const char *why)
{
	fprintf(stderr, "bench: %s\n", why);
	exit(EXIT_FAILURE);
}

static void check(long long result)
{
	if (result < 0)
		die(nbd_get_error());
}

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t scramble(uint64_t value)
{
	value = (value + 1) * 0x9e3779b97f4a7c15;
	return value ^ value >> 29;
}

static void *fill_or_verify(void *data)
{
	const struct job *job = data;

	for (size_t at = job->start; at < job->start + job->size; at += LARGE) {
		if (!job->write)
			check(nbd_pread(job->nbd, job->buffer, LARGE, at, 0));
		for (size_t i = 0; i < LARGE / sizeof(uint64_t); i++) {
			if (job->write)
				job->buffer[i] = scramble(at + i);
			else if (job->buffer[i] != scramble(at + i))
				die("the device returned other data than was written");
		}
		if (job->write)
			check(nbd_pwrite(job->nbd, job->buffer, LARGE, at, 0));
	}
	return NULL;
}

static int retire(void *unused, int *error)
{
	(void)unused;
	if (*error)
		die(strerror(*error));
	return 1;
}

static size_t place_of(const struct job *job, size_t request)
{
	size_t index = job->block == SMALL ? scramble(request) : request;

	return job->start + index % (job->size / job->block) * job->block;
}

/* The requests share one buffer, whose contents no longer matter. */
static void *keep_busy(void *data)
{
	const nbd_completion_callback done = { .callback = retire };
	const struct job *job = data;

	for (size_t sent = 0; sent < job->count || nbd_aio_in_flight(job->nbd);) {
		if (sent == job->count || nbd_aio_in_flight(job->nbd) >= DEPTH)
			check(nbd_poll(job->nbd, -1));
		else if (job->write)
			check(nbd_aio_pwrite(job->nbd, job->buffer, job->block,
					     place_of(job, sent++), done, 0));
		else
			check(nbd_aio_pread(job->nbd, job->buffer, job->block,
					    place_of(job, sent++), done, 0));
	}
	return NULL;
}

/* On every connection at once. Returns requests a second. */
static double run(struct job *jobs, void *(*work)(void *), bool write, size_t block)
{
	pthread_t threads[CONNECTIONS];
	double start = now();

	for (int i = 0; i < CONNECTIONS; i++) {
		jobs[i].write = write;
		jobs[i].block = block;
		jobs[i].count = block == SMALL ? min_size(SMALL_REQUESTS, jobs[i].size / SMALL) :
						 jobs[i].size / block;
		if (pthread_create(&threads[i], NULL, work, &jobs[i]))
			die("cannot start a thread");
	}
	for (int i = 0; i < CONNECTIONS; i++)
		pthread_join(threads[i], NULL);
	return (double)(CONNECTIONS * jobs[0].count) / (now() - start);
}

static int ascending(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

static double median_latency(const struct job *job)
{
	double times[TIMED_SINGLY];

	for (size_t i = 0; i < TIMED_SINGLY; i++) {
		double start = now();

		check(nbd_pread(job->nbd, job->buffer, SMALL, place_of(job, i), 0));
		times[i] = now() - start;
	}
	qsort(times, TIMED_SINGLY, sizeof(times[0]), ascending);
	return times[TIMED_SINGLY / 2];
}

static void measure(const char *socket, double figures[FIGURES])
{
	struct job jobs[CONNECTIONS];

	for (size_t i = 0; i < CONNECTIONS; i++) {
		struct job *job = &jobs[i];
		int64_t size;

		*job = (struct job){ nbd_create(), .buffer = malloc(LARGE) };
		if (!job->nbd || !job->buffer)
			die("out of memory");
		check(nbd_connect_unix(job->nbd, socket));
		size = nbd_get_size(job->nbd);
		if (size <= 0 || size % (CONNECTIONS * LARGE))
			die("the device's size is not a multiple of 4 MiB");
		job->size = (size_t)size / CONNECTIONS;
		job->start = i * job->size;
	}
	run(jobs, fill_or_verify, true, LARGE);
	run(jobs, fill_or_verify, false, LARGE);
	figures[WRITE_SPEED] = run(jobs, keep_busy, true, LARGE) * LARGE / 1e9;
	figures[READ_SPEED] = run(jobs, keep_busy, false, LARGE) * LARGE / 1e9;
	figures[WRITE_RATE] = run(jobs, keep_busy, true, SMALL) / 1e3;
	figures[READ_RATE] = run(jobs, keep_busy, false, SMALL) / 1e3;
	figures[LATENCY] = median_latency(jobs) * 1e6;
	for (int i = 0; i < CONNECTIONS; i++) {
		nbd_shutdown(jobs[i].nbd, 0);
		nbd_close(jobs[i].nbd);
		free(jobs[i].buffer);
	}
}

int main(int argc, char **argv)
{
	static const char *const names[FIGURES] = {
		"Sequential write, GB/s",
		"Sequential read, GB/s",
		"Random 4 KiB writes, thousands a second",
		"Random 4 KiB reads, thousands a second",
		"One 4 KiB read, median microseconds",
	};
	double ours[FIGURES], peer[FIGURES];

	if (argc != 3)
		die("expected two sockets: GreenBoost's, and that of nbdkit's memory plugin");
	measure(argv[1], ours);
	measure(argv[2], peer);
	puts("Every word of the device was written and read back.\n\n"
	     "| | GreenBoost | nbdkit's memory plugin | Ratio |\n|---|---|---|---|");
	for (int i = 0; i < FIGURES; i++)
		printf("| %s | %.2f | %.2f | %.2f |\n", names[i], ours[i], peer[i],
		       ours[i] / peer[i]);
	return 0;
}
