/* Times a disk as the pager reads it: many reads at once, from all over the file. */
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/file.h"
#include "cost/measure.h"
#include "disk/readers.h"
#include "disk/store.h"

#define READS 256
/* In milliseconds. No read starts later, so a slow disk is not waited for. */
#define LONGEST 500

struct sample {
	int fd;
	size_t size;
	uint64_t end; /* by gb_now() */
	atomic_size_t bytes;
};

/* The advice is for a file system that has no direct I/O. */
static void read_one(void *data, size_t index, void *buffer)
{
	struct sample *sample = data;
	off_t at = (off_t)round_down(sample->size / READS * index, GB_SECTOR);
	ssize_t got;

	if (gb_now() > sample->end)
		return;
	posix_fadvise(sample->fd, at, GB_READ_SIZE, POSIX_FADV_DONTNEED);
	got = pread(sample->fd, buffer, GB_READ_SIZE, at);
	sample->bytes += got > 0 ? (size_t)got : 0;
}

static size_t time_reads(int fd, size_t size)
{
	uint64_t start = gb_now();
	struct sample sample = { fd, size, start + LONGEST, 0 };
	struct gb_readers readers;
	uint64_t taken;

	fcntl(fd, F_SETFL, O_DIRECT);
	if (!gb_readers_start(&readers, read_one, &sample))
		return 0;
	gb_readers_queue(&readers, READS);
	gb_readers_wait(&readers, READS);
	taken = gb_now() - start + 1;
	gb_readers_stop(&readers);
	return sample.bytes * GB_SECOND / taken;
}

size_t gb_measure_disk(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	struct statfs system;
	struct stat file;
	size_t speed = 0;

	if (fd < 0)
		return 0;
	if (!fstat(fd, &file) && !fstatfs(fd, &system) && !gb_fs_is_ram(&system))
		speed = time_reads(fd, (size_t)file.st_size);
	close(fd);
	return speed;
}
