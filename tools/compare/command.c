/* greenboost compare: measures a model with GreenBoost, and with llama.cpp's own best settings. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "../engine/ask.h"
#include "../flags.h"
#include "../swap/control.h"
#include "base/clock.h"
#include "base/shim.h"
#include "cost/history.h"
#include "engines/llama_server.h"
#include "results.h"

/* What someone who tunes llama.cpp leaves free of the card, in MiB. */
#define TIGHT_MARGIN "384"
/* Tokens for each sequence: a short prompt, and enough to time. */
#define LEAST_CONTEXT 128
/* Runs differ by a few percent, so a smaller lead is not worth other flags. */
#define LEAST_LEAD 1.05

static int help(void)
{
	puts("usage: greenboost compare [OPTION...] [--] PROGRAM [ARGUMENT...]\n\n"
	     "Measures a model on this card, with GreenBoost and with llama.cpp's own best settings, and\n"
	     "checks GreenBoost's output. PROGRAM is llama-server, with the arguments that you would use.\n"
	     "It is loaded up to six times, which takes a few minutes. From then on, greenboost run\n"
	     "follows the result.\n\nOptions:\n"
	     "  --json  Print JSON.\n"
	     "  --help\n\n"
	     "The options, variables and config files of greenboost run apply too.");
	return gb_finish_output();
}

static struct gb_contender *enter(struct gb_results *results, const char *name, const char *label,
				  const char *const *variables)
{
	struct gb_contender *contender = &results->contenders[results->count++];

	*contender = (struct gb_contender){ .name = name,
					    .label = label,
					    .variables = variables,
					    .timed = true,
					    .alone = results->count > GB_BY_DEFAULT };
	return contender;
}

static void enter_tight(struct gb_results *results, const char *const *variables,
			const char *loading)
{
	struct gb_contender *tight = enter(results, "engine_tight", "llama.cpp, tuned", variables);

	snprintf(tight->flags, sizeof(tight->flags), "--fit-target " TIGHT_MARGIN " %s", loading);
}

/*
 * llama.cpp would read the model from the disk for every token, which is worth the wait only if
 * GreenBoost has to as well. It must map the file, whatever the user has said, or RAM would run
 * out.
 */
static void enter_paging_engine(struct gb_results *results, struct gb_contender *by_default)
{
	const char *mapped = results->found.build.has_load_mode ? "--load-mode mmap" : "--mmap";

	if (!results->from_file) {
		by_default->failure = "too little RAM";
		return;
	}
	snprintf(by_default->flags, sizeof(by_default->flags), "%s", mapped);
	enter_tight(results, by_default->variables, mapped);
}

/* Under --vram or --headroom, the shim stays in, to tell llama.cpp of no more than those leave. */
static void enter_all(struct gb_results *results)
{
	static const char *const fast[] = { "GREENBOOST_ENABLE",
					    "on",
					    "GREENBOOST_REPORT",
					    "all",
					    "GREENBOOST_ACCEL",
					    "on",
					    NULL };
	static const char *const slow[] = { "GREENBOOST_ENABLE",
					    "on",
					    "GREENBOOST_REPORT",
					    "all",
					    "GREENBOOST_ACCEL",
					    "off",
					    NULL };
	static const char *const paging[] = { "GREENBOOST_ENABLE",
					      "on",
					      "GREENBOOST_REPORT",
					      "auto",
					      "GREENBOOST_ACCEL",
					      "on",
					      NULL };
	static const char *const limited[] = { "GREENBOOST_ENABLE", "on", "GREENBOOST_REPORT",
					       "real", NULL };
	static const char *const off[] = { "GREENBOOST_ENABLE", "off", NULL };
	const char *const *alone =
		gb_options.vram == GB_UNSET && gb_options.headroom == GB_UNSET ? off : limited;
	const struct gb_sides *planned = &results->planned;
	const struct gb_case *found = &results->found;
	struct gb_contender *contender;

	enter(results, "greenboost", "GreenBoost", results->from_file ? paging : fast);
	contender = enter(results, "in_place", "GreenBoost, --accel off", slow);
	contender->timed = false;
	if (results->from_file)
		contender->failure = "it cannot read the disk";
	contender = enter(results, "engine", "llama.cpp", alone);
	if (!planned->engine.fits) {
		enter_paging_engine(results, contender);
		return;
	}
	enter_tight(results, alone, found->build.has_load_mode ? "--load-mode none" : "--no-mmap");
	if (!found->build.has_cache || !planned->tuned.fits)
		return;
	gb_cache_flags(&planned->tuned, 0,
		       enter(results, "engine_cache", "llama.cpp, expert cache", off)->flags);
	gb_cache_flags(
		&planned->tuned, gb_cpu_share(&found->given.speeds),
		enter(results, "engine_cache_shared", "llama.cpp, with CPU share", off)->flags);
}

