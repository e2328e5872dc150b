/* Physical memory, cut from one sparse memfd or from SIM_VRAM_FILE, and raw address space. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "sim/memory.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define GUARD (64 * KiB)
#define MAX_SPARES 128
#define MAX_SPARE_SIZE (4 * SIM_GRANULE)

static int memfd = -1;
static off_t next_offset;

/* Freed pages, kept for reuse: getting new ones from the kernel would be most of a test's time. */
static struct sim_pages spares[MAX_SPARES];
static size_t spare_count;

struct sim_usage *sim_usage_of(int device)
{
	static struct sim_usage usage[1 + SIM_MAX_GPUS];

	if (device != SIM_HOST && !sim_device_exists(device))
		sim_die("there is no GPU %d", device);
	return &usage[device - SIM_HOST];
}

static void prefill_file(off_t offset, size_t size)
{
	void *bytes;

	if (memfd < 0)
		memfd = open(sim_settings()->vram_file, O_RDWR | O_CLOEXEC);
	bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, offset);
	if (bytes == MAP_FAILED)
		sim_die("cannot map more of SIM_VRAM_FILE: %s", strerror(errno));
	memset(bytes, 0xff, size);
	munmap(bytes, size);
}

static void prefill(off_t offset, size_t size)
{
	static unsigned char ones[256 * KiB];

	if (sim_settings()->vram_file) {
		prefill_file(offset, size);
		return;
	}
	if (memfd < 0) {
		memfd = memfd_create("simulated-gpu", MFD_CLOEXEC);
		memset(ones, 0xff, sizeof(ones));
	}
	for (size_t done = 0; done < size;) {
		ssize_t written = pwrite(memfd, ones, min_size(size - done, sizeof(ones)),
					 offset + (off_t)done);

		if (written <= 0)
			sim_die("cannot get memory: %s", strerror(errno));
		done += written;
	}
}

static size_t capacity_of(int device)
{
	if (device == SIM_HOST)
		return (size_t)sysconf(_SC_PHYS_PAGES) * getpagesize();
	return sim_settings()->vram;
}

static off_t find_room(size_t size)
{
	off_t offset = next_offset;

	for (size_t i = spare_count; i--;) {
		if (spares[i].size == size) {
			offset = spares[i].offset;
			spares[i] = spares[--spare_count];
			return offset;
		}
	}
	next_offset += (off_t)round_up(size, getpagesize());
	return offset;
}

bool sim_usage_add(int device, size_t size)
{
	struct sim_usage *usage = sim_usage_of(device);

	if (size > capacity_of(device) - usage->now)
		return false;
	/* Claims first and looks second, so that two processes never get the same memory. */
	sim_shared_hold(device, usage->now + size);
	if (sim_shared_others(device) > capacity_of(device) - usage->now - size)
		return false;
	usage->now += size;
	usage->peak = max_size(usage->peak, usage->now);
	return true;
}

struct sim_pages sim_pages_take(size_t size)
{
	struct sim_pages pages = { .size = size, .offset = find_room(size) };

	prefill(pages.offset, round_up(size, getpagesize()));
	return pages;
}

bool sim_pages_get(struct sim_pages *pages, int device, size_t size)
{
	if (!sim_usage_add(device, size))
		return false;
	*pages = sim_pages_take(size);
	pages->device = device;
	return true;
}

void sim_pages_put(const struct sim_pages *pages)
{
	if (pages->foreign) {
		close(pages->foreign);
		return;
	}
	sim_usage_of(pages->device)->now -= pages->size;
	sim_pages_drop(pages);
}

void sim_pages_drop(const struct sim_pages *pages)
{
	bool small = pages->size <= MAX_SPARE_SIZE && pages->size % SIM_GRANULE == 0;

	if (spare_count < MAX_SPARES && (small || sim_settings()->vram_file))
		spares[spare_count++] = *pages;
	else if (fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, pages->offset,
			   (off_t)round_up(pages->size, getpagesize())))
		sim_die("cannot give memory back: %s", strerror(errno));
}

struct exported {
	struct sim_pages pages;
	char path[64];
};

int sim_pages_export(const struct sim_pages *pages)
{
	struct exported exported = { .pages = *pages };
	int fd = memfd_create("simulated-export", MFD_CLOEXEC);

	snprintf(exported.path, sizeof(exported.path), "/proc/%d/fd/%d", getpid(), memfd);
	if (fd >= 0 && write(fd, &exported, sizeof(exported)) != sizeof(exported))
		sim_die("cannot export memory: %s", strerror(errno));
	return fd;
}

bool sim_pages_import(struct sim_pages *pages, int fd)
{
	struct exported exported;

	if (pread(fd, &exported, sizeof(exported), 0) != sizeof(exported))
		return false;
	*pages = exported.pages;
	pages->foreign = open(exported.path, O_RDWR | O_CLOEXEC);
	return pages->foreign > 0;
}

static void map_at(CUdeviceptr addr, size_t size, int prot, int flags, int fd, off_t offset)
{
	if (mmap((void *)addr, size, prot, flags | MAP_FIXED, fd, offset) == MAP_FAILED)
		sim_die("cannot map memory: %s", strerror(errno));
}

void sim_pages_map(const struct sim_pages *pages, CUdeviceptr addr, int prot)
{
	/* One call is cheaper than a fault for each page, but works only on accessible ones. */
	map_at(addr, pages->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE,
	       pages->foreign ? pages->foreign : memfd, pages->offset);
	if (mprotect((void *)addr, pages->size, prot))
		sim_die("cannot protect memory: %s", strerror(errno));
}

void sim_space_clear(CUdeviceptr addr, size_t size)
{
	map_at(addr, size, PROT_NONE, ANONYMOUS, -1, 0);
}

CUdeviceptr sim_space_get(size_t size, size_t align)
{
	size_t kept = round_up(size, GUARD) + 2 * GUARD, skipped;
	char *raw;

	align = max_size(align, GUARD);
	if (size > SIZE_MAX / 4 || align > SIZE_MAX / 4)
		return 0;
	raw = mmap(NULL, kept + align, PROT_NONE, ANONYMOUS, -1, 0);
	if (raw == MAP_FAILED)
		return 0;
	skipped = round_up((size_t)raw + GUARD, align) - GUARD - (size_t)raw;
	if (skipped)
		munmap(raw, skipped);
	munmap(raw + skipped + kept, align - skipped);
	return (CUdeviceptr)raw + skipped + GUARD;
}

void sim_space_put(CUdeviceptr addr, size_t size)
{
	munmap((void *)(addr - GUARD), round_up(size, GUARD) + 2 * GUARD);
}
