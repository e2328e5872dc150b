/* Everything that keeps a buffer or its pages alive: processes, importers and pins. */
#include <linux/dma-buf.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "vm/pool.h"

#define SIZE (3 * PAGE)

static long unload(void)
{
	return syscall(SYS_delete_module, "greenboost", O_NONBLOCK);
}

static void check_gone(void)
{
	CHECK_EQ(info().buffers, 0);
	AWAIT(!info().used);
}

static void forked(void)
{
	char *buffer = alloc_mapped(SIZE);
	pid_t child;

	fill(buffer, PAGE, 1);
	child = spawn();
	if (!child) {
		verify(buffer, PAGE, 1);
		fill(buffer, SIZE, 2);
		raise(SIGSTOP);
		verify(buffer, SIZE, 2);
		_exit(0);
	}
	CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
	verify(buffer, SIZE, 2);
	unmap(buffer, SIZE);
	CHECK_EQ(info().used, SIZE);
	kill(child, SIGCONT);
	reap(child, 0);
	check_gone();
}

/* Sends @fd, or receives one if it is -1. */
static int transfer(int socket, int fd)
{
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(fd))] = {};
	char byte = 0;
	struct msghdr message = {
		.msg_iov = &(struct iovec){ &byte, 1 },
		.msg_iovlen = 1,
		.msg_control = control,
		.msg_controllen = sizeof(control),
	};
	struct cmsghdr *header = (struct cmsghdr *)control;

	header->cmsg_len = CMSG_LEN(sizeof(fd));
	header->cmsg_level = SOL_SOCKET;
	header->cmsg_type = SCM_RIGHTS;
	memcpy(CMSG_DATA(header), &fd, sizeof(fd));
	CHECK_EQ(fd < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0), 1);
	memcpy(&fd, CMSG_DATA(header), sizeof(fd));
	return fd;
}

/* For a while, the only reference is the one inside the socket. */
static void passed_over_a_socket(void)
{
	int ends[2], fd;
	char *buffer;
	pid_t child;

	CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	child = spawn();
	if (!child) {
		fd = alloc(SIZE);
		fill(map(fd, SIZE), SIZE, 1);
		transfer(ends[0], fd);
		_exit(0);
	}
	reap(child, 0);
	CHECK_EQ(info().used, SIZE);

	fd = transfer(ends[1], -1);
	buffer = map(fd, SIZE);
	verify(buffer, SIZE, 1);
	unmap(buffer, SIZE);
	close(fd);
	check_gone();
}

static void killed_while_mapped_and_pinned(void)
{
	size_t size = info().size;
	pid_t child = spawn();

	if (!child) {
		char *buffer = map(alloc(size), size);

		pin(buffer, size / 2);
		for (;;)
			fill(buffer, size, 1);
	}
	AWAIT(info().buffers);
	usleep(200000);
	kill(child, SIGKILL);
	reap(child, SIGKILL);
	check_gone();
	verify(alloc_mapped(size), size, 0);
}

static void unloading_waits_for_each_holder(void)
{
	char *buffer;
	int fd, peer;

	device();
	FAILS(unload(), EAGAIN);

	fd = alloc(SIZE);
	close_device();
	FAILS(unload(), EAGAIN);

	buffer = map(fd, SIZE);
	close(fd);
	FAILS(unload(), EAGAIN);
	fill(buffer, SIZE, 1);
	unmap(buffer, SIZE);

	fd = alloc(SIZE);
	peer = import(fd, UINT32_MAX);
	close(fd);
	close_device();
	FAILS(unload(), EAGAIN);

	close(peer);
	CHECK_EQ(unload(), 0);
}

static void sync_for_cpu(int fd, uint64_t edge)
{
	struct dma_buf_sync sync = { .flags = edge | DMA_BUF_SYNC_RW };

	CHECK_EQ(ioctl(fd, DMA_BUF_IOCTL_SYNC, &sync), 0);
}

/* The argument is the longest segment that the device takes. */
static void imported(void)
{
	int fd = alloc(SIZE), peer;
	char *buffer = map(fd, SIZE);

	fill(buffer, SIZE, 1);
	peer = import(fd, case_number(0));
	unmap(buffer, SIZE);
	close(fd);
	CHECK_EQ(info().used, SIZE);
	peer_verify(peer, SIZE, 1);
	close(peer);
	check_gone();
}

