#include "vm/pool.h"

#include <setjmp.h>

#include "vm/peer/greenboost_peer.h"

static int device_fd = -1;
static sigjmp_buf landing;

int device(void)
{
	if (device_fd < 0)
		device_fd = open(GREENBOOST_DEVICE, O_RDWR);
	if (device_fd < 0)
		FAIL(GREENBOOST_DEVICE ": %s", strerror(errno));
	return device_fd;
}

void close_device(void)
{
	CHECK_EQ(close(device_fd), 0);
	device_fd = -1;
}

struct greenboost_info info(void)
{
	struct greenboost_info result;

	CHECK_EQ(ioctl(device(), GREENBOOST_IOC_INFO, &result), 0);
	return result;
}

int try_alloc(size_t size)
{
	struct greenboost_alloc request = { .size = size };

	return ioctl(device(), GREENBOOST_IOC_ALLOC, &request) ? -1 : request.fd;
}

int alloc(size_t size)
{
	int fd = try_alloc(size);

	if (fd < 0)
		FAIL("allocating %zu bytes: %s", size, strerror(errno));
	return fd;
}

char *map(int fd, size_t size)
{
	char *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	CHECK(address != MAP_FAILED);
	return address;
}

void unmap(void *address, size_t size)
{
	CHECK_EQ(munmap(address, size), 0);
}

char *alloc_mapped(size_t size)
{
	int fd = alloc(size);
	char *address = map(fd, size);

	close(fd);
	return address;
}

size_t read_number(const char *path)
{
	char text[32] = "";
	int fd = open(path, O_RDONLY);

	if (fd < 0 || read(fd, text, sizeof(text) - 1) <= 0)
		FAIL("%s: %s", path, strerror(errno));
	close(fd);
	return strtoull(text, NULL, 10);
}

int try_write(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY), error;

	if (fd < 0)
		return -1;
	error = write(fd, text, strlen(text)) < 0 ? errno : 0;
	close(fd);
	errno = error;
	return error ? -1 : 0;
}

int try_resize(size_t size)
{
	char text[32];

	snprintf(text, sizeof(text), "%zu", size);
	return try_write(SYSFS "size", text);
}

static uint64_t pattern(unsigned int seed, size_t offset)
{
	return seed ? (uint64_t)seed << 40 | offset : 0;
}

static void fill_every(size_t stride, char *address, size_t size, unsigned int seed)
{
	for (size_t offset = 0; offset < size; offset += stride)
		*(uint64_t *)(address + offset) = pattern(seed, offset);
}

static void verify_every(size_t stride, const char *address, size_t size, unsigned int seed)
{
	for (size_t offset = 0; offset < size; offset += stride) {
		uint64_t word = *(const uint64_t *)(address + offset);

		if (word != pattern(seed, offset))
			FAIL("%#lx at offset %#zx, expected %#lx", word, offset,
			     pattern(seed, offset));
	}
}

void fill(void *address, size_t size, unsigned int seed)
{
	fill_every(sizeof(uint64_t), address, size, seed);
}

void verify(const void *address, size_t size, unsigned int seed)
{
	verify_every(sizeof(uint64_t), address, size, seed);
}

void fill_sparsely(void *address, size_t size, unsigned int seed)
{
	fill_every(SMALL_PAGE, address, size, seed);
}

void verify_sparsely(const void *address, size_t size, unsigned int seed)
{
	verify_every(SMALL_PAGE, address, size, seed);
}

pid_t spawn(void)
{
	pid_t child = fork();

	CHECK_GE(child, 0);
	return child;
}

void reap(pid_t child, int signal)
{
	int status;

	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(WIFSIGNALED(status) ? WTERMSIG(status) : -WEXITSTATUS(status), signal);
}

static void land(int signal)
{
	siglongjmp(landing, signal);
}

/* Not in a child, which would lack a mapping that is marked MADV_DONTFORK. */
int signal_from_reading(const char *address)
{
	int raised;

	signal(SIGBUS, land);
	signal(SIGSEGV, land);
	raised = sigsetjmp(landing, true);
	if (!raised)
		(void)*(const volatile char *)address;
	signal(SIGBUS, SIG_DFL);
	signal(SIGSEGV, SIG_DFL);
	return raised;
}

int open_peer(void)
{
	int peer = open(PEER_DEVICE, O_RDWR);

	CHECK_GE(peer, 0);
	return peer;
}

int import(int fd, unsigned int max_segment)
{
	struct peer_import request = { .fd = fd, .max_segment = max_segment };
	int peer = open_peer();

	if (ioctl(peer, PEER_IMPORT, &request))
		FAIL("importing: %s", strerror(errno));
	return peer;
}

int pin(void *address, size_t size)
{
	struct peer_pin request = { .address = (uintptr_t)address, .size = size };
	int peer = open_peer();

	if (ioctl(peer, PEER_PIN, &request))
		FAIL("pinning: %s", strerror(errno));
	return peer;
}

void peer_fill(int peer, size_t size, unsigned int seed)
{
	char *copy = malloc(size);

	CHECK(copy);
	fill(copy, size, seed);
	for (size_t done = 0; done < size;) {
		ssize_t count = pwrite(peer, copy + done, size - done, (off_t)done);

		CHECK_GE(count, 1);
		done += count;
	}
	free(copy);
}

void peer_verify(int peer, size_t size, unsigned int seed)
{
	char *copy = malloc(size);

	CHECK(copy);
	for (size_t done = 0; done < size;) {
		ssize_t count = pread(peer, copy + done, size - done, (off_t)done);

		CHECK_GE(count, 1);
		done += count;
	}
	verify(copy, size, seed);
	free(copy);
}
