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
#define THOUSAND 1000.0
#define TEXT_MAX 256

static char *routing_path(const struct gb_needs *needs)
{
	return gb_memo_path("routing-%zu-%zu-%zu", needs->layers, needs->matrices, needs->experts);
}

static char *speeds_path(const struct gb_premises *given)
{
	const struct gb_needs *needs = &given->needs;

	return gb_memo_path("compared-%s-%zu-%zu-%zu-%zu-%zu", GB_VERSION, needs->matrices,
			    needs->experts, needs->kv, given->work.sequences, given->work.drafted);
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

static void read_speeds(const struct gb_premises *given, struct gb_history *history)
{
	char *path = speeds_path(given), text[TEXT_MAX];
	size_t vram, differs, now = given->room.vram;
	struct gb_history found = *history;

	if (gb_memo_read(path, SPEEDS_DAYS, text, sizeof(text)) &&
	    gb_memo_number(text, "vram", &vram) && gb_memo_number(text, "differs", &differs) &&
	    max_size(vram, now) - min_size(vram, now) <= vram / VRAM_TOLERANCE &&
	    read_rate(text, "greenboost_prompt", &found.ours.prompt) &&
	    read_rate(text, "greenboost_decode", &found.ours.decode) &&
	    read_rate(text, "engine_prompt", &found.engine.prompt) &&
	    read_rate(text, "engine_decode", &found.engine.decode)) {
		found.differs = differs;
		*history = found;
	}
	free(path);
}

struct gb_history gb_history_read(const struct gb_premises *given)
{
	struct gb_history history = { 0 };

	read_routing(&given->needs, &history);
	/* They were measured with the fast path. */
	if (given->room.fast_path)
		read_speeds(given, &history);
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
	char text[TEXT_MAX];

	snprintf(text, sizeof(text),
		 "vram %zu\ndiffers %d\ngreenboost_prompt %zu\ngreenboost_decode %zu\n"
		 "engine_prompt %zu\nengine_decode %zu\n",
		 given->room.vram, history->differs, thousandths(history->ours.prompt),
		 thousandths(history->ours.decode), thousandths(history->engine.prompt),
		 thousandths(history->engine.decode));
	return write_and_free(speeds_path(given), text);
}
