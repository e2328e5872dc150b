/* A program whose pages go to swap, and that checks every word of them. */
#include "pool.h"

static void tell(const char *file)
{
	CHECK(!close(open(file, O_WRONLY | O_CREAT, 0644)));
}

static void fill_all(char *memory, size_t size, unsigned int seed)
{
	for (unsigned int mib = 0; mib < size / MiB; mib++)
		fill(memory + mib * MiB, MiB, seed << 16 | mib);
}

/* From the end, which is still in RAM: the other way, every page would go through swap. */
static void verify_all(const char *memory, size_t size, unsigned int seed)
{
	for (unsigned int mib = size / MiB; mib--;)
		verify(memory + mib * MiB, MiB, seed << 16 | mib);
}

/*
 * Takes that many MiB, pushes them out, and makes /tmp/ready. Then, until there is a /tmp/stop,
 * it waits, or if the second argument is 1 keeps reading, changing and pushing out its pages.
 */
static void holds(void)
{
	size_t size = case_number(0) * MiB;
	unsigned int seed = 1;
	char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(memory != MAP_FAILED);
	fill_all(memory, size, seed);
	if (case_number(1))
		CHECK(!madvise(memory, size, MADV_PAGEOUT));
	tell("/tmp/ready");
	while (access("/tmp/stop", F_OK)) {
		usleep(50000);
		if (!case_number(1))
			continue;
		verify_all(memory, size, seed);
		fill_all(memory, size, ++seed);
		CHECK(!madvise(memory, size, MADV_PAGEOUT));
	}
	verify_all(memory, size, seed);
}

static const struct test_case cases[] = { CASE(holds) };

TEST_MAIN(cases)