/* The guest bounces all DMA, so each side sees the other's writes only because of the sync. */
static void cpu_access_is_synced(void)
{
	int fd = alloc(SIZE), first = import(fd, UINT32_MAX), second = import(fd, 64 * KiB);
	char *buffer = map(fd, SIZE);

	sync_for_cpu(fd, DMA_BUF_SYNC_START);
	fill(buffer, SIZE, 1);
	peer_verify(first, SIZE, 0);
	sync_for_cpu(fd, DMA_BUF_SYNC_END);
	peer_verify(first, SIZE, 1);
	peer_verify(second, SIZE, 1);
	close(second);

	peer_fill(first, SIZE, 2);
	verify(buffer, SIZE, 1);
	sync_for_cpu(fd, DMA_BUF_SYNC_START);
	verify(buffer, SIZE, 2);
	sync_for_cpu(fd, DMA_BUF_SYNC_END);
}

static void pinned(void)
{
	char *buffer = alloc_mapped(SIZE);
	int peer = pin(buffer, SIZE);

	peer_fill(peer, SIZE, 1);
	verify(buffer, SIZE, 1);
	fill(buffer, SIZE, 2);
	peer_verify(peer, SIZE, 2);
	close(peer);
	unmap(buffer, SIZE);
	check_gone();
}

/* Two small pages are pinned, across a seam, which holds back the two pages that they are in. */
static void pinned_past_the_last_close(void)
{
	size_t size = info().size, rest = size - 2 * PAGE, held = 2 * SMALL_PAGE;
	char *buffer = alloc_mapped(size), *seam = buffer + 2 * PAGE - SMALL_PAGE;
	int peer = pin(seam, held);

	fill(seam, held, 1);
	unmap(buffer, size);
	CHECK_EQ(info().buffers, 0);
	FAILS(try_alloc(rest + PAGE), ENOSPC);
	FAILS(try_resize(PAGE), EBUSY);
	CHECK_EQ(info().used, 2 * PAGE);
	CHECK_EQ(read_number(SYSFS "pinned"), 2 * PAGE);

	/* The next owner has all the rest, and neither sees the other. */
	buffer = alloc_mapped(rest);
	peer_verify(peer, held, 1);
	peer_fill(peer, held, 2);
	verify(buffer, rest, 0);
	fill(buffer, rest, 3);
	peer_verify(peer, held, 2);

	close(peer);
	AWAIT(!read_number(SYSFS "pinned"));
	verify(alloc_mapped(2 * PAGE), 2 * PAGE, 0);
}

static void unpinned_pages_can_be_had_at_once(void)
{
	size_t size = info().size;

	for (int round = 0; round < 3; round++) {
		char *buffer = alloc_mapped(size);
		int peer = pin(buffer, size);

		unmap(buffer, size);
		close(peer);
	}
	CHECK_EQ(try_resize(0), 0);
}

/* A plain reference, which any user can take. */
static void spliced_past_the_last_close(void)
{
	size_t size = info().size;
	char *buffer = alloc_mapped(size), copy[SMALL_PAGE];
	int ends[2];

	CHECK_EQ(pipe(ends), 0);
	fill(buffer, SMALL_PAGE, 1);
	CHECK_EQ(vmsplice(ends[1], &(struct iovec){ buffer, SMALL_PAGE }, 1, 0), SMALL_PAGE);
	unmap(buffer, size);
	FAILS(try_alloc(size), ENOSPC);
	fill(alloc_mapped(size - PAGE), size - PAGE, 2);

	CHECK_EQ(read(ends[0], copy, SMALL_PAGE), SMALL_PAGE);
	verify(copy, SMALL_PAGE, 1);
	verify(alloc_mapped(PAGE), PAGE, 0);
}

/* The guest poisons a page that is freed, so the pattern shows that these were not. */
static void pinned_past_unloading(void)
{
	char *buffer = alloc_mapped(SIZE);
	int peer = pin(buffer, SIZE);

	fill(buffer, SIZE, 1);
	unmap(buffer, SIZE);
	close_device();
	CHECK_EQ(unload(), 0);
	peer_verify(peer, SIZE, 1);
	close(peer);
}

static const struct test_case cases[] = {
	CASE(forked),
	CASE(passed_over_a_socket),
	CASE(killed_while_mapped_and_pinned),
	CASE(unloading_waits_for_each_holder),
	CASE(imported),
	CASE(cpu_access_is_synced),
	CASE(pinned),
	CASE(pinned_past_the_last_close),
	CASE(unpinned_pages_can_be_had_at_once),
	CASE(spliced_past_the_last_close),
	CASE(pinned_past_unloading),
};

TEST_MAIN(cases)
