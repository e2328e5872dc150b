#include "ask.h"

#include <stdlib.h>
#include <string.h>

#include "../cards.h"
#include "../commands.h"
#include "../flags.h"
#include "base/config.h"
#include "base/log.h"
#include "base/shim.h"
#include "child.h"
#include "engines/inquiry.h"

/* A dry run takes a second or two, but CUDA may have to compile kernels first. */
#define PATIENCE 300

static void measure(void *data)
{
	struct gb_speeds *speeds = data;

	if (gb_card_open())
		gb_speeds_find(speeds, true);
}

/* With --fit off there would be no dry run. Sizing alone cannot undo what the user has placed. */
static bool has_turned_fit_off(char *const *argv)
{
	struct gb_settings settings = gb_settings_open(argv);
	bool off = gb_fit_is_off(&settings);

	gb_settings_close(&settings);
	return off;
}

static int explain_silence(const char *program, enum gb_child_state state)
{
	if (state == GB_CHILD_LATE)
		return gb_fail(EXIT_FAILURE, "%s has not sized a model in %d s", program, PATIENCE);
	if (state == GB_CHILD_SERVES)
		return gb_fail(
			EXIT_FAILURE,
			"%s started without sizing a model for the GPU; it needs a model, and a build with CUDA",
			program);
	gb_child_show_end();
	return gb_fail(EXIT_FAILURE, "%s ended without sizing a model for the GPU", program);
}

static int check(const char *program, const struct gb_answer *answer)
{
	const struct gb_speeds *speeds = &answer->found.given.speeds;

	if (!answer->generates)
		return gb_fail(
			EXIT_FAILURE,
			"%s is not a llama.cpp that generates text, so there is no choice to make",
			program);
	if (!answer->served)
		return gb_fail(EXIT_FAILURE,
			       "GreenBoost cannot serve this GPU; see greenboost doctor");
	if (answer->found.sizes == GB_SIZES_UNKNOWN && !answer->found.on_cpu)
		return gb_fail(
			EXIT_FAILURE, "%s",
			answer->found.problem[0] ?
				answer->found.problem :
				"this llama.cpp shows no sizes; name the model's file with -m");
	if (!speeds->link || !speeds->ram)
		return gb_fail(EXIT_FAILURE,
			       "cannot measure the %s, perhaps for lack of free memory; give %s",
			       speeds->link ? "RAM" : "link",
			       speeds->link ? "--ram-speed" : "--link-speed");
	return GB_CONTINUE;
}

static int inquire(char *const *argv, struct gb_case *found)
{
	bool fit_off = has_turned_fit_off(argv);
	enum gb_child_state state;
	struct gb_answer answer;
	int status;

	if (!gb_child_prepare() ||
	    !gb_child_start(argv, fit_off ? "--fit on" : "",
			    GB_WORDS(GB_INQUIRY, gb_child_path(GB_CHILD_ANSWER),
				     "GREENBOOST_ENABLE", "on")))
		return EXIT_OWN_FAILURE;
	state = gb_child_wait(PATIENCE);
	gb_child_stop();
	if (!gb_inquiry_read(gb_child_path(GB_CHILD_ANSWER), &answer))
		return explain_silence(argv[0], state);

	status = check(argv[0], &answer);
	if (status != GB_CONTINUE) {
		free(answer.found.given.needs.weights.layout);
		return status;
	}
	*found = answer.found;
	found->fits_itself &= !fit_off;
	return GB_CONTINUE;
}

int gb_ask_engine(char *const *argv, bool afresh, struct gb_case *found)
{
	size_t totals[GB_MAX_DEVICES];
	char error[GB_ERROR_MAX];
	struct gb_speeds speeds;

	if (!gb_config_load_for(argv, &gb_options, GB_SYSTEM_CONFIG, error))
		return gb_fail(EXIT_USAGE, "%s", error);
	gb_log_level = gb_options.log;
	speeds = (struct gb_speeds){ .link = gb_options.link_speed, .ram = gb_options.ram_speed };
	if (afresh && speeds.link && speeds.ram)
		return gb_fail(EXIT_USAGE, "--measure has nothing to measure: both speeds are set");
	if (!gb_card_sizes(totals))
		return gb_fail(
			EXIT_FAILURE,
			"there is no NVIDIA GPU for %s to size its model for; see greenboost doctor",
			argv[0]);
	/* In a child, whose context is gone before the engine asks what is free. */
	if (afresh)
		gb_ask_apart(measure, &speeds, sizeof(speeds));
	return inquire(argv, found);
}
