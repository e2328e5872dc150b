#include "devices.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/swap.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../commands.h"
#include "../machine.h"
#include "../system.h"
#include "base/file.h"
#include "server.h"

#define SECTOR 512
#define ATTACHED "Connected /dev/nbd"

/* A part's record. The kernel notes who connected a device, which tells it from a later use. */
enum {
	INDEX,
	CONNECTOR,
	GPU,
	RECORD
};

static struct gb_path record_name(int part)
{
	struct gb_path name;

	snprintf(name.text, sizeof(name.text), "part%d", part);
	return name;
}

static struct gb_path attribute(size_t index, const char *file)
{
	struct gb_path path;

	snprintf(path.text, sizeof(path.text), "/sys/block/nbd%zu/%s", index, file);
	return path;
}

static size_t number_of(size_t index, const char *file)
{
	size_t number;

	return gb_read_number(attribute(index, file).text, &number) ? number : 0;
}

static struct gb_swap_device device_at(int part, size_t index)
{
	struct gb_swap_device device = { .part = part, .size = number_of(index, "size") * SECTOR };

	snprintf(device.path, sizeof(device.path), "/dev/nbd%zu", index);
	return device;
}

/* A line of /proc/swaps: the path, its type, KiB in all and in use, and the priority. */
static void note_swap_area(struct gb_swap_devices *devices, char *line)
{
	char *path = strtok(line, " \t"), *type = strtok(NULL, " \t"), *at = strtok(NULL, "");
	size_t size, used;
	int priority;

	if (!type || !at || path[0] != '/')
		return;
	size = strtoull(at, &at, 10) * KiB;
	used = strtoull(at, &at, 10) * KiB;
	priority = (int)strtol(at, NULL, 10);
	for (struct gb_swap_device *own = devices->list; own < devices->list + devices->count;
	     own++) {
		if (strcmp(own->path, path) != 0)
			continue;
		own->used = used;
		own->priority = priority;
		own->active = true;
		return;
	}
	if (!starts_with(path, "/dev/zram"))
		devices->other_room += sub_floor(size, used);
	if (priority > devices->other_priority)
		devices->other_priority = priority;
}

static int least_used_first(const void *left, const void *right)
{
	const struct gb_swap_device *a = left, *b = right;

	return a->used != b->used ? (a->used < b->used ? -1 : 1) : b->part - a->part;
}

struct gb_swap_devices gb_swap_list(void)
{
	struct gb_swap_devices devices = { 0 };
	char line[PATH_MAX];
	FILE *areas;

	for (int part = 0; part < GB_SWAP_PARTS; part++) {
		size_t record[RECORD];

		if (!gb_swap_read(record_name(part).text, record, RECORD) || !record[CONNECTOR] ||
		    number_of(record[INDEX], "pid") != record[CONNECTOR])
			continue;
		devices.list[devices.count] = device_at(part, record[INDEX]);
		devices.size += devices.list[devices.count++].size;
		devices.gpu = record[GPU];
	}
	areas = fopen("/proc/swaps", "re");
	while (areas && fgets(line, sizeof(line), areas))
		note_swap_area(&devices, line);
	if (areas)
		fclose(areas);
	qsort(devices.list, devices.count, sizeof(devices.list[0]), least_used_first);
	return devices;
}

static bool disconnect(const struct gb_swap_device *device)
{
	char output[256];

	if (!gb_run_tool((const char *[]){ "nbd-client", "-d", device->path, NULL }, output,
			 sizeof(output)))
		return gb_fail(false, "cannot disconnect %s: %s", device->path, output);
	gb_swap_remove(record_name(device->part).text);
	gb_swap_server_await_release(device->part);
	return true;
}

/*
 * With no device named, the kernel picks a free one. With one connection and no timeout it waits
 * for a slow server; with several it would give up after 30 s, and lose the pages.
 */
static bool connect_part(int part, size_t *index)
{
	const char name[] = { (char)('0' + part), '\0' }, *socket = GB_SWAP_SOCKET, *said;
	const char *argv[] = { "nbd-client", "-unix",	    socket, "-name",
			       name,	     "-block-size", "4096", NULL };
	char output[512];

	if (access("/sys/module/nbd", F_OK) &&
	    !gb_run_tool((const char *[]){ "modprobe", "nbd", NULL }, output, sizeof(output)))
		return gb_fail(false, "cannot load the kernel's nbd module: %s", output);
	said = gb_run_tool(argv, output, sizeof(output)) ? strstr(output, ATTACHED) : NULL;
	if (!said)
		return gb_fail(false,
			       "cannot attach a device, perhaps because its VRAM is in use: %s",
			       output);
	*index = strtoull(said + strlen(ATTACHED), NULL, 10);
	return true;
}

static bool limit_requests(size_t index)
{
	struct gb_path path = attribute(index, "queue/max_sectors_kb");
	char text[16];
	int err;

	snprintf(text, sizeof(text), "%d\n", GB_SWAP_REQUEST_KIB);
	err = gb_write_text(path.text, text);
	return !err || gb_fail(false, "cannot write %s: %s", path.text, strerror(err));
}

static bool turn_on(const char *path, int priority)
{
	char output[256];

	if (!gb_run_tool((const char *[]){ "mkswap", path, NULL }, output, sizeof(output)))
		return gb_fail(false, "cannot format %s: %s", path, output);
	return !swapon(path, SWAP_FLAG_PREFER | priority << SWAP_FLAG_PRIO_SHIFT) ||
	       gb_fail(false, "cannot turn swap on in %s: %s", path, strerror(errno));
}

bool gb_swap_attach(int part, int priority, size_t gpu)
{
	size_t record[RECORD] = { [GPU] = gpu };
	struct gb_swap_device device;

	if (!connect_part(part, &record[INDEX]))
		return false;
	record[CONNECTOR] = number_of(record[INDEX], "pid");
	device = device_at(part, record[INDEX]);
	if (gb_swap_write(record_name(part).text, record, RECORD) &&
	    limit_requests(record[INDEX]) && turn_on(device.path, priority))
		return true;
	disconnect(&device);
	return false;
}

/* In a child: if RAM runs out after all, the kernel kills the caller and leaves the device on. */
static bool turn_off(const char *path)
{
	pid_t child = fork();
	int status = 0;

	if (!child)
		_exit(swapoff(path) ? errno : 0);
	if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
		return gb_fail(false, "cannot turn %s off: %s", path, strerror(errno));
	if (WIFSIGNALED(status) || WEXITSTATUS(status) == ENOMEM)
		return gb_fail(false, "RAM could not take back the pages of %s, so it stays on",
			       path);
	return !status ||
	       gb_fail(false, "cannot turn %s off: %s", path, strerror(WEXITSTATUS(status)));
}

bool gb_swap_detach(const struct gb_swap_device *device)
{
	int fd;

	if (device->active && !turn_off(device->path))
		return false;
	/* It may be swap under another name, or have been mounted. */
	fd = open(device->path, O_RDONLY | O_EXCL | O_CLOEXEC);
	if (fd < 0 && errno == EBUSY)
		return gb_fail(false, "%s is in use, so it stays connected", device->path);
	if (fd >= 0)
		close(fd);
	return disconnect(device);
}
