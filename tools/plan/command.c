/* greenboost plan: what the cost model says of a model, without loading it. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../cards.h"
#include "../commands.h"
#include "../engine/ask.h"
#include "../flags.h"
#include "base/config.h"
#include "base/log.h"
#include "base/shim.h"
#include "base/size.h"
#include "cost/history.h"
#include "cost/measure.h"
#include "cost/room.h"
#include "engines/llama_server.h"
#include "engines/report.h"
#include "ollama_store.h"
#include "show.h"

#define VALUED_FLAGS "--context", "-c", "--sequences", "--vram-speed", "--kv-type"

struct question {
	const char *model;
	char **program; /* or a command line */
	struct gb_use use;
	const char *sizing_flag; /* one that has changed that */
	size_t vram_speed;
	bool json, measure;
};

static int help(void)
{
	puts("usage: greenboost plan [OPTION...] MODEL\n"
	     "       greenboost plan [OPTION...] -- PROGRAM [ARGUMENT...]\n\n"
	     "Estimates where a model will sit and how fast it will run, with GreenBoost and with\n"
	     "llama.cpp's own offload, and loads no weights. PROGRAM is your llama-server or llama-cli,\n"
	     "which gives exact sizes. Without it they are estimated: MODEL is a GGUF file, any part of\n"
	     "a split one, or the name of a model that ollama has pulled.\n\nOptions:\n"
	     "  --context TOKENS    For MODEL, of all sequences together: 8192 or 32k. Also -c.\n"
	     "                      Default: 4096.\n"
	     "  --kv-type TYPE      For MODEL, of the KV cache, such as q8_0. Default: f16.\n"
	     "  --sequences COUNT   For MODEL, that decode at once. Default: 1.\n"
	     "  --vram SIZE, --ram SIZE, --link-speed SPEED, --ram-speed SPEED\n"
	     "                      Default: this machine's. With all four, MODEL needs no GPU.\n"
	     "  --vram-speed SPEED  Default: the GPU's; with those four, 360 as on an RTX 3060.\n"
	     "  --disk-speed SPEED  Default: measured on a model that is too large for RAM.\n"
	     "  --measure           Measure the link and the RAM again, and remember that.\n"
	     "  --json              Print JSON.\n"
	     "  --help\n\n"
	     "A SIZE has a binary unit: 11.5G. A SPEED is in GB/s: 24.5. The options, variables and\n"
	     "config files of greenboost run apply too.");
	return gb_finish_output();
}

/* A k after the number stands for 1024. */
static int take_count(const struct gb_flag *flag, size_t most, size_t *count)
{
	char *end;

	*count = strtoull(flag->value, &end, 10);
	if (same_word(end, "k") && *count <= most) {
		*count *= KiB;
		end++;
	}
	if (*end || !*count || *count > most)
		return gb_fail(EXIT_USAGE, "%s: bad value \"%s\": expected a number from 1 to %zu",
			       flag->name, flag->value, most);
	return GB_CONTINUE;
}

