/* The ioctls, their errors and the counters. */
#include <sched.h>
#include <sys/resource.h>

#include "common/random.h"
#include "vm/pool.h"

#define USER 1000
#define OTHER_USER 1001

static void check_counters(size_t used, size_t buffers)
{
	struct greenboost_info now = info();

	CHECK_EQ(now.used, used);
	CHECK_EQ(now.buffers, buffers);
	CHECK_EQ(read_number(SYSFS "size"), now.size);
	CHECK_EQ(read_number(SYSFS "used"), now.used);
	CHECK_EQ(read_number(SYSFS "peak"), now.peak);
	CHECK_EQ(read_number(SYSFS "buffers"), now.buffers);
}

static int lowest_free_fd(void)
{
	int fd = dup(device());

	CHECK_GE(fd, 0);
	close(fd);
	return fd;
}

/* The argument is the features to expect. */
static void version(void)
{
	struct greenboost_version answer;

	memset(&answer, 0xff, sizeof(answer));
	CHECK_EQ(ioctl(device(), GREENBOOST_IOC_VERSION, &answer), 0);
	CHECK_EQ(answer.abi, GREENBOOST_ABI);
	CHECK_EQ(answer.reserved, 0);
	CHECK_EQ(answer.features, case_number(0));
}

static void counters(void)
{
	struct greenboost_info now;
	int first = alloc(3 * PAGE), second = alloc(PAGE);

	CHECK_EQ(fcntl(first, F_GETFD), FD_CLOEXEC);
	CHECK_EQ(lseek(first, 0, SEEK_END), 3 * PAGE);
	check_counters(4 * PAGE, 2);
	close(first);
	check_counters(PAGE, 1);

	memset(&now, 0xff, sizeof(now));
	CHECK_EQ(ioctl(device(), GREENBOOST_IOC_INFO, &now), 0);
	CHECK_EQ(now.peak, 4 * PAGE);
	CHECK_EQ(now.available, now.size - PAGE);
	CHECK_EQ(now.regainable, 0);
	verify(now.reserved, sizeof(now.reserved), 0);
	close(second);
	check_counters(0, 0);
}

static void refused(struct greenboost_alloc request, int error)
{
	struct greenboost_alloc before = request;
	int next_fd = lowest_free_fd();

	FAILS(ioctl(device(), GREENBOOST_IOC_ALLOC, &request), error);
	CHECK(!memcmp(&request, &before, sizeof(before)));
	CHECK_EQ(lowest_free_fd(), next_fd);
}

static void einval(void)
{
	refused((struct greenboost_alloc){ .size = 0 }, EINVAL);
	refused((struct greenboost_alloc){ .size = SMALL_PAGE }, EINVAL);
	refused((struct greenboost_alloc){ .size = PAGE + 1 }, EINVAL);
	refused((struct greenboost_alloc){ .size = UINT64_MAX }, EINVAL);
	for (int bit = 0; bit < 32; bit++)
		refused((struct greenboost_alloc){ .size = PAGE, .flags = 1U << bit }, EINVAL);
	refused((struct greenboost_alloc){ .size = PAGE, .reserved = { 1ULL << 63, 0 } }, EINVAL);
	refused((struct greenboost_alloc){ .size = PAGE, .reserved = { 0, 1 } }, EINVAL);
}

static void enospc(void)
{
	size_t size = info().size;

	refused((struct greenboost_alloc){ .size = size + PAGE }, ENOSPC);
	refused((struct greenboost_alloc){ .size = -PAGE }, ENOSPC);
	/* One page, to anything that counts pages in 32 bits. */
	refused((struct greenboost_alloc){ .size = (PAGE << 32) + PAGE }, ENOSPC);
	CHECK_EQ(info().peak, 0);
	alloc(size);
	refused((struct greenboost_alloc){ .size = PAGE }, ENOSPC);
	check_counters(size, 1);
}

static void enotty(void)
{
	struct greenboost_info room;

	FAILS(ioctl(device(), 0, &room), ENOTTY);
	FAILS(ioctl(device(), GREENBOOST_IOC_INFO + 1, &room), ENOTTY);
	FAILS(ioctl(device(), _IOR(GREENBOOST_IOC_MAGIC + 1, 0x62, room), &room), ENOTTY);
	FAILS(ioctl(device(), _IOW(GREENBOOST_IOC_MAGIC, 0x62, room), &room), ENOTTY);
	FAILS(ioctl(device(), _IOR(GREENBOOST_IOC_MAGIC, 0x62, __u64), &room), ENOTTY);
}

