/* A buffer in a process's address space. */
#include <sys/resource.h>

#include "vm/pool.h"

#define SIZE (3 * PAGE)

static char *reserve(size_t size)
{
	char *address = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(address != MAP_FAILED);
	return address;
}

static long faults(void)
{
	struct rusage usage;

	CHECK_EQ(getrusage(RUSAGE_SELF, &usage), 0);
	return usage.ru_minflt;
}

/* The whole pool each time, so the same pages come back, and faster than the worker clears them. */
static void zero_after_reuse(void)
{
	size_t size = info().size;

	for (unsigned int round = 1; round <= 3; round++) {
		char *buffer = alloc_mapped(size);

		verify(buffer, size, 0);
		fill(buffer, size, round);
		unmap(buffer, size);
	}
}

static void zeroed_in_the_background(void)
{
	size_t size = info().size;
	char *buffer;

	AWAIT(read_number(SYSFS "zeroed") == size);
	buffer = alloc_mapped(size);
	CHECK_EQ(read_number(SYSFS "zeroed"), 0);
	fill(buffer, size, 1);
	unmap(buffer, size);
	AWAIT(read_number(SYSFS "zeroed") == size);
	verify(alloc_mapped(size), size, 0);
}

static void refused_mappings(void)
{
	int fd = alloc(SIZE);

	FAILS(mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0), EINVAL);
	FAILS(mmap(NULL, SIZE + SMALL_PAGE, PROT_READ, MAP_SHARED, fd, 0), EINVAL);
	FAILS(mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, SMALL_PAGE), EINVAL);
	FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, device(), 0), ENODEV);
}

/* Both ends are inside a page, and what lies beside them must stay as it is. */
static void window(void)
{
	size_t offset = PAGE - 3 * SMALL_PAGE, size = PAGE + 8 * SMALL_PAGE;
	char *around = reserve(3 * SIZE), *part = around + SIZE, *whole;
	int fd = alloc(SIZE);

	whole = map(fd, SIZE);
	fill(whole, SIZE, 1);
	CHECK(mmap(part, size, PROT_READ, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) == part);
	CHECK(!memcmp(part, whole + offset, size));
	CHECK_EQ(signal_from_reading(part - 1), SIGSEGV);
	CHECK_EQ(signal_from_reading(part + size), SIGSEGV);
}

static void one_fault_maps_a_page(void)
{
	size_t size = info().size;
	char *buffer = alloc_mapped(size);
	long before;

	/* The function's own code is faulted in first. */
	fill_sparsely(buffer, PAGE, 1);
	before = faults();
	fill_sparsely(buffer + PAGE, size - PAGE, 1);
	CHECK_EQ(faults() - before, size / PAGE - 1);
}

static void faults_around_what_is_mapped(void)
{
	static const size_t holes[] = { 0, 63, 64, 200, 511 };
	char *buffer = alloc_mapped(SIZE);

	fill(buffer, SIZE, 1);
	for (size_t i = 0; i < ARRAY_SIZE(holes); i++)
		CHECK_EQ(madvise(buffer + holes[i] * SMALL_PAGE, SMALL_PAGE, MADV_DONTNEED), 0);
	CHECK_EQ(madvise(buffer + PAGE + 9 * SMALL_PAGE, PAGE, MADV_DONTNEED), 0);
	CHECK_EQ(mprotect(buffer + 2 * PAGE + 5 * SMALL_PAGE, SMALL_PAGE, PROT_READ), 0);
	verify(buffer, SIZE, 1);
}

/* The kernel must not take these pages for ones that it may split, lock or swap. */
static void advice_does_no_harm(void)
{
	static const int advice[] = { MADV_COLD,     MADV_PAGEOUT,   MADV_FREE,	   MADV_REMOVE,
				      MADV_HUGEPAGE, MADV_MERGEABLE, MADV_WILLNEED };
	char *buffer = alloc_mapped(SIZE);

	fill(buffer, SIZE, 1);
	CHECK_EQ(mlock(buffer, SIZE), 0);
	CHECK_EQ(munlock(buffer, SIZE), 0);
	for (size_t i = 0; i < ARRAY_SIZE(advice); i++) {
		madvise(buffer, SIZE, advice[i]);
		madvise(buffer + SMALL_PAGE, PAGE, advice[i]);
	}
	CHECK_EQ(try_write("/proc/self/clear_refs", "4"), 0);
	CHECK_EQ(try_write("/proc/sys/vm/compact_memory", "1"), 0);
	verify(buffer, SIZE, 1);
	fill(buffer, SIZE, 2);
	unmap(buffer, SIZE);
	AWAIT(!info().used);
}