/* These undo an -ngl 99 or a --fit off, with which llama.cpp alone would run out of memory. */
static const char *own_offload(const struct gb_results *results)
{
	return results->found.fits_itself ? "" : "-ngl -1 --fit on";
}

/* Only --report auto counts the model's file as memory. With -ngl, even if that is slow. */
static const char *placement_for(const struct gb_results *results,
				 const struct gb_contender *contender)
{
	if (contender->alone)
		return own_offload(results);
	return results->from_file ? "-ngl 999" : "";
}

/* False if GreenBoost itself failed, which leaves nothing to compare with. */
static bool run_all(struct gb_results *results)
{
	for (size_t i = 0; i < results->count; i++) {
		struct gb_contender *contender = &results->contenders[i];
		uint64_t start = gb_now();

		if (contender->failure)
			continue;
		fprintf(stderr, "[%zu/%zu] %s\n", i + 1, results->count, contender->label);
		gb_run_contender(&results->course, placement_for(results, contender), contender);
		fprintf(stderr, "      %s after %.0f s",
			contender->failure ? contender->failure : "done",
			(double)(gb_now() - start) / GB_SECOND);
		if (contender->rates.decode)
			fprintf(stderr, ": %.1f tokens/s", contender->rates.decode);
		fputc('\n', stderr);
		if (results->contenders[GB_WITH_SHIM].failure)
			return false;
	}
	return true;
}

static enum gb_agreement agreement_of(const struct gb_contender *fast,
				      const struct gb_contender *slow)
{
	if (!fast->answer || !slow->answer || !fast->accelerated)
		return GB_UNCHECKED;
	return strcmp(fast->answer, slow->answer) ? GB_DIFFERS : GB_AGREES;
}

static void suggest_fastest(struct gb_results *results)
{
	struct gb_verdict *verdict = &results->verdict;
	struct gb_rates best =
		results->contenders[verdict->told == GB_TOLD_REAL ? GB_BY_DEFAULT : GB_WITH_SHIM]
			.rates;
	const char *first = own_offload(results);
	double lead = LEAST_LEAD;

	verdict->flags[0] = '\0';
	for (size_t i = GB_BY_DEFAULT; best.decode && i < results->count; i++) {
		const struct gb_contender *contender = &results->contenders[i];

		if (!contender->failure && gb_gain(contender->rates, best) > lead) {
			lead = gb_gain(contender->rates, best);
			snprintf(verdict->flags, sizeof(verdict->flags), "%s%s%.100s", first,
				 *first && contender->flags[0] ? " " : "", contender->flags);
		}
	}
}

/* --report auto does not choose under --disk or --peer, and their speeds would mislead it without.
 */
static void conclude(struct gb_results *results)
{
	const struct gb_contender *contenders = results->contenders;
	struct gb_rates ours = contenders[GB_WITH_SHIM].rates,
			engine = contenders[GB_BY_DEFAULT].rates;
	struct gb_premises *given = &results->found.given;
	struct gb_history *history = &given->history;

	if (results->from_file) {
		results->agreement = GB_NO_REFERENCE;
		history->paged_ours = engine.decode ? ours : (struct gb_rates){ 0 };
		history->paged_engine = engine;
	} else {
		results->agreement =
			agreement_of(&contenders[GB_WITH_SHIM], &contenders[GB_IN_PLACE]);
		history->ours = ours;
		history->engine = engine;
		history->differs = results->agreement == GB_DIFFERS;
	}
	if (!gb_options.disk[0] && !gb_options.peer && engine.decode) {
		results->remembered = gb_history_note_speeds(given);
		if (!results->remembered)
			gb_fail(0, "cannot write the result to the cache directory: %s",
				strerror(errno));
	}
	gb_judge(&results->found, &results->verdict);
	suggest_fastest(results);
}