static void efault(void)
{
	char *memory = mmap(NULL, 2 * SMALL_PAGE, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int next_fd = lowest_free_fd();

	CHECK(memory != MAP_FAILED);
	unmap(memory + SMALL_PAGE, SMALL_PAGE);
	for (int i = 0; i < 2; i++) {
		char *bad = i ? memory + SMALL_PAGE - 8 : NULL;

		FAILS(ioctl(device(), GREENBOOST_IOC_VERSION, bad), EFAULT);
		FAILS(ioctl(device(), GREENBOOST_IOC_ALLOC, bad), EFAULT);
		FAILS(ioctl(device(), GREENBOOST_IOC_INFO, bad), EFAULT);
	}

	/* The buffer is made before the answer turns out not to be writable. */
	((struct greenboost_alloc *)memory)->size = PAGE;
	CHECK_EQ(mprotect(memory, SMALL_PAGE, PROT_READ), 0);
	FAILS(ioctl(device(), GREENBOOST_IOC_ALLOC, memory), EFAULT);
	CHECK_EQ(info().peak, PAGE);
	CHECK_EQ(lowest_free_fd(), next_fd);
	check_counters(0, 0);
}

static void emfile(void)
{
	rlim_t most = lowest_free_fd();

	CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ most, most }), 0);
	FAILS(try_alloc(PAGE), EMFILE);
	CHECK_EQ(info().used, 0);
}

/* Here it is the export that fails. The limit does not bind root. */
static void enfile(void)
{
	static const char path[] = "/proc/sys/fs/file-max";
	char before[32];
	int error;

	snprintf(before, sizeof(before), "%zu", read_number(path));
	device();
	CHECK_EQ(try_write(path, "0"), 0);
	CHECK_EQ(seteuid(USER), 0);
	error = try_alloc(PAGE) < 0 ? errno : 0;
	CHECK_EQ(seteuid(0), 0);
	CHECK_EQ(try_write(path, before), 0);
	CHECK_EQ(error, ENFILE);
	check_counters(0, 0);
}

/* Fails the first allocation that the kernel makes for the call, then the second, and so on. */
static void enomem(void)
{
	int knob = open("/proc/thread-self/fail-nth", O_RDWR), next_fd = lowest_free_fd();
	int failures = 0;
	char left = '0';

	CHECK_GE(knob, 0);
	for (int step = 1; left == '0'; step++) {
		int fd, error;

		CHECK_GE(dprintf(knob, "%d", step), 1);
		fd = try_alloc(2 * PAGE);
		error = errno;
		CHECK_EQ(pread(knob, &left, 1, 0), 1);
		CHECK_GE(dprintf(knob, "0"), 1);
		if (fd < 0) {
			CHECK_EQ(error, ENOMEM);
			failures++;
		} else {
			close(fd);
		}
		CHECK_EQ(lowest_free_fd(), next_fd);
		check_counters(0, 0);
	}
	/* The buffer, the lease and the dma-buf, at least. */
	CHECK_GE(failures, 3);
}

static void act_as(uid_t uid)
{
	CHECK_EQ(setresuid(0, 0, 0), 0);
	CHECK_EQ(setresuid(uid, uid, 0), 0);
}

static void set_limit(const char *text)
{
	act_as(0);
	CHECK_EQ(try_write(PARAMETERS "user_limit", text), 0);
}

static void edquot(void)
{
	int first;

	device();
	set_limit("9M");
	act_as(USER);
	first = alloc(3 * PAGE);
	CHECK_EQ(info().available, PAGE);
	FAILS(try_alloc(2 * PAGE), EDQUOT);
	FAILS(try_alloc(-PAGE), EDQUOT);
	alloc(PAGE);

	/* Whoever closes a buffer, it is its maker who gets the room back. */
	act_as(OTHER_USER);
	alloc(4 * PAGE);
	close(first);
	FAILS(try_alloc(PAGE), EDQUOT);
	act_as(USER);
	CHECK_EQ(info().available, 3 * PAGE);

	set_limit("2M");
	act_as(OTHER_USER);
	CHECK_EQ(info().available, 0);
	set_limit("0");
	act_as(OTHER_USER);
	alloc(info().size - 5 * PAGE);
}

