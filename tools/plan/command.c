/* greenboost plan: what the cost model says of a model, without loading it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../cards.h"
#include "../commands.h"
#include "../flags.h"
#include "base/config.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "cost/room.h"
#include "engines/llama_server.h"
#include "host/hostmem.h"
#include "ollama_store.h"
#include "show.h"

#define VALUED_FLAGS "--context", "--sequences", "--vram-speed", "--kv-type"

struct question {
	const char *model;
	struct gb_outlook outlook;
	bool json, measure;
};

static int help(void)
{
	puts("usage: greenboost plan [OPTION...] MODEL\n\n"
	     "Estimates where a model will sit and how fast it will decode, with GreenBoost and with\n"
	     "llama.cpp's own offload. MODEL is a GGUF file, any part of a split one, or the name of\n"
	     "a model that ollama has pulled.\n\nOptions:\n"
	     "  --context TOKENS    Of all sequences together. Default: 4096.\n"
	     "  --kv-type TYPE      Of the KV cache, such as q8_0. Default: f16.\n"
	     "  --sequences COUNT   That decode at once. Default: 1.\n"
	     "  --vram SIZE, --ram SIZE, --link-speed SPEED, --ram-speed SPEED\n"
	     "                      Default: this machine's. With all four, no GPU is needed.\n"
	     "  --vram-speed SPEED  Default: the GPU's; with those four, 360 as on an RTX 3060.\n"
	     "  --measure           Measure the link and the RAM again, and remember that.\n"
	     "  --json              Print JSON.\n"
	     "  --help\n\n"
	     "A SIZE has a binary unit: 11.5G. A SPEED is in GB/s: 24.5. The options, variables and\n"
	     "config files of greenboost run apply too.");
	return gb_finish_output();
}

static int take_count(const struct gb_flag *flag, size_t most, size_t *count)
{
	char *end;

	*count = strtoull(flag->value, &end, 10);
	if (*end || !*count || *count > most)
		return gb_fail(EXIT_USAGE, "%s: bad value \"%s\": expected a number from 1 to %zu",
			       flag->name, flag->value, most);
	return GB_CONTINUE;
}

static int take_value(struct gb_outlook *outlook, const struct gb_flag *flag)
{
	struct gb_use *use = &outlook->use;

	if (!strcmp(flag->name, "--context"))
		return take_count(flag, GB_MAX_CONTEXT, &use->context);
	if (!strcmp(flag->name, "--sequences"))
		return take_count(flag, GB_MAX_SEQUENCES, &use->sequences);
	if (!strcmp(flag->name, "--vram-speed")) {
		if (gb_parse_speed(flag->value, &outlook->speeds.vram))
			return GB_CONTINUE;
		return gb_fail(EXIT_USAGE, "%s: bad value \"%s\": expected GB/s, as in 360",
			       flag->name, flag->value);
	}
	use->key_type = use->value_type = gb_type_named(flag->value);
	if (use->key_type)
		return GB_CONTINUE;
	return gb_fail(EXIT_USAGE,
		       "%s: bad value \"%s\": expected a type, such as f16, q8_0 or q4_0",
		       flag->name, flag->value);
}

static int take_argument(struct question *question, char **argv, int *at)
{
	static const char *const valued[] = { VALUED_FLAGS };
	const char *word = argv[*at];
	struct gb_flag flag;

	if (gb_is_help(word))
		return help();
	if (word[0] != '-' && question->model)
		return gb_fail(EXIT_USAGE, "one model at a time, not \"%s\" and \"%s\"",
			       question->model, word);
	if (word[0] != '-')
		question->model = word;
	question->json |= !strcmp(word, "--json");
	question->measure |= !strcmp(word, "--measure");
	if (word[0] != '-' || !strcmp(word, "--json") || !strcmp(word, "--measure"))
		return GB_CONTINUE;

	flag = gb_flag_take(argv, at);
	for (size_t i = 0; i < ARRAY_SIZE(valued); i++)
		if (!strcmp(flag.name, valued[i]))
			return flag.value ? take_value(&question->outlook, &flag) :
					    gb_fail(EXIT_USAGE, "%s needs a value", flag.name);
	return gb_flag_pass_on(&flag, GB_WORDS(VALUED_FLAGS, "--measure", "--json", "--help"),
			       "plan");
}

/* How much less RAM the shim takes in llama-server than it would in this process. */
static size_t left_for_later(void)
{
	size_t later = gb_llama_server_growth((char *[]){ "llama-server", NULL });

	if (gb_options.backend == GB_BACKEND_POOL)
		return 0;
	return sub_floor(gb_host_spare("", 0), gb_host_spare_leaving("", 0, later));
}

