/* The checks that /proc and /sys answer. */
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../machine.h"
#include "base/file.h"
#include "base/size.h"
#include "findings.h"
#include "greenboost_ioctl.h"
#include "host/hostmem.h"
#include "host/ledger.h"
#include "host/pinning.h"
#include "tiers/pool.h"

#define SECURE_BOOT "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
/* With less, no model that is too large for a card would fit. */
#define LITTLE_RAM GiB

/* Says why @spare is not what free(1) would suggest. */
static void explain_ram(char *text, size_t size, size_t spare, size_t others)
{
	size_t zfs = gb_zfs_reclaimable(gb_root()), kept = gb_driver_reclaimable(gb_root(), others);
	size_t limit = gb_pinning_limit(gb_root());

	if (spare + others >= limit)
		snprintf(text, size, ", as WSL2 pins no more than %s", GB_SIZE(limit));
	else if (zfs && kept)
		snprintf(text, size, ", counting %s of ZFS's cache and %s that the driver has kept",
			 GB_SIZE(zfs), GB_SIZE(kept));
	else if (zfs || kept)
		snprintf(text, size, ", counting %s %s", GB_SIZE(zfs + kept),
			 zfs ? "of ZFS's cache" : "that the driver has kept");
}

void gb_check_memory(const struct gb_options *opts)
{
	size_t total = gb_host_meminfo(gb_root(), "MemTotal:"),
	       others = gb_ledger_others(gb_ledger_path(opts));
	size_t spare = min_size(gb_host_spare(gb_root(), 0),
				sub_floor(gb_pinning_limit(gb_root()), others));
	struct gb_finding ram = gb_check("ram", GB_NO_GPU), cgroup = gb_check("cgroup", GB_NO_GPU);
	size_t limit = gb_host_cgroup(gb_root()).limit, pool = 0;
	char why[128] = "";
	bool little;

	explain_ram(why, sizeof(why), spare, others);
	gb_read_number(GB_ROOTED(GB_POOL_SYSFS "/size"), &pool);
	little = spare + pool < LITTLE_RAM;
	gb_figure(&ram, "total_bytes", total);
	gb_figure(&ram, "spare_bytes", spare);
	if (total)
		gb_find(&ram, little ? GB_WARNING : GB_OK,
			little ? "Close other programs; greenboost status shows what has spilled." :
				 NULL,
			"%s of %s can be spilled into now%s", GB_SIZE(spare), GB_SIZE(total), why);
	else
		gb_find(&ram, GB_FAILURE, "Mount /proc.", "/proc/meminfo cannot be read");

	if (limit >= total) {
		gb_find(&cgroup, GB_OK, NULL, "no limit below the machine's RAM");
		return;
	}
	gb_figure(&cgroup, "limit_bytes", limit);
	gb_find(&cgroup, GB_WARNING,
		"For a larger model, raise the container's --memory, or the unit's MemoryMax and "
		"MemoryHigh.",
		"memory is limited to %s here, and what spills counts", GB_SIZE(limit));
}

bool gb_check_module(const struct gb_options *opts)
{
	enum gb_verdict bad = opts->backend == GB_BACKEND_POOL ? GB_FAILURE : GB_WARNING;
	struct gb_finding finding = gb_check("module", GB_NO_GPU);
	size_t size = 0, used = 0;
	bool loaded = gb_read_number(GB_ROOTED(GB_POOL_SYSFS "/size"), &size);
	int err = gb_pool_probe();

	if (loaded && gb_read_number(GB_ROOTED(GB_POOL_SYSFS "/used"), &used)) {
		gb_figure(&finding, "total_bytes", size);
		gb_figure(&finding, "used_bytes", used);
	}
	if (err && !loaded && bad == GB_FAILURE)
		gb_find(&finding, bad, "Run sudo modprobe greenboost, or choose another backend.",
			"the backend is pool, and greenboost.ko is not loaded");
	else if (err && !loaded)
		gb_find(&finding, GB_NOTE, NULL, "the optional greenboost.ko is not loaded");
	else if (err == EACCES)
		gb_find(&finding, bad,
			"Install 60-greenboost.rules, run sudo usermod -aG video $USER, and log in "
			"again.",
			"no permission for " GREENBOOST_DEVICE);
	else if (err == EPROTO)
		gb_find(&finding, bad, "Build the module from this version, and load it again.",
			"greenboost.ko is of another version");
	else if (err)
		gb_find(&finding, bad, "Give a container --device " GREENBOOST_DEVICE ".",
			"greenboost.ko is loaded, but " GREENBOOST_DEVICE " cannot be opened: %s",
			strerror(err));
	else if (loaded && !size)
		gb_find(&finding, bad, "Run sudo greenboost pool SIZE, or load it with pool_size.",
			"the pool is empty");
	else
		gb_find(&finding, GB_OK, NULL, "a pool of %s, of which %s is in use", GB_SIZE(size),
			GB_SIZE(used));
	return !err && (size || !loaded);
}

