/* greenboost swap: the command line, and the status. */
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/swap.h>

#include "../commands.h"
#include "../flags.h"
#include "base/options.h"
#include "base/size.h"
#include "control.h"
#include "devices.h"
#include "server.h"

/* A granule for each device. */
#define LEAST_SIZE (2 * MiB * GB_SWAP_PARTS)

struct request {
	struct gb_swap_wish wish;
	const char *socket, *argument;
};

static int help(void)
{
	puts("usage: greenboost swap on [--size SIZE] [--priority N] [--gpu N] [--mains-only]\n"
	     "       greenboost swap off | status | release [SIZE]\n"
	     "       greenboost swap serve --socket PATH [--size SIZE] [--gpu N]\n"
	     "       greenboost swap event sleep|wake|power\n\n"
	     "Uses idle VRAM as swap. All but status and serve need root.\n\n"
	     "  on        Turn it on, or take back what was released.\n"
	     "  off       Turn it off, if RAM can take the pages back.\n"
	     "  status    Show the devices, and how full they are.\n"
	     "  release   Give at least SIZE of the VRAM back; by default all.\n"
	     "  serve     Only serve VRAM as an NBD device, on a Unix socket.\n"
	     "  event     For the systemd units: pause or resume.\n\n"
	     "  --size SIZE     The most VRAM to take. Default: what is free, less the headroom.\n"
	     "  --priority N    0 to 32767. Default: above all other swap.\n"
	     "  --gpu N         CUDA's number of the GPU. Default: 0.\n"
	     "  --mains-only    Pause while on battery.");
	return gb_finish_output();
}

