/* Threads that use the pool while it is resized and reclaimed under them. */
#include <pthread.h>
#include <stdatomic.h>

#include "common/random.h"
#include "vm/pool.h"

#define THREADS 4

static atomic_uint next_owner = 1;
static atomic_int running = THREADS;
static pthread_barrier_t barrier;

/* No page may come with data in it, or change while its owner or a late pin still has it. */
static void use(int fd, size_t size, uint64_t *seed)
{
	unsigned int owner = next_owner++;
	char *buffer = map(fd, size);
	int peer;

	if (!random_below(seed, 8))
		close(import(fd, UINT32_MAX));
	close(fd);
	verify_sparsely(buffer, size, 0);
	fill_sparsely(buffer, size, owner);
	fill(buffer, SMALL_PAGE, owner);
	peer = random_below(seed, 2) ? pin(buffer, SMALL_PAGE) : -1;
	usleep(random_below(seed, 2000));
	verify_sparsely(buffer, size, owner);
	unmap(buffer, size);

	if (peer >= 0) {
		usleep(random_below(seed, 20000));
		peer_verify(peer, SMALL_PAGE, owner);
		peer_fill(peer, SMALL_PAGE, owner + 1);
		close(peer);
	}
}

static void *allocate_repeatedly(void *argument)
{
	uint64_t *seed = argument;

	for (size_t left = case_number(1); left;) {
		size_t size = PAGE * (1 + random_below(seed, 3));
		int fd = try_alloc(size);

		if (fd < 0) {
			CHECK_EQ(errno, ENOSPC);
			usleep(1000);
			continue;
		}
		use(fd, size, seed);
		left--;
	}
	running--;
	return NULL;
}

/* The arguments are the seed, and how many buffers each thread makes. */
static void allocate_free_and_resize(void)
{
	uint64_t seed = case_number(0), seeds[THREADS];
	pthread_t threads[THREADS];

	device();
	for (int i = 0; i < THREADS; i++) {
		seeds[i] = random_next(&seed);
		CHECK_EQ(pthread_create(&threads[i], NULL, allocate_repeatedly, &seeds[i]), 0);
	}
	while (running) {
		struct greenboost_info now = info();

		CHECK_LE(now.used, now.size);
		if (try_resize(PAGE * random_below(&seed, 16)))
			CHECK_EQ(errno, EBUSY);
		/* This runs the shrinker, if there is one. */
		if (!random_below(&seed, 4))
			CHECK_EQ(try_write("/proc/sys/vm/drop_caches", "2"), 0);
		usleep(random_below(&seed, 10000));
	}
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);

	AWAIT(!info().used);
	CHECK_EQ(try_resize(8 * PAGE), 0);
	verify(alloc_mapped(8 * PAGE), 8 * PAGE, 0);
}

static void *fault_repeatedly(void *buffer)
{
	for (int round = 0; round < 50; round++) {
		pthread_barrier_wait(&barrier);
		verify_sparsely(buffer, 4 * PAGE, 1);
		CHECK_EQ(madvise(buffer, 4 * PAGE, MADV_DONTNEED), 0);
	}
	return NULL;
}

/* In new kernels, MADV_DONTNEED can free the page table that another thread is filling. */
static void faults_on_one_page(void)
{
	char *buffer = alloc_mapped(4 * PAGE);
	pthread_t threads[THREADS];

	fill_sparsely(buffer, 4 * PAGE, 1);
	CHECK_EQ(pthread_barrier_init(&barrier, NULL, THREADS), 0);
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_create(&threads[i], NULL, fault_repeatedly, buffer), 0);
	for (int i = 0; i < THREADS; i++)
		CHECK_EQ(pthread_join(threads[i], NULL), 0);
	unmap(buffer, 4 * PAGE);
	AWAIT(!info().used);
}

static const struct test_case cases[] = {
	CASE(allocate_free_and_resize),
	CASE(faults_on_one_page),
};

TEST_MAIN(cases)