/* The variable's value follows four bytes of attributes. */
void gb_check_secure_boot(void)
{
	struct gb_finding finding = gb_check("secure-boot", GB_NO_GPU);
	FILE *file = fopen(GB_ROOTED(SECURE_BOOT), "re");
	char bytes[5];
	bool known = file && fread(bytes, sizeof(bytes), 1, file);

	if (file)
		fclose(file);
	if (!known && !access(GB_ROOTED("/sys/firmware/efi"), F_OK))
		gb_find(&finding, GB_NOTE, NULL,
			"the firmware does not say; try mokutil --sb-state");
	else if (!known || !bytes[4])
		gb_find(&finding, GB_OK, NULL, "%s", known ? "off" : "no UEFI is visible");
	else if (!access(GB_ROOTED(GB_POOL_SYSFS), F_OK))
		gb_find(&finding, GB_OK, NULL, "on, and greenboost.ko was accepted");
	else
		gb_find(&finding, GB_NOTE,
			"If a module is rejected, enrol the key of dkms: sudo mokutil --import "
			"/var/lib/dkms/mok.pub (Ubuntu: /var/lib/shim-signed/mok/MOK.der).",
			"on, so NVIDIA's modules and greenboost.ko load only if they are signed");
}

/* -1 if the driver has no such parameter. */
static long driver_parameter(const char *name)
{
	char line[256];

	for (int i = 0;
	     gb_read_line(GB_ROOTED("/proc/driver/nvidia/params"), i, line, sizeof(line)); i++)
		if (starts_with(line, name) && line[strlen(name)] == ':')
			return strtol(line + strlen(name) + 1, NULL, 10);
	return -1;
}

static size_t find_paths(const char *pattern, glob_t *paths)
{
	*paths = (glob_t){ 0 };
	return glob(GB_ROOTED(pattern), GLOB_BRACE, NULL, paths) ? 0 : paths->gl_pathc;
}

static bool suspend_unit_is_enabled(void)
{
	glob_t paths;
	bool found = find_paths("{/etc,/usr/lib,/lib}/systemd/system/systemd-suspend.service."
				"{wants,requires}/nvidia-suspend.service",
				&paths);

	globfree(&paths);
	return found;
}

/* From 595 on, the open driver can save VRAM by itself. Others have a unit ask them to. */
void gb_check_suspend(void)
{
	long preserves = driver_parameter("PreserveVideoMemoryAllocations");
	bool by_itself = driver_parameter("UseKernelSuspendNotifiers") == 1;
	struct gb_finding finding = gb_check("suspend", GB_NO_GPU);

	if (preserves < 0)
		gb_find(&finding, GB_NOTE, NULL,
			"the driver does not say whether VRAM survives one");
	else if (by_itself ? preserves : preserves == 1 && suspend_unit_is_enabled())
		gb_find(&finding, GB_OK, NULL, "the driver is set to preserve VRAM");
	else if (preserves == 1)
		gb_find(&finding, GB_WARNING,
			"Run sudo systemctl enable nvidia-suspend nvidia-hibernate nvidia-resume. In "
			"a container, check the host.",
			"the driver preserves VRAM through nvidia-suspend.service, which is not enabled");
	else
		gb_find(&finding, GB_WARNING,
			"Put \"options nvidia NVreg_PreserveVideoMemoryAllocations=1 "
			"NVreg_TemporaryFilePath=/var/tmp\" in /etc/modprobe.d/nvidia-power.conf, "
			"enable nvidia-suspend, nvidia-hibernate and nvidia-resume, and reboot.",
			"VRAM does not survive one, so a loaded model would be lost");
}
