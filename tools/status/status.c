/* greenboost status, which is also the bare command. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../flags.h"
#include "scene.h"

#define HOME_AND_CLEAR "\033[H\033[J"

static int help(void)
{
	puts("usage: greenboost [status] [--watch] [--json]\n\n"
	     "Shows the GPUs, the RAM and the pool, and where each program's memory is.\n\n"
	     "  --watch   Show it again every second, until interrupted.\n"
	     "  --json    One JSON object, on one line, each time.");
	return gb_finish_output();
}

/* @before is printed once all has been found, so that a terminal is never blank for long. */
static int show(const char *ledger, bool json, const char *before)
{
	struct gb_scene scene = { 0 };

	if (!gb_find_records(&scene, ledger))
		return EXIT_FAILURE;
	gb_find_bystanders(&scene);
	gb_find_relatives(&scene);
	gb_find_machine(&scene);
	fputs(before, stdout);
	if (json)
		gb_print_scene_json(&scene);
	else
		gb_print_scene(&scene, gb_wants_colour());
	free(scene.processes);
	return gb_finish_output();
}

int gb_status(int argc, char **argv)
{
	bool watch = false, json = false, redraw;
	char ledger[PATH_MAX];
	int status;

	for (int i = 1; i < argc; i++) {
		if (gb_is_help(argv[i]))
			return help();
		if (!strcmp(argv[i], "--watch"))
			watch = true;
		else if (!strcmp(argv[i], "--json"))
			json = true;
		else
			return gb_unknown("option", argv[i],
					  GB_WORDS("--watch", "--json", "--help"), "status");
	}
	if (!gb_find_ledger(ledger))
		return EXIT_USAGE;

	redraw = watch && !json && gb_is_terminal(STDOUT_FILENO);
	status = show(ledger, json, redraw ? HOME_AND_CLEAR : "");
	while (watch && !status) {
		sleep(1);
		status = show(ledger, json, redraw ? HOME_AND_CLEAR : json ? "" : "\n");
	}
	return status;
}
