#include "base/options.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"

#define AT(field) ((int)offsetof(struct gb_options, field))
#define A_SIZE(field) NULL, -1, AT(field), -1, -1, -1
#define A_WORD(field, ...) GB_WORDS(__VA_ARGS__), AT(field), -1, -1, -1, -1
#define A_WORD_OR_SIZE(field, size, ...) GB_WORDS(__VA_ARGS__), AT(field), AT(size), -1, -1, -1
#define A_PATH(field) NULL, -1, -1, AT(field), -1, -1
#define SOME_GPUS(field) NULL, -1, -1, -1, AT(field), -1
#define A_SPEED(field) NULL, -1, -1, -1, -1, AT(field)

const struct gb_option gb_option_table[] = {
	{ "enable", "GREENBOOST_ENABLE", "on|off",
	  "With off, every call goes straight to the driver", "on", A_WORD(enable, "on", "off") },
	{ "vram", "GREENBOOST_VRAM", "SIZE", "Most VRAM to use; CUDA's context comes on top",
	  "what is free, less the headroom", A_SIZE(vram) },
	{ "headroom", "GREENBOOST_HEADROOM", "SIZE", "VRAM to leave free for other programs",
	  "1G with a display, 512M without, 128M with --vram; less on a tiny card",
	  A_SIZE(headroom) },
	{ "ram", "GREENBOOST_RAM", "SIZE",
	  "Most RAM to spill into, with what other GreenBoost processes hold",
	  "the free pool, plus available RAM less a reserve, within the cgroup's limit",
	  A_SIZE(ram) },
	{ "ledger", "GREENBOOST_LEDGER", "FILE", "Processes that name the same file share that RAM",
	  GB_DEFAULT_LEDGER, A_PATH(ledger) },
	{ "backend", "GREENBOOST_BACKEND", "auto|pool|driver|memfd|anon",
	  "Where that RAM comes from",
	  "auto: the pool while it has room, then anon for experts and driver for the rest",
	  A_WORD(backend, "auto", "pool", "driver", "memfd", "anon") },
	{ "peer", "GREENBOOST_PEER", "LIST",
	  "GPUs, such as 1 or 2,3, that lend their VRAM to the first one not listed", "none",
	  SOME_GPUS(peer) },
	{ "disk", "GREENBOOST_DISK", "DIR",
	  "Where weights go that fit in neither VRAM nor RAM, and are in no file", "none",
	  A_PATH(disk) },
	{ "disk-size", "GREENBOOST_DISK_SIZE", "SIZE",
	  "Most weights to keep on disk; 0 turns that off",
	  "no limit; with --disk, what is free there, less 1G", A_SIZE(disk_size) },
	{ "report", "GREENBOOST_REPORT", "auto|all|real|SIZE", "Capacity that the program is told",
	  "auto: all, unless the program is better left to itself",
	  A_WORD_OR_SIZE(report, report_size, "auto", "all", "real") },
	{ "link-speed", "GREENBOOST_LINK_SPEED", "SPEED",
	  "GB/s from RAM to the GPU, for --report auto", "measured once", A_SPEED(link_speed) },
	{ "ram-speed", "GREENBOOST_RAM_SPEED", "SPEED",
	  "GB/s from RAM to the processors, for --report auto", "measured once",
	  A_SPEED(ram_speed) },
	{ "disk-speed", "GREENBOOST_DISK_SPEED", "SPEED",
	  "GB/s from the model's disk, for --report auto",
	  "measured if the model is too large for RAM", A_SPEED(disk_speed) },
	{ "accel", "GREENBOOST_ACCEL", "on|off|verify",
	  "Staging and the expert cache; verify checks each result", "on",
	  A_WORD(accel, "on", "off", "verify") },
	{ "stats", "GREENBOOST_STATS", "FILE", "Write a JSON summary at exit", "none",
	  A_PATH(stats) },
	{ "log", "GREENBOOST_LOG", "off|error|notice|info|debug", "Messages on stderr",
	  "notice: one line at the first spill, and errors",
	  A_WORD(log, "off", "error", "notice", "info", "debug") },
	{ 0 },
};

void gb_options_init(struct gb_options *opts)
{
	*opts = (struct gb_options){
		.vram = GB_UNSET,
		.headroom = GB_UNSET,
		.ram = GB_UNSET,
		.disk_size = GB_UNSET,
		.log = GB_LOG_NOTICE,
	};
}

const struct gb_option *gb_option_find(const char *name)
{
	for (const struct gb_option *option = gb_option_table; option->name; option++)
		if (same_word(option->name, name))
			return option;
	return NULL;
}

/* "none", or numbers with commas or blanks between them. */
static bool parse_gpus(const char *text, unsigned int *gpus)
{
	unsigned int found = 0;

	if (same_word(text, "none")) {
		*gpus = 0;
		return true;
	}
	for (const char *at = text;;) {
		unsigned long ordinal;
		char *end;

		if (*at < '0' || *at > '9')
			return false;
		ordinal = strtoul(at, &end, 10);
		if (ordinal >= GB_MAX_DEVICES)
			return false;
		found |= 1U << ordinal;
		if (!*end)
			break;
		at = end + strspn(end, ", ");
	}
	*gpus = found;
	return true;
}

static bool store(char *opts, const struct gb_option *option, const char *value)
{
	int word = 0;

	if (option->gpus_at >= 0)
		return parse_gpus(value, (unsigned int *)(opts + option->gpus_at));
	if (option->speed_at >= 0)
		return gb_parse_speed(value, (size_t *)(opts + option->speed_at));
	if (option->path_at >= 0) {
		if (!*value || strlen(value) >= PATH_MAX)
			return false;
		/* So that a flag or a section can undo what a config file has set. */
		if (!strcmp(option->fallback, "none") && same_word(value, "none"))
			value = "";
		memcpy(opts + option->path_at, value, strlen(value) + 1);
		return true;
	}

	while (option->words && option->words[word] && !same_word(option->words[word], value))
		word++;
	if (!option->words || !option->words[word]) {
		if (option->size_at < 0 ||
		    !gb_parse_size(value, (size_t *)(opts + option->size_at)))
			return false;
	}
	if (option->word_at >= 0)
		*(int *)(opts + option->word_at) = word;
	return true;
}

static const char *example_for(const struct gb_option *option)
{
	if (option->gpus_at >= 0)
		return " (CUDA's numbers of GPUs, as in 1 or 2,3; or none)";
	if (option->speed_at >= 0)
		return " (gigabytes a second, as in 12 or 24.5GB/s)";
	return option->size_at >= 0 ? " (a size has a unit, as in 12G, 11.5G or 512M)" : "";
}

bool gb_option_set(struct gb_options *opts, const struct gb_option *option, const char *value,
		   const char *origin, char error[GB_ERROR_MAX])
{
	if (store((char *)opts, option, value))
		return true;
	snprintf(error, GB_ERROR_MAX, "%.300s: bad value \"%.60s\": expected %s%s", origin, value,
		 option->value, example_for(option));
	return false;
}

void gb_anchor_path(char path[PATH_MAX])
{
	char *dir = path[0] && path[0] != '/' ? getcwd(NULL, 0) : NULL;
	char *absolute = dir ? gb_path("%s/%s", dir, path) : NULL;

	if (absolute && strlen(absolute) < PATH_MAX)
		memcpy(path, absolute, strlen(absolute) + 1);
	free(absolute);
	free(dir);
}
