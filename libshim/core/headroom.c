#include "core/headroom.h"

#include <glob.h>
#include <stdio.h>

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

static bool drives_display(CUdevice dev)
{
	char bus_id[32], pattern[128];
	bool found = false;
	glob_t paths;

	/* An X server turns the kernel watchdog on. A Wayland compositor shows only in sysfs. */
	if (gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT, 0))
		return true;
	if (gb_cu.cuDeviceGetPCIBusId(bus_id, sizeof(bus_id), dev))
		return false;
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

size_t gb_headroom(CUdevice dev, size_t total)
{
	if (gb_options.headroom != GB_UNSET)
		return gb_options.headroom;
	/* The user has chosen a figure. Keep only what CUDA needs to load more kernels. */
	if (gb_options.vram != GB_UNSET)
		return min_size(128 * MiB, total / 32);
	if (drives_display(dev))
		return min_size(GiB, total / 6);
	return min_size(512 * MiB, total / 12);
}
