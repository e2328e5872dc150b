/* The pool and the rest of the system's memory. The guest panics if the OOM killer wakes. */
#include <sched.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "vm/peer/greenboost_peer.h"
#include "vm/pool.h"

/* Long to grow or zero, and well within what every kernel can spare in the guest. */
#define LARGE (300 * MiB)

static size_t free_memory(void)
{
	struct sysinfo system;

	CHECK_EQ(sysinfo(&system), 0);
	return system.freeram * system.mem_unit;
}

static void drop_caches(void)
{
	CHECK_EQ(try_write("/proc/sys/vm/drop_caches", "3"), 0);
}

static char *anonymous(size_t size)
{
	char *address =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(address != MAP_FAILED);
	fill_sparsely(address, size, 1);
	return address;
}

static long load(const char *path, const char *parameters)
{
	int fd = open(path, O_RDONLY);
	long result = syscall(SYS_finit_module, fd, parameters, 0);

	close(fd);
	return result;
}

static void resized(void)
{
	char *buffer = alloc_mapped(4 * PAGE);

	fill(buffer, 4 * PAGE, 1);
	CHECK_EQ(try_resize(50 * PAGE), 0);
	CHECK_EQ(info().available, 46 * PAGE);
	close(alloc(46 * PAGE));

	FAILS(try_resize(3 * PAGE), EBUSY);
	CHECK_EQ(info().size, 50 * PAGE);
	CHECK_EQ(try_resize(4 * PAGE), 0);
	FAILS(try_alloc(PAGE), ENOSPC);
	verify(buffer, 4 * PAGE, 1);

	unmap(buffer, 4 * PAGE);
	CHECK_EQ(try_resize(0), 0);
	CHECK_EQ(info().size, 0);
}

static size_t grow_to_the_most(void)
{
	size_t size = info().size;

	while (!try_resize(size + 8 * PAGE))
		size += 8 * PAGE;
	CHECK_EQ(errno, ENOMEM);
	CHECK_GE(size, LARGE / 2);
	return size;
}

/* The system must still have room to work. */
static void grown_until_refused(void)
{
	grow_to_the_most();
	anonymous(64 * MiB);
}

/* The argument is the module's file. It prints the pool's size after each of two attempts. */
static void fragmented(void)
{
	int peer = open_peer();

	drop_caches();
	CHECK_EQ(ioctl(peer, PEER_FRAGMENT, 8), 0);
	CHECK_EQ(load(case_arg(0), "pool_size=200M"), 0);
	printf("%llu\n", info().size);
	FAILS(try_resize(200 * MiB), ENOMEM);
	printf("%llu\n", info().size);
	close(peer);
	CHECK_EQ(try_resize(200 * MiB), 0);
}

/* Prints how much of the pool is on the node that the argument gives. */
static void on_node(void)
{
	size_t size = info().size;
	int peer = pin(alloc_mapped(size), size);

	printf("%zu\n", ioctl(peer, PEER_COUNT_ON_NODE, case_number(0)) * SMALL_PAGE);
}

static void kept_without_the_shrinker(void)
{
	size_t size = info().size;

	drop_caches();
	CHECK_EQ(info().size, size);
}

/* The pool and the program's own memory do not fit in the guest together. */
static void yields_under_pressure(void)
{
	char *buffer = alloc_mapped(4 * PAGE), *own;
	size_t size = grow_to_the_most();

	fill(buffer, 4 * PAGE, 1);
	own = anonymous(size);
	CHECK_LE(info().size, size - 64 * MiB);
	verify(buffer, 4 * PAGE, 1);
	FAILS(try_alloc(size - 4 * PAGE), ENOSPC);
	verify_sparsely(own, size, 1);
}

static void wins_back_what_it_gave_up(void)
{
	size_t size = info().size;

	alloc(PAGE);
	AWAIT(read_number(SYSFS "zeroed") == size - PAGE);
	drop_caches();
	CHECK_LE(info().size, size / 2);
	CHECK_EQ(info().available + info().regainable, size - PAGE);
	FAILS(try_alloc(size), ENOSPC);
	CHECK_LE(info().size, size / 2);
	verify(alloc_mapped(size - PAGE), size - PAGE, 0);
	CHECK_EQ(info().size, size);
}