/* What the user gives is taken as it is, so that a plan can be for another machine. */
static int describe_machine(struct gb_outlook *outlook, bool afresh)
{
	const struct gb_options *opts = &gb_options;
	struct gb_speeds *speeds = &outlook->speeds;
	struct gb_room *room = &outlook->room;
	char missing[64];

	speeds->link = opts->link_speed;
	speeds->ram = opts->ram_speed;
	room->fast_path = opts->accel != GB_ACCEL_OFF;
	snprintf(missing, sizeof(missing), "%s%s%s%s", opts->vram == GB_UNSET ? " --vram" : "",
		 opts->ram == GB_UNSET ? " --ram" : "", speeds->link ? "" : " --link-speed",
		 speeds->ram ? "" : " --ram-speed");
	if (afresh && speeds->link && speeds->ram)
		return gb_fail(EXIT_USAGE, "--measure has nothing to measure: both speeds are set");
	if (missing[0] && (!gb_card_open() || !gb_room_find(room, opts->vram == GB_UNSET)))
		return gb_fail(EXIT_FAILURE,
			       "there is no NVIDIA GPU to ask; to plan without one, give%s",
			       missing);
	if (missing[0] && !gb_speeds_find(speeds, afresh))
		return gb_fail(EXIT_FAILURE,
			       "cannot measure the %s, perhaps for lack of free memory; give %s",
			       speeds->link ? "RAM" : "link",
			       speeds->link ? "--ram-speed" : "--link-speed");

	if (opts->vram != GB_UNSET)
		room->vram = room->engine_vram = opts->vram;
	room->ram = opts->ram != GB_UNSET ? opts->ram : sub_floor(room->ram, left_for_later());
	if (!speeds->vram)
		speeds->vram = GB_USUAL_VRAM_SPEED;
	return GB_CONTINUE;
}

static int answer(struct question *question)
{
	struct gb_outlook *outlook = &question->outlook;
	int status = describe_machine(outlook, question->measure);

	if (status != GB_CONTINUE)
		return status;
	for (int full = 0; full <= 1; full++)
		if (!gb_estimate(outlook->model, &outlook->use, &outlook->room, &outlook->speeds,
				 full, full ? &outlook->full : &outlook->empty))
			return gb_fail(EXIT_FAILURE, "%s", strerror(ENOMEM));
	if (question->json)
		gb_show_json(outlook);
	else
		gb_show_text(outlook);
	return gb_finish_output();
}

int gb_plan(int argc, char **argv)
{
	struct question question = { .outlook.use = gb_usual_use() };
	char error[GB_ERROR_MAX], blob[PATH_MAX];
	int status = GB_CONTINUE;
	struct gb_gguf *model;
	bool pulled;

	for (int at = 1; at < argc && status == GB_CONTINUE; at++)
		status = take_argument(&question, argv, &at);
	if (status != GB_CONTINUE)
		return status;
	if (!question.model)
		return gb_fail(EXIT_USAGE, "no model to plan for; see greenboost plan --help");

	/* The shim's code reads these. A model of ollama's gets that program's section. */
	pulled = access(question.model, F_OK) && errno == ENOENT && question.model[0] != '/';
	if (!gb_config_load_for((char *[]){ pulled ? "ollama" : "llama-server", NULL }, &gb_options,
				GB_SYSTEM_CONFIG, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	gb_log_level = gb_options.log;

	if (pulled && !gb_ollama_find(question.model, blob, error))
		return gb_fail(EXIT_FAILURE, "%s", error);
	question.outlook.model = model = gb_gguf_read(pulled ? blob : question.model, error);
	status = model ? answer(&question) : gb_fail(EXIT_FAILURE, "%s", error);
	gb_gguf_free(model);
	return status;
}
