#include "base/pci.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/size.h"

#define LINE 128

/* CUDA writes a bus id in capitals, and sysfs does not. */
static void path_of(char path[PATH_MAX], const char *root, const char *bus_id, const char *name)
{
	char lower[32];

	snprintf(lower, sizeof(lower), "%s", bus_id);
	for (char *c = lower; *c; c++)
		if (*c >= 'A' && *c <= 'F')
			*c += 'a' - 'A';
	snprintf(path, PATH_MAX, "%s/sys/bus/pci/devices/%s/%s", root, lower, name);
}

bool gb_pci_drives_display(const char *root, const char *bus_id)
{
	char pattern[PATH_MAX], line[LINE];
	bool found = false;
	glob_t paths;

	path_of(pattern, root, bus_id, "drm/card*/card*/enabled");
	if (glob(pattern, 0, NULL, &paths))
		return false;
	for (size_t i = 0; i < paths.gl_pathc; i++)
		found |= gb_read_line(paths.gl_pathv[i], 0, line, sizeof(line)) &&
			 starts_with(line, "enabled");
	globfree(&paths);
	return found;
}

/* The window through which the bus sees VRAM, or 0. Each line is a BAR's first and last address. */
static size_t bar1_size(const char *root, const char *bus_id)
{
	char path[PATH_MAX], line[LINE], *rest;
	size_t first, last;

	path_of(path, root, bus_id, "resource");
	if (!gb_read_line(path, 1, line, sizeof(line)))
		return 0;
	first = strtoull(line, &rest, 16);
	last = strtoull(rest, NULL, 16);
	return last > first ? last - first + 1 : 0;
}

/* "DMA" or "DMA-FQ". With passthrough it is "identity", and with no IOMMU there is no group. */
static bool iommu_translates(const char *root, const char *bus_id)
{
	char path[PATH_MAX], line[LINE];

	path_of(path, root, bus_id, "iommu_group/type");
	return gb_read_line(path, 0, line, sizeof(line)) && starts_with(line, "DMA");
}

bool gb_pci_peer_obstacle(const char *root, const char *bus_id, size_t vram, char *text,
			  size_t size)
{
	size_t bar1 = bar1_size(root, bus_id);
	bool narrow = bar1 && bar1 < vram, translated = iommu_translates(root, bus_id);
	char window[LINE] = "";

	if (narrow)
		snprintf(window, sizeof(window),
			 "its BAR1 is %s, less than its VRAM (turn on Resizable BAR)",
			 GB_SIZE(bar1));
	snprintf(text, size, "%s%s%s", window, narrow && translated ? ", and " : "",
		 translated ? "the IOMMU translates its addresses (boot with iommu=pt)" : "");
	return narrow || translated;
}
