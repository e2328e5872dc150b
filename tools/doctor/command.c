/* greenboost doctor. It changes nothing, and meets the driver only in child processes. */
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../flags.h"
#include "../machine.h"
#include "../preload.h"
#include "../system.h"
#include "base/config.h"
#include "findings.h"
#include "host/diskdir.h"
#include "host/ledger.h"

static int help(void)
{
	puts("usage: greenboost doctor [--json]\n\n"
	     "Checks the driver, each GPU and its link, the backends, the module and the system, and\n"
	     "gives a fix for each problem. It changes nothing. It exits 1 if GreenBoost cannot work.\n\n"
	     "  --json   Print JSON.");
	return gb_finish_output();
}

static void check_library(void)
{
	struct gb_finding finding = gb_check("library", GB_NO_GPU);
	char path[PATH_MAX];

	if (gb_find_library(GB_SHIM, "", path))
		gb_find(&finding, GB_OK, NULL, "%s", path);
	else
		gb_find(&finding, GB_FAILURE, "Install GreenBoost again.", GB_SHIM " is missing");
}

static bool disk_is_unusable(const struct gb_options *opts, char error[GB_ERROR_MAX])
{
	int fd = opts->disk[0] ? gb_diskdir_open(opts->disk, error) : -1;

	if (fd >= 0)
		close(fd);
	return opts->disk[0] && fd < 0;
}

static bool lacks_directory(const char *path)
{
	char copy[PATH_MAX];

	snprintf(copy, sizeof(copy), "%s", path);
	return access(dirname(copy), X_OK);
}

static void check_options(struct gb_options *opts)
{
	struct gb_finding finding = gb_check("options", GB_NO_GPU);
	char error[GB_ERROR_MAX];

	if (!gb_config_load(opts, GB_ROOTED(GB_SYSTEM_CONFIG), error)) {
		gb_find(&finding, GB_FAILURE,
			"Correct that; greenboost run --help has the options.", "%s", error);
		gb_options_init(opts);
	} else if (opts->enable == GB_ENABLE_OFF) {
		gb_find(&finding, GB_NOTE, NULL,
			"enable is off, but for programs whose sections turn it on");
	} else if (disk_is_unusable(opts, error)) {
		gb_find(&finding, GB_FAILURE, "Name another directory, or none.", "%s", error);
	} else if (lacks_directory(gb_ledger_path(opts))) {
		gb_find(&finding, GB_WARNING, "Make it, or name another ledger.",
			"the directory of the ledger %s is missing, so processes cannot count each other's RAM",
			gb_ledger_path(opts));
	} else {
		gb_find(&finding, GB_OK, NULL, "the config files and variables are valid");
	}
}

int gb_doctor(int argc, char **argv)
{
	struct gb_options opts;
	bool json = false, pool;

	for (int at = 1; at < argc; at++) {
		if (gb_is_help(argv[at]))
			return help();
		if (strcmp(argv[at], "--json") != 0)
			return gb_unknown("option", argv[at], GB_WORDS("--json", "--help"),
					  "doctor");
		json = true;
	}
	gb_findings_begin(json);
	check_library();
	check_options(&opts);
	gb_check_memory(&opts);
	pool = gb_check_module(&opts);
	gb_check_secure_boot();
	gb_check_gpus(&opts, pool);
	gb_check_suspend();
	return gb_findings_end();
}