static int take_value(struct question *question, const struct gb_flag *flag)
{
	struct gb_use *use = &question->use;

	if (!strcmp(flag->name, "--context") || !strcmp(flag->name, "-c"))
		return take_count(flag, GB_MAX_CONTEXT, &use->context);
	if (!strcmp(flag->name, "--sequences"))
		return take_count(flag, GB_MAX_SEQUENCES, &use->sequences);
	if (!strcmp(flag->name, "--vram-speed")) {
		if (gb_parse_speed(flag->value, &question->vram_speed))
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
	for (size_t i = 0; i < ARRAY_SIZE(valued); i++) {
		if (strcmp(flag.name, valued[i]) != 0)
			continue;
		if (strcmp(flag.name, "--vram-speed") != 0)
			question->sizing_flag = valued[i];
		return flag.value ? take_value(question, &flag) :
				    gb_fail(EXIT_USAGE, "%s needs a value", flag.name);
	}
	return gb_flag_pass_on(&flag, GB_WORDS(VALUED_FLAGS, "--measure", "--json", "--help"),
			       "plan");
}

/* By how much a llama-server's own memory would grow. */
static size_t growth_of(const struct gb_premises *given)
{
	char *argv[] = { "llama-server", NULL };
	struct gb_settings settings = gb_settings_open(argv);
	size_t sequences = given->work.sequences;
	size_t growth = gb_llama_server_growth(&settings) +
			gb_llama_server_checkpoints(&settings, &given->needs, sequences);

	gb_settings_close(&settings);
	return growth;
}

/* What the user gives is taken as it is, so that a plan can be for another machine. */
static int describe_machine(struct gb_premises *given, bool afresh)
{
	const struct gb_options *opts = &gb_options;
	struct gb_speeds *speeds = &given->speeds;
	struct gb_room *room = &given->room;
	char missing[64];

	speeds->link = opts->link_speed;
	speeds->ram = opts->ram_speed;
	room->fast_path = opts->accel != GB_ACCEL_OFF;
	room->disk = opts->disk_size;
	snprintf(missing, sizeof(missing), "%s%s%s%s", opts->vram == GB_UNSET ? " --vram" : "",
		 opts->ram == GB_UNSET ? " --ram" : "", speeds->link ? "" : " --link-speed",
		 speeds->ram ? "" : " --ram-speed");
	if (afresh && speeds->link && speeds->ram)
		return gb_fail(EXIT_USAGE, "--measure has nothing to measure: both speeds are set");
	if (missing[0] &&
	    (!gb_card_open() || !gb_room_find(room, opts->vram == GB_UNSET ? SIZE_MAX : 1,
					      GB_FIT_MARGIN, growth_of(given))))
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
	if (opts->ram != GB_UNSET)
		room->ram = opts->ram;
	room->engine_ram = max_size(room->engine_ram, room->ram);
	room->ram = sub_floor(room->ram, room->kept_ram);
	if (!speeds->fetch)
		speeds->fetch = speeds->link;
	if (!speeds->vram)
		speeds->vram = GB_USUAL_VRAM_SPEED;
	/* What has been learned here says nothing of another machine's speeds. */
	given->history = gb_history_read(given);
	if (opts->link_speed || opts->ram_speed)
		given->history =
			(struct gb_history){ .knows_locality = given->history.knows_locality,
					     .locality = given->history.locality };
	return GB_CONTINUE;
}

/* As for the newest llama-server, given no more than the context. */
static int read_model(const struct question *question, struct gb_outlook *outlook)
{
	bool pulled = access(question->model, F_OK) && errno == ENOENT && question->model[0] != '/';
	struct gb_case *found = &outlook->found;
	char error[GB_ERROR_MAX], blob[PATH_MAX];
	struct gb_gguf *model;
	bool sized;
	int status;

	/* The shim's code reads these. A model of ollama's gets that program's section. */
	if (!gb_config_load_for((char *[]){ pulled ? "ollama" : "llama-server", NULL }, &gb_options,
				GB_SYSTEM_CONFIG, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	gb_log_level = gb_options.log;
	if (pulled && !gb_ollama_find(question->model, blob, error))
		return gb_fail(EXIT_FAILURE, "%s", error);
	model = gb_gguf_read(pulled ? blob : question->model, error);
	if (!model)
		return gb_fail(EXIT_FAILURE, "%s", error);

	*found = (struct gb_case){
		.sizes = GB_SIZES_ESTIMATED,
		.given.work = { .sequences = question->use.sequences, .margin = GB_FIT_MARGIN },
		.build = { .has_fit = true, .has_cache = !pulled, .has_load_mode = true },
		.fits_itself = true,
		.ram_advice = "free some RAM"
	};
	sized = gb_needs_of(model, &question->use, &found->given.needs);
	outlook->lacking = model->missing;
	gb_gguf_free(model);
	if (!sized)
		return gb_fail(EXIT_FAILURE, "%s", strerror(ENOMEM));
	status = describe_machine(&found->given, question->measure);
	if (status != GB_CONTINUE || !gb_report_follows_estimate())
		return status;
	gb_judge(found, &outlook->verdict);
	found->given.speeds.disk = gb_options.disk_speed;
	if (outlook->verdict.wants_disk && !gb_options.disk_speed && !outlook->lacking)
		found->given.speeds.disk = gb_measure_disk(pulled ? blob : question->model);
	return GB_CONTINUE;
}

static int answer(const struct question *question)
{
	struct gb_outlook outlook = { 0 };
	int status = question->program ?
			     gb_ask_engine(question->program, question->measure, &outlook.found) :
			     read_model(question, &outlook);

	if (status == GB_CONTINUE) {
		/* It is then another card, whose arithmetic is not known. */
		if (question->vram_speed) {
			outlook.found.given.speeds.vram = question->vram_speed;
			outlook.found.given.speeds.cycles = 0;
		}
		gb_judge(&outlook.found, &outlook.verdict);
		if (question->json)
			gb_show_json(&outlook);
		else
			gb_show_text(&outlook);
		status = gb_finish_output();
	}
	free(outlook.found.given.needs.weights.layout);
	return status;
}

int gb_plan(int argc, char **argv)
{
	struct question question = { .use = gb_usual_use() };
	int status = GB_CONTINUE;

	for (int at = 1; at < argc && status == GB_CONTINUE && !question.program; at++) {
		if (!strcmp(argv[at], "--"))
			question.program = argv + at + 1;
		else
			status = take_argument(&question, argv, &at);
	}
	if (status != GB_CONTINUE)
		return status;
	if (question.program ? !*question.program : !question.model)
		return gb_fail(EXIT_USAGE,
			       "no model or program to plan for; see greenboost plan --help");
	if (question.program && (question.model || question.sizing_flag))
		return gb_fail(EXIT_USAGE, "%s cannot go with a program, whose own flags say that",
			       question.model ? question.model : question.sizing_flag);
	return answer(&question);
}
