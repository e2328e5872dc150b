#include "host/pci.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/shortage.h"
#include "base/size.h"

#define LINE 128
/* Far more than any of these paths needs, and little enough for a small stack. */
#define SYSFS_PATH 512

/* CUDA writes a bus id in capitals, and sysfs does not. */
static void path_of(char path[SYSFS_PATH], const char *root, const char *bus_id, const char *name)
{
	char lower[32];

	snprintf(lower, sizeof(lower), "%s", bus_id);
	for (char *c = lower; *c; c++)
		if (*c >= 'A' && *c <= 'F')
			*c += 'a' - 'A';
	snprintf(path, SYSFS_PATH, "%s/sys/bus/pci/devices/%s/%s", root, lower, name);
}

static int note_and_go_on(const char *path, int err)
{
	(void)path;
	gb_note_failure(err);
	return 0;
}

bool gb_pci_drives_display(const char *root, const char *bus_id)
{
	char pattern[SYSFS_PATH], line[LINE];
	bool found = false;
	glob_t paths;

	path_of(pattern, root, bus_id, "drm/card*/card*/enabled");
	if (glob(pattern, 0, note_and_go_on, &paths))
		return false;
	for (size_t i = 0; i < paths.gl_pathc; i++)
		found |= gb_read_line(paths.gl_pathv[i], 0, line, sizeof(line)) &&
			 starts_with(line, "enabled");
	globfree(&paths);
	return found;
}

/* Each line is a BAR's first and last address. */
size_t gb_pci_bar1(const char *root, const char *bus_id)
{
	char path[SYSFS_PATH], line[LINE], *rest;
	size_t first, last;

	path_of(path, root, bus_id, "resource");
	if (!gb_read_line(path, 1, line, sizeof(line)))
		return 0;
	first = strtoull(line, &rest, 16);
	last = strtoull(rest, NULL, 16);
	return last > first ? last - first + 1 : 0;
}

/* "DMA" or "DMA-FQ". With passthrough it is "identity", and with no IOMMU there is no group. */
bool gb_pci_iommu_translates(const char *root, const char *bus_id)
{
	char path[SYSFS_PATH], line[LINE];

	path_of(path, root, bus_id, "iommu_group/type");
	return gb_read_line(path, 0, line, sizeof(line)) && starts_with(line, "DMA");
}

bool gb_pci_peer_obstacle(const char *root, const char *bus_id, size_t vram, char *text,
			  size_t size)
{
	size_t bar1 = gb_pci_bar1(root, bus_id);
	bool narrow = bar1 && bar1 < vram, translated = gb_pci_iommu_translates(root, bus_id);
	char window[LINE] = "";

	if (narrow)
		snprintf(window, sizeof(window),
			 "its BAR1 is %s, less than its VRAM (turn on Resizable BAR)",
			 GB_SIZE(bar1));
	snprintf(text, size, "%s%s%s", window, narrow && translated ? ", and " : "",
		 translated ? "the IOMMU translates its addresses (boot with iommu=pt)" : "");
	return narrow || translated;
}

struct gb_peer_problem gb_pci_peer_problem(const char *root, const char *bus_id, size_t vram,
					   bool claimed)
{
	const char *what = claimed ? "the driver claims peer access, but a test of it failed" :
				     "the driver refuses peer access";
	const char *otherwise =
		claimed ? "that is a fault of the driver or the mainboard" :
			  "stock drivers allow it between GeForce cards only over NVLink";
	struct gb_peer_problem problem;
	char obstacle[192];
	bool known = gb_pci_peer_obstacle(root, bus_id, vram, obstacle, sizeof(obstacle));

	snprintf(problem.text, sizeof(problem.text), "%s; %s", what, known ? obstacle : otherwise);
	return problem;
}

static unsigned int link_number(const char *root, const char *bus_id, const char *which,
				const char *what)
{
	char path[SYSFS_PATH], line[LINE], name[64];

	snprintf(name, sizeof(name), "%s_link_%s", which, what);
	path_of(path, root, bus_id, name);
	return gb_read_line(path, 0, line, sizeof(line)) ? strtoul(line, NULL, 10) : 0;
}

/* A speed is "2.5 GT/s PCIe" or "Unknown". A card that has fallen off the bus is 63 lanes wide. */
struct gb_pci_link gb_pci_link(const char *root, const char *bus_id, const char *which)
{
	static const unsigned int rates[] = { 2, 5, 8, 16, 32, 64, 128 };
	unsigned int rate = link_number(root, bus_id, which, "speed");
	unsigned int width = link_number(root, bus_id, which, "width");

	for (unsigned int i = 0; i < ARRAY_SIZE(rates); i++)
		if (rate == rates[i] && width && width <= 32)
			return (struct gb_pci_link){ i + 1, width };
	return (struct gb_pci_link){ 0 };
}

/* Generations 1 and 2 spend a fifth of their bits on encoding, and later ones next to nothing. */
size_t gb_pci_capacity(struct gb_pci_link link)
{
	if (!link.generation)
		return 0;
	return link.width * (link.generation < 3 ? (size_t)250e6 << (link.generation - 1) :
						   (size_t)985e6 << (link.generation - 3));
}

/* A GeForce card idles at generation 1, and does light work at generation 2. */
size_t gb_pci_idle_speed(const char *root, const char *bus_id)
{
	struct gb_pci_link best = gb_pci_link(root, bus_id, "max");
	struct gb_pci_link slot = gb_pci_link(root, bus_id, "../max");

	if (!best.generation)
		return gb_pci_capacity((struct gb_pci_link){ 1, 16 });
	if (slot.generation) {
		best.generation = (unsigned int)min_size(best.generation, slot.generation);
		best.width = (unsigned int)min_size(best.width, slot.width);
	}
	return min_size(gb_pci_capacity(best) / 2,
			gb_pci_capacity((struct gb_pci_link){ 2, best.width }));
}

static bool file_starts_with(const char *dir, const char *name, const char *prefix)
{
	char path[SYSFS_PATH], line[LINE];

	snprintf(path, sizeof(path), "%s%s", dir, name);
	return gb_read_line(path, 0, line, sizeof(line)) && starts_with(line, prefix);
}

/* Class 3 is that of display controllers. A card's audio is a function of its own. */
bool gb_pci_find_nvidia(const char *root, char module[NAME_MAX + 1])
{
	char path[SYSFS_PATH], target[SYSFS_PATH];
	bool found = false;
	glob_t dirs;

	module[0] = '\0';
	path_of(path, root, "*", "");
	if (glob(path, 0, NULL, &dirs))
		return false;
	for (size_t i = 0; i < dirs.gl_pathc && strcmp(module, "nvidia") != 0; i++) {
		ssize_t length;

		if (!file_starts_with(dirs.gl_pathv[i], "vendor", "0x10de") ||
		    !file_starts_with(dirs.gl_pathv[i], "class", "0x03"))
			continue;
		found = true;
		snprintf(path, sizeof(path), "%sdriver", dirs.gl_pathv[i]);
		length = readlink(path, target, sizeof(target) - 1);
		target[length > 0 ? length : 0] = '\0';
		snprintf(module, NAME_MAX + 1, "%s", basename(target));
	}
	globfree(&dirs);
	return found;
}