/* What the shim does: no fd, no inheritance, and more mappings made from the first. */
static void mapped_again_without_an_fd(void)
{
	char *first = alloc_mapped(SIZE), *second = reserve(SIZE + SMALL_PAGE) + SMALL_PAGE;
	pid_t child;
	int peer;

	CHECK_EQ(madvise(first, SIZE, MADV_DONTFORK), 0);
	fill(first, SIZE, 1);
	CHECK(mremap(first, 0, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, second) == second);
	peer = pin(second, SIZE);
	peer_verify(peer, SIZE, 1);
	close(peer);
	fill(second, SIZE, 2);
	verify(first, SIZE, 2);

	child = spawn();
	if (!child) {
		CHECK_EQ(signal_from_reading(first), SIGSEGV);
		CHECK_EQ(signal_from_reading(second), SIGSEGV);
		_exit(0);
	}
	reap(child, 0);

	unmap(first, SIZE);
	CHECK_EQ(info().buffers, 1);
	verify(second, SIZE, 2);
	unmap(second, SIZE);
	CHECK_EQ(info().buffers, 0);
}

static void grown_past_the_end(void)
{
	char *buffer = alloc_mapped(SIZE), *tail;

	fill(buffer, SIZE, 1);
	buffer = mremap(buffer, SIZE, 4 * SIZE, MREMAP_MAYMOVE);
	CHECK(buffer != MAP_FAILED);
	verify(buffer, SIZE, 1);
	CHECK_EQ(signal_from_reading(buffer + SIZE), SIGBUS);
	CHECK_EQ(signal_from_reading(buffer + 4 * SIZE - 1), SIGBUS);
	FAILS(madvise(buffer, 4 * SIZE, MADV_POPULATE_WRITE), EFAULT);

	tail = mremap(buffer + SIZE - SMALL_PAGE, 0, PAGE, MREMAP_MAYMOVE);
	CHECK(tail != MAP_FAILED);
	CHECK(!memcmp(tail, buffer + SIZE - SMALL_PAGE, SMALL_PAGE));
	CHECK_EQ(signal_from_reading(tail + SMALL_PAGE), SIGBUS);
}

static void check_word(int peer, const char *buffer, size_t offset)
{
	uint64_t word;

	CHECK_EQ(pread(peer, &word, sizeof(word), (off_t)offset), sizeof(word));
	CHECK(!memcmp(&word, buffer + offset, sizeof(word)));
}

static void above_4_gib(void)
{
	size_t size = info().size;
	int fd = alloc(size), peers[2];
	char *buffer = map(fd, size), *end;

	CHECK_GE(size, 4 * GiB + PAGE);
	CHECK_EQ(lseek(fd, 0, SEEK_END), size);
	CHECK_EQ(read_number(SYSFS "used"), size);
	peers[0] = pin(buffer, size);
	peers[1] = import(fd, UINT32_MAX);
	verify_sparsely(buffer, size, 0);
	fill_sparsely(buffer, size, 1);
	verify_sparsely(buffer, size, 1);

	end = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 4 * GiB);
	CHECK(end != MAP_FAILED);
	CHECK(!memcmp(end, buffer + 4 * GiB, PAGE));
	for (size_t offset = 0; offset < size; offset += PAGE + SMALL_PAGE) {
		check_word(peers[0], buffer, offset);
		check_word(peers[1], buffer, offset);
	}
}

/* As many as the shim makes, under a limit on fds that is far lower. */
static void many_buffers(void)
{
	static char *buffers[1000];

	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 16, 16 }), 0);
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++) {
		buffers[i] = alloc_mapped(PAGE);
		fill(buffers[i], SMALL_PAGE, i + 1);
	}
	CHECK_EQ(info().buffers, ARRAY_SIZE(buffers));
	for (size_t i = 0; i < ARRAY_SIZE(buffers); i++)
		verify(buffers[i], SMALL_PAGE, i + 1);
}

static const struct test_case cases[] = {
	CASE(zero_after_reuse),	     CASE(zeroed_in_the_background),
	CASE(refused_mappings),	     CASE(window),
	CASE(one_fault_maps_a_page), CASE(faults_around_what_is_mapped),
	CASE(advice_does_no_harm),   CASE(mapped_again_without_an_fd),
	CASE(grown_past_the_end),    CASE(above_4_gib),
	CASE(many_buffers),
};

TEST_MAIN(cases)
