#include "cost/measure.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "base/thread.h"
#include "budget/headroom.h"
#include "host/hostmem.h"
#include "host/pci.h"
#include "tiers/tier.h"

#define LINK_SAMPLE (64 * MiB)
#define LINK_ROUNDS 3
/* An idle link is in a slower mode, and gets about a second of copies in which to leave it. */
#define WAKING_ROUNDS 12

/* Several times the largest cache of a desktop's processor. */
#define RAM_SAMPLE (512 * MiB)
#define CHUNK (2 * MiB)
#define RAM_ROUNDS 6
#define MAX_THREADS 64

static size_t best_of_rounds(struct gb_backing sample, size_t idle_speed)
{
	size_t best = 0, speed;

	for (int round = 0; round < (best > idle_speed ? LINK_ROUNDS : WAKING_ROUNDS); round++) {
		if (gb_tier_speed(sample, &speed))
			break;
		best = max_size(best, speed);
	}
	return best;
}

size_t gb_measure_link(CUdevice dev)
{
	const struct gb_tier *const tiers[] = { &gb_tier_driver, &gb_tier_memfd };
	struct gb_card card;
	size_t best = 0;

	if (gb_host_spare("", 0) < LINK_SAMPLE || !gb_card_describe(&card, dev))
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(tiers) && !best; i++) {
		struct gb_backing sample = { .tier = tiers[i], .dev = dev, .size = LINK_SAMPLE };

		best = best_of_rounds(sample, gb_pci_idle_speed("", card.bus_id));
	}
	return best;
}

struct sweep {
	char *bytes;
	size_t size;
	bool writes;
	atomic_size_t next, found;
};

/* Chunk by chunk, so that fast cores do not wait for slow ones. libc's loops are vectorised. */
static void *work(void *data)
{
	struct sweep *sweep = data;

	for (size_t at; (at = atomic_fetch_add(&sweep->next, CHUNK)) < sweep->size;) {
		if (sweep->writes)
			memset(sweep->bytes + at, 1, CHUNK);
		else if (memchr(sweep->bytes + at, 0, CHUNK))
			sweep->found++;
	}
	return NULL;
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

/* 0 if a thread could not be started. */
static size_t time_sweep(struct sweep *sweep, size_t count)
{
	pthread_t threads[MAX_THREADS];
	double start = seconds();
	size_t started = 0;

	sweep->next = 0;
	while (started + 1 < count && !gb_spawn(&threads[started], work, sweep))
		started++;
	work(sweep);
	for (size_t i = 0; i < started; i++)
		pthread_join(threads[i], NULL);
	return started + 1 < count ? 0 : (size_t)((double)sweep->size / (seconds() - start));
}

size_t gb_measure_ram(void)
{
	size_t count = clamp_size(gb_processors(), 1, MAX_THREADS), best = 0;
	struct sweep sweep = { .size = RAM_SAMPLE, .writes = true };

	if (gb_host_spare("", 0) < sweep.size)
		return 0;
	sweep.bytes =
		mmap(NULL, sweep.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (sweep.bytes == MAP_FAILED)
		return 0;
	time_sweep(&sweep, count);
	sweep.writes = false;
	/* Half of the processors can be faster, where they are threads of the same cores. */
	for (int round = 0; round < RAM_ROUNDS; round++)
		best = max_size(best, time_sweep(&sweep, round % 2 ? (count + 1) / 2 : count));
	munmap(sweep.bytes, sweep.size);
	return best;
}