/* A child on the caller's CPU, which gets nowhere while the caller is awake. */
static pid_t spawn_beneath(void)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	CPU_SET(0, &one);
	CHECK_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
	CHECK_EQ(sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK,
				    &(struct sched_param){ .sched_priority = 1 }),
		 0);
	return spawn();
}

static void kill_and_reap(pid_t child)
{
	kill(child, SIGKILL);
	reap(child, SIGKILL);
}

static void killed_while_growing(void)
{
	size_t before = info().size;
	pid_t child = spawn_beneath();

	if (!child)
		_exit(try_resize(LARGE));
	AWAIT(info().size > before);
	kill_and_reap(child);
	CHECK_LE(info().size, LARGE - PAGE);
	alloc(info().size);
}

static void killed_while_shrinking(void)
{
	pid_t child;

	CHECK_EQ(try_resize(LARGE), 0);
	child = spawn_beneath();
	if (!child)
		_exit(try_resize(0));
	AWAIT(info().size < LARGE);
	kill_and_reap(child);
	CHECK_GE(info().size, PAGE);
	alloc(info().size);
}

/* The argument is the module's file. */
static void killed_while_loading(void)
{
	size_t before;
	pid_t child;

	drop_caches();
	before = free_memory();
	child = spawn_beneath();
	if (!child)
		_exit((int)load(case_arg(0), "pool_size=300M"));
	AWAIT(free_memory() < before - 64 * MiB);
	kill_and_reap(child);
	FAILS(access("/sys/module/greenboost", F_OK), ENOENT);
	CHECK_GE(free_memory(), before - 48 * MiB);
}

/* The pages are all dirty, so the call is long. One that ran to its end would have set the fd. */
static void killed_while_allocating(void)
{
	struct greenboost_alloc *request =
		mmap(NULL, SMALL_PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	pid_t child;

	CHECK(request != MAP_FAILED);
	CHECK_EQ(try_resize(LARGE), 0);
	*request = (struct greenboost_alloc){ .size = LARGE, .fd = -1 };
	child = spawn_beneath();
	if (!child) {
		close(alloc(LARGE));
		request->fd = -2;
		_exit(ioctl(device(), GREENBOOST_IOC_ALLOC, request));
	}
	AWAIT(request->fd != -1 && info().used);
	kill_and_reap(child);
	CHECK_EQ(request->fd, -2);
	CHECK_EQ(info().used, 0);
	verify_sparsely(alloc_mapped(LARGE), LARGE, 0);
}

/* The arguments are the module's file and a count. It unloads with zeroing and pins pending. */
static void cycles(void)
{
	for (size_t left = case_number(1); left; left--) {
		char *buffer;
		int peer, fd;

		CHECK_EQ(load(case_arg(0), left % 2 ? "pool_size=8M" : "pool_size=8M shrinker=1"),
			 0);
		fd = alloc(PAGE);
		close(import(fd, UINT32_MAX));
		close(fd);
		buffer = alloc_mapped(2 * PAGE);
		peer = pin(buffer, SMALL_PAGE);
		unmap(buffer, 2 * PAGE);
		close_device();
		CHECK_EQ(syscall(SYS_delete_module, "greenboost", O_NONBLOCK), 0);
		close(peer);
	}
}

static const struct test_case cases[] = {
	CASE(resized),
	CASE(grown_until_refused),
	CASE(fragmented),
	CASE(on_node),
	CASE(kept_without_the_shrinker),
	CASE(yields_under_pressure),
	CASE(wins_back_what_it_gave_up),
	CASE(killed_while_growing),
	CASE(killed_while_shrinking),
	CASE(killed_while_loading),
	CASE(killed_while_allocating),
	CASE(cycles),
};

TEST_MAIN(cases)
