#include "core/headroom.h"

#include <glob.h>
#include <stdio.h>
#include <string.h>

#include "base/shim.h"

static bool connector_enabled(const char *path)
{
	FILE *file = fopen(path, "re");
	bool enabled;

	if (!file)
		return false;
	/* "enabled" or "disabled" */
	enabled = fgetc(file) == 'e';
	fclose(file);
	return enabled;
}

/* An X server tells the driver. A Wayland compositor shows only in sysfs. */
static bool drives_display(const struct gb_card *card)
{
	char bus_id[sizeof(card->bus_id)], pattern[128];
	bool found = false;
	glob_t paths;

	if (card->display)
		return true;
	memcpy(bus_id, card->bus_id, sizeof(bus_id));
	for (char *c = bus_id; *c; c++)
		if (*c >= 'A' && *c <= 'F')
			*c += 'a' - 'A';

	snprintf(pattern, sizeof(pattern), "/sys/bus/pci/devices/%s/drm/card*/card*/enabled",
		 bus_id);
	if (glob(pattern, 0, NULL, &paths))
		return false;
	for (size_t i = 0; i < paths.gl_pathc; i++)
		found |= connector_enabled(paths.gl_pathv[i]);
	globfree(&paths);
	return found;
}

size_t gb_headroom(const struct gb_card *card)
{
	if (gb_options.headroom != GB_UNSET)
		return gb_options.headroom;
	/* The user has chosen a figure. Keep only what CUDA needs to load more kernels. */
	if (gb_options.vram != GB_UNSET)
		return min_size(128 * MiB, card->total / 32);
	if (drives_display(card))
		return min_size(GiB, card->total / 6);
	return min_size(512 * MiB, card->total / 12);
}