static int status_of(bool done)
{
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

static bool take_size(const char *origin, const char *text, size_t least, size_t *size)
{
	return (gb_parse_size(text, size) && *size >= least) ||
	       gb_fail(false,
		       "%s: bad value \"%s\": expected a size with a unit, such as 4G, "
		       "of at least %s",
		       origin, text, GB_SIZE(least));
}

static bool take_number(const char *flag, const char *text, size_t most, size_t *number)
{
	char *end;

	*number = strtoull(text, &end, 10);
	return (*text >= '0' && *text <= '9' && !*end && *number <= most) ||
	       gb_fail(false, "%s: bad value \"%s\": expected 0 to %zu", flag, text, most);
}

static int on(const struct request *request)
{
	return status_of(gb_swap_on(&request->wish));
}

static int off(const struct request *request)
{
	(void)request;
	return status_of(gb_swap_off());
}

static int release(const struct request *request)
{
	size_t size = GB_UNSET;

	if (request->argument && !take_size("release", request->argument, MiB, &size))
		return EXIT_USAGE;
	return status_of(gb_swap_release(size));
}

static int serve(const struct request *request)
{
	if (!request->socket || !*request->socket)
		return gb_fail(EXIT_USAGE, "serve needs --socket PATH");
	gb_swap_serve(request->socket, request->wish.size, request->wish.gpu);
	return EXIT_FAILURE;
}

static int event(const struct request *request)
{
	static const char *const names[] = {
		[GB_SWAP_SLEEP] = "sleep",
		[GB_SWAP_WAKE] = "wake",
		[GB_SWAP_POWER] = "power",
	};

	for (size_t i = 0; request->argument && i < ARRAY_SIZE(names); i++)
		if (!strcmp(request->argument, names[i]))
			return status_of(gb_swap_follow((enum gb_swap_event)i));
	return gb_fail(EXIT_USAGE, "event needs one of sleep, wake and power");
}

static int status(const struct request *request)
{
	struct gb_swap_devices devices = gb_swap_list();
	struct gb_swap_wish wish;
	const char *pause = gb_swap_read_wish(&wish) ? gb_swap_pause(&wish) : NULL;

	(void)request;
	if (!devices.count)
		printf("Swap in VRAM is off%s%s.\n", pause ? " " : "", pause ? pause : "");
	else if (gb_swap_server_runs())
		printf("%s of GPU %zu's VRAM is swap.\n", GB_SIZE(devices.size), devices.gpu);
	else
		puts("The server has died, and the pages in these devices are lost.");
	for (size_t i = devices.count; i--;) {
		const struct gb_swap_device *device = &devices.list[i];

		printf("  %-11s %10s", device->path, GB_SIZE(device->size));
		if (device->active)
			printf(", %s used, priority %d\n", GB_SIZE(device->used), device->priority);
		else
			puts(", turned off by another program");
	}
	return gb_finish_output();
}

static const struct action {
	const char *name, *flags; /* by the letters of flags[] */
	bool takes_argument;
	int (*run)(const struct request *request);
} actions[] = {
	{ "on", "spgm", false, on },	  { "off", "", false, off },
	{ "status", "", false, status },  { "release", "", true, release },
	{ "serve", "Ssg", false, serve }, { "event", "", true, event },
};

static const struct option flags[] = {
	{ "size", required_argument, NULL, 's' },
	{ "priority", required_argument, NULL, 'p' },
	{ "gpu", required_argument, NULL, 'g' },
	{ "mains-only", no_argument, NULL, 'm' },
	{ "socket", required_argument, NULL, 'S' },
	{ "help", no_argument, NULL, 'h' },
	{ 0 },
};

static bool take_flag(struct request *request, int letter)
{
	size_t priority;

	switch (letter) {
	case 's':
		return take_size("--size", optarg, LEAST_SIZE, &request->wish.size);
	case 'g':
		return take_number("--gpu", optarg, GB_MAX_DEVICES - 1, &request->wish.gpu);
	case 'p':
		if (!take_number("--priority", optarg, SWAP_FLAG_PRIO_MASK, &priority))
			return false;
		request->wish.priority = (int)priority;
		return true;
	case 'm':
		request->wish.mains_only = true;
		return true;
	default:
		request->socket = optarg;
		return true;
	}
}

/* Not argv[optind - 1]: getopt stays on a word such as "-size" until its last letter. */
static int unknown_flag(char **argv, int from)
{
	char names[ARRAY_SIZE(flags)][16];
	const char *known[ARRAY_SIZE(flags)] = { 0 };

	for (size_t i = 0; flags[i].name; i++) {
		snprintf(names[i], sizeof(names[i]), "--%s", flags[i].name);
		known[i] = names[i];
	}
	while (argv[from][0] != '-' && argv[from + 1])
		from++;
	return gb_unknown("option", argv[from], known, "swap");
}

static int run_action(const struct action *action, int argc, char **argv)
{
	struct request request = {
		.wish = { .size = GB_UNSET, .limit = GB_UNSET, .priority = GB_SWAP_ANY_PRIORITY },
	};
	int letter, index, before = optind;

	for (; (letter = getopt_long(argc, argv, ":h", flags, &index)) != -1; before = optind) {
		if (letter == 'h')
			return help();
		if (letter == ':')
			return gb_fail(EXIT_USAGE, "%s needs a value", argv[optind - 1]);
		if (letter == '?')
			return unknown_flag(argv, before);
		if (!strchr(action->flags, letter))
			return gb_fail(EXIT_USAGE, "%s does not take --%s", action->name,
				       flags[index].name);
		if (!take_flag(&request, letter))
			return EXIT_USAGE;
	}
	if (action->takes_argument && optind < argc)
		request.argument = argv[optind++];
	if (optind < argc)
		return gb_fail(EXIT_USAGE, "%s does not take \"%s\"", action->name, argv[optind]);
	return action->run(&request);
}

int gb_swap(int argc, char **argv)
{
	const char *known[ARRAY_SIZE(actions) + 1] = { 0 };

	if (argc < 2)
		return status(NULL);
	if (gb_is_help(argv[1]))
		return help();
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++) {
		if (!strcmp(argv[1], actions[i].name))
			return run_action(&actions[i], argc - 1, argv + 1);
		known[i] = actions[i].name;
	}
	return gb_unknown("action", argv[1], known, "swap");
}
