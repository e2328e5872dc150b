/* The files hold integers, because the program may have chosen a locale with a decimal comma. */
#include "cost/history.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "host/memo.h"

/* A hit rate that has made the shim stand aside is not measured again until it has expired. */
#define ROUTING_DAYS 7
#define SPEEDS_DAYS 90
/* Speeds hold while the VRAM budget is within this fraction of what it was. */
#define VRAM_TOLERANCE 10
/* The same for RAM, if the model is read from its file. That comes and goes with other programs. */
#define RAM_TOLERANCE 4
#define THOUSAND 1000.0
#define TEXT_MAX 256

static char *routing_path(const struct gb_needs *needs)
{
	return gb_memo_path("routing-%zu-%zu-%zu", needs->layers, needs->matrices, needs->experts);
}

static char *speeds_path(const struct gb_premises *given, bool paged)
{
	const struct gb_needs *needs = &given->needs;

	return gb_memo_path("compared-%s-%zu-%zu-%zu-%zu-%zu%s", GB_VERSION, needs->matrices,
			    needs->experts, needs->kv, given->work.sequences, given->work.drafted,
			    paged ? "-paged" : "");
}

static size_t thousandths(double value)
{
	return (size_t)(value * THOUSAND + 0.5);
}

static void read_routing(const struct gb_needs *needs, struct gb_history *history)
{
	char *path = routing_path(needs), text[TEXT_MAX];
	size_t above_uniform;

	history->knows_locality = gb_memo_read(path, ROUTING_DAYS, text, sizeof(text)) &&
				  gb_memo_number(text, "locality", &above_uniform);
	if (history->knows_locality)
		history->locality = GB_UNIFORM_ROUTING + (double)above_uniform / THOUSAND;
	free(path);
}

static bool read_rate(const char *text, const char *name, double *rate)
{
	size_t number = 0;

	gb_memo_number(text, name, &number);
	*rate = (double)number / THOUSAND;
	return number;
}

static bool was_near(const char *text, const char *name, size_t now, size_t tolerance)
{
	size_t then;

	return gb_memo_number(text, name, &then) &&
	       max_size(then, now) - min_size(then, now) <= then / tolerance;
}

static void read_speeds(const struct gb_premises *given, bool paged, struct gb_history *history)
{
	char *path = speeds_path(given, paged), text[TEXT_MAX];
	struct gb_rates ours, engine;
	size_t differs;

	if (gb_memo_read(path, SPEEDS_DAYS, text, sizeof(text)) &&
	    gb_memo_number(text, "differs", &differs) &&
	    was_near(text, "vram", given->room.vram, VRAM_TOLERANCE) &&
	    (!paged || was_near(text, "host", gb_room_all_ram(&given->room), RAM_TOLERANCE)) &&
	    read_rate(text, "greenboost_prompt", &ours.prompt) &&
	    read_rate(text, "greenboost_decode", &ours.decode) &&
	    read_rate(text, "engine_prompt", &engine.prompt) &&
	    read_rate(text, "engine_decode", &engine.decode)) {
		history->differs |= differs != 0;
		*(paged ? &history->paged_ours : &history->ours) = ours;
		*(paged ? &history->paged_engine : &history->engine) = engine;
	}
	free(path);
}

struct gb_history gb_history_read(const struct gb_premises *given)
{
	struct gb_history history = { 0 };

	read_routing(&given->needs, &history);
	/* They were measured with the fast path. */
	if (given->room.fast_path) {
		read_speeds(given, false, &history);
		read_speeds(given, true, &history);
	}
	return history;
}

static bool write_and_free(char *path, const char *text)
{
	bool written = path && gb_memo_write(path, text);
	int err = path ? errno : ENOENT;

	free(path);
	errno = err;
	return written;
}

bool gb_history_note_locality(const struct gb_needs *needs, double locality)
{
	char text[TEXT_MAX];

	snprintf(text, sizeof(text), "locality %zu\n", thousandths(locality - GB_UNIFORM_ROUTING));
	return write_and_free(routing_path(needs), text);
}

bool gb_history_note_speeds(const struct gb_premises *given)
{
	const struct gb_history *history = &given->history;
	bool paged = history->paged_ours.decode > 0;
	struct gb_rates ours = paged ? history->paged_ours : history->ours;
	struct gb_rates engine = paged ? history->paged_engine : history->engine;
	char text[TEXT_MAX];

	snprintf(text, sizeof(text),
		 "vram %zu\nhost %zu\ndiffers %d\ngreenboost_prompt %zu\ngreenboost_decode %zu\n"
		 "engine_prompt %zu\nengine_decode %zu\n",
		 given->room.vram, gb_room_all_ram(&given->room), history->differs,
		 thousandths(ours.prompt), thousandths(ours.decode), thousandths(engine.prompt),
		 thousandths(engine.decode));
	return write_and_free(speeds_path(given, paged), text);
}