/* For the context that the runs get. With no -c, GreenBoost would choose a longer one. */
static bool plan_runs(struct gb_results *results)
{
	struct gb_premises given = results->found.given;
	struct gb_sides *planned = &results->planned;
	struct gb_paged_estimate paged;
	struct gb_estimate estimate;

	given.needs = gb_needs_at(&given.needs, results->course.context);
	given.work.least_context = 0;
	if (!gb_estimate(&given, &estimate))
		return false;
	*planned = estimate.at[GB_EMPTY];
	if (!results->from_file)
		return true;
	if (!gb_estimate_paged(&given, &paged))
		return false;
	planned->prompt_speed = paged.ours.prompt;
	planned->speed[GB_HITS_EXPECTED] = paged.ours.decode;
	planned->engine_prompt_speed = paged.engine.prompt;
	planned->engine_speed = paged.engine.decode;
	return true;
}

static int check_case(struct gb_results *results)
{
	const struct gb_estimate *estimate = &results->verdict.estimate;
	struct gb_case *found = &results->found;
	struct gb_history *history = &found->given.history;

	*history = (struct gb_history){ .knows_locality = history->knows_locality,
					.locality = history->locality };
	gb_judge(found, &results->verdict);
	if (!results->verdict.estimated)
		return gb_fail(EXIT_FAILURE, "%s; leave those out, and compare will try its own",
			       results->verdict.reason);
	if (!found->build.has_fit)
		return gb_fail(EXIT_FAILURE,
			       "this llama.cpp has no --fit, with which to find its own offload");
	if (estimate->choice == GB_CHOICE_FITS || !gb_split_ram(&estimate->at[GB_EMPTY].engine))
		return gb_fail(EXIT_FAILURE,
			       "the model fits in VRAM, so there is nothing to compare");
	results->from_file =
		estimate->choice == GB_CHOICE_TOO_LARGE && !gb_options.disk[0] && !gb_options.peer;
	if (results->from_file && !results->verdict.paged.ours.decode)
		return gb_fail(
			EXIT_FAILURE,
			"the model does not fit in VRAM and RAM together, and cannot run from its file; greenboost plan says what would help");
	if (estimate->engine_context < LEAST_CONTEXT * found->given.work.sequences)
		return gb_fail(EXIT_FAILURE, "each slot needs a context of %d tokens at least",
			       LEAST_CONTEXT);
	results->course.context = estimate->engine_context;
	results->course.sequences = found->given.work.sequences;
	return plan_runs(results) ? GB_CONTINUE :
				    gb_fail(EXIT_FAILURE, "there was no memory for an estimate");
}

static int compare(char **argv, bool json)
{
	static struct gb_results results;
	int status;

	if (!gb_is_llama_server(argv))
		return gb_fail(EXIT_USAGE, "%s is not llama-server, which compare needs", argv[0]);
	gb_swap_make_way();
	status = gb_ask_engine(argv, false, &results.found);
	if (status == GB_CONTINUE)
		status = check_case(&results);
	if (status != GB_CONTINUE)
		return status;

	results.course.argv = argv;
	enter_all(&results);
	if (!run_all(&results))
		return gb_fail(EXIT_FAILURE, "%s failed under GreenBoost: %s", argv[0],
			       results.contenders[GB_WITH_SHIM].failure);
	conclude(&results);
	if (json)
		gb_results_json(&results);
	else
		gb_results_text(&results);
	status = gb_finish_output();
	return results.agreement == GB_DIFFERS ? EXIT_FAILURE : status;
}

int gb_compare_speeds(int argc, char **argv)
{
	int at, status = GB_CONTINUE;
	bool json = false;

	for (at = 1; at < argc && argv[at][0] == '-' && status == GB_CONTINUE; at++) {
		struct gb_flag flag;

		if (!strcmp(argv[at], "--")) {
			at++;
			break;
		}
		if (gb_is_help(argv[at]))
			return help();
		if (!strcmp(argv[at], "--json")) {
			json = true;
			continue;
		}
		flag = gb_flag_take(argv, &at);
		status = gb_flag_pass_on(&flag, GB_WORDS("--json", "--help"), "compare");
	}
	if (status != GB_CONTINUE)
		return status;
	if (at >= argc)
		return gb_fail(EXIT_USAGE, "no program to measure; see greenboost compare --help");
	return compare(argv + at, json);
}