static void pinned_pages_count_against_the_limit(void)
{
	char *buffer;
	int peer;

	set_limit("8M");
	buffer = alloc_mapped(4 * PAGE);
	peer = pin(buffer, 3 * PAGE);
	unmap(buffer, 4 * PAGE);
	CHECK_EQ(info().available, PAGE);
	FAILS(try_alloc(2 * PAGE), EDQUOT);
	close(peer);
	alloc(4 * PAGE);
}

static void subordinate_ids_share_the_limit(void)
{
	char path[64];
	pid_t child;

	device();
	set_limit("8M");
	act_as(USER);
	alloc(3 * PAGE);
	child = spawn();
	if (!child) {
		CHECK_EQ(unshare(CLONE_NEWUSER), 0);
		raise(SIGSTOP);
		CHECK_EQ(setresuid(1, 1, 1), 0);
		FAILS(try_alloc(2 * PAGE), EDQUOT);
		alloc(PAGE);
		_exit(0);
	}
	CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
	act_as(0);
	snprintf(path, sizeof(path), "/proc/%d/uid_map", child);
	CHECK_EQ(try_write(path, "1 100000 1"), 0);
	kill(child, SIGCONT);
	reap(child, 0);
}

static uint64_t odd_value(uint64_t *seed)
{
	return random_below(seed, 2) ? random_next(seed) : 1ULL << random_below(seed, 64);
}

/* A good request, of which a part may have been spoilt. */
static struct greenboost_alloc fuzzed_request(uint64_t *seed)
{
	struct greenboost_alloc request = { .size = PAGE * random_below(seed, 5) };

	request.fd = (int)random_next(seed);
	if (!random_below(seed, 4))
		request.size = odd_value(seed);
	if (!random_below(seed, 8))
		request.flags = odd_value(seed);
	if (!random_below(seed, 8))
		request.reserved[random_below(seed, 2)] = odd_value(seed);
	return request;
}

static int predict(unsigned int command, const struct greenboost_alloc *request, size_t room)
{
	if (command != GREENBOOST_IOC_VERSION && command != GREENBOOST_IOC_ALLOC &&
	    command != GREENBOOST_IOC_INFO)
		return ENOTTY;
	if (!request)
		return EFAULT;
	if (command != GREENBOOST_IOC_ALLOC)
		return 0;
	if (!request->size || request->size % PAGE || request->flags || request->reserved[0] ||
	    request->reserved[1])
		return EINVAL;
	return request->size > room ? ENOSPC : 0;
}

/* Every answer is predicted exactly. The arguments are the seed and the number of calls. */
static void fuzz(void)
{
	static const unsigned int commands[] = { GREENBOOST_IOC_VERSION, GREENBOOST_IOC_INFO,
						 GREENBOOST_IOC_ALLOC, GREENBOOST_IOC_ALLOC };
	struct {
		int fd;
		size_t size;
	} held[24] = {};
	size_t size = info().size, used = 0, seen[ENOSPC + 1] = {};
	uint64_t seed = case_number(0);

	for (size_t left = case_number(1); left; left--) {
		union {
			struct greenboost_alloc request;
			struct greenboost_info room;
		} argument = { fuzzed_request(&seed) };
		unsigned int command = commands[random_below(&seed, ARRAY_SIZE(commands))];
		void *pointer = random_below(&seed, 16) ? &argument : NULL;
		size_t slot = random_below(&seed, ARRAY_SIZE(held));
		int error;

		if (!random_below(&seed, 4))
			command ^= 1U << random_below(&seed, 32);
		error = predict(command, pointer, size - used);
		FAILS(ioctl(device(), command, pointer), error);
		seen[error]++;

		if (command == GREENBOOST_IOC_ALLOC && (!error || error == ENOSPC)) {
			if (held[slot].size)
				CHECK_EQ(close(held[slot].fd), 0);
			used -= held[slot].size;
			held[slot].fd = argument.request.fd;
			held[slot].size = error ? 0 : argument.request.size;
			used += held[slot].size;
		}
		CHECK_EQ(info().used, used);
	}
	CHECK(seen[0] && seen[ENOTTY] && seen[EFAULT] && seen[EINVAL] && seen[ENOSPC]);
}

static const struct test_case cases[] = {
	CASE(version),
	CASE(counters),
	CASE(einval),
	CASE(enospc),
	CASE(enotty),
	CASE(efault),
	CASE(emfile),
	CASE(enfile),
	CASE(enomem),
	CASE(edquot),
	CASE(pinned_pages_count_against_the_limit),
	CASE(subordinate_ids_share_the_limit),
	CASE(fuzz),
};

TEST_MAIN(cases)
