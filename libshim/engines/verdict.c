#include "engines/verdict.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/size.h"

GB_PRINTF(4, 5)
static void rule(struct gb_verdict *verdict, enum gb_told told, int level, const char *fmt, ...)
{
	va_list args;

	verdict->told = told;
	verdict->level = level;
	va_start(args, fmt);
	vsnprintf(verdict->reason, sizeof(verdict->reason), fmt, args);
	va_end(args);
}

const char *gb_slow_path_cause(const struct gb_llama_build *build)
{
	if (build->hidden)
		return "the ggml in this static program is not recognised, so there is no fast path "
		       "(llama.cpp's builds with shared libraries have one)";
	if (build->foreign)
		return "the tensors of this ggml, as of ik_llama.cpp's, are not recognised, so there "
		       "is no fast path";
	return build->failed ? "the fast path has failed on this build of llama.cpp" : NULL;
}

/* In hundredths, because the program may have chosen a locale with a decimal comma. */
void gb_cache_flags(const struct gb_split *split, double cpu_share, char flags[GB_REASON_MAX / 2])
{
	int length = snprintf(flags, GB_REASON_MAX / 2,
			      "--cpu-moe --load-mode none --moe-cache-mib %zu", split->cache / MiB);

	if (cpu_share > 0)
		snprintf(flags + length, GB_REASON_MAX / 2 - (size_t)length,
			 " --moe-cache-cpu-share 0.%02d", (int)(cpu_share * 100));
}

/* What would give the placement back to the engine, or NULL if it has it. */
static const char *obstacle(const struct gb_case *found)
{
	if (found->old_ollama)
		return "use --report real, or ollama 0.30 or later, which can choose for each model";
	if (!found->fits_itself)
		return "leave out -ngl, -ts and --fit off";
	return found->build.has_fit ? NULL : "give this build of llama.cpp a lower -ngl";
}

static void compare_speeds(const struct gb_case *found, struct gb_verdict *verdict)
{
	const struct gb_history *history = &found->given.history;
	const struct gb_estimate *estimate = &verdict->estimate;
	char speeds[GB_REASON_MAX / 2];

	snprintf(speeds, sizeof(speeds),
		 "%sthe engine's own offload should decode %.1f tokens/s, and GreenBoost %.1f",
		 history->ours.decode ? "by greenboost compare, " : "", estimate->engine.decode,
		 estimate->ours.decode);
	if (history->differs)
		rule(verdict, obstacle(found) ? verdict->told : GB_TOLD_REAL, GB_LOG_NOTICE,
		     "greenboost compare found that the fast path changes this model's output");
	else if (estimate->choice == GB_CHOICE_ENGINE && !obstacle(found))
		rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE, "%s", speeds);
	else if (estimate->choice == GB_CHOICE_ENGINE &&
		 estimate->engine.decode > estimate->ours.decode)
		rule(verdict, verdict->told, GB_LOG_NOTICE, "%s; for the first, %s", speeds,
		     obstacle(found));
	else if (estimate->engine.decode)
		rule(verdict, verdict->told, GB_LOG_INFO, "%s", speeds);
}

/* A prediction does not overrule speeds that were measured. */
static void suggest_cache(const struct gb_case *found, struct gb_verdict *verdict)
{
	const struct gb_estimate *estimate = &verdict->estimate;
	const struct gb_sides *usual = &estimate->at[GB_USUAL];
	struct gb_rates chosen = verdict->told == GB_TOLD_REAL ? estimate->engine : estimate->ours;

	if (found->build.has_cache && !found->given.history.ours.decode && estimate->tuned.decode &&
	    chosen.decode && gb_gain(estimate->tuned, chosen) > GB_LEAST_GAIN)
		gb_cache_flags(&usual->tuned, usual->cpu_share, verdict->flags);
}

/* The disk serves only the first of several GPUs. Old ollama does not hold its file open. */
static bool may_page(const struct gb_case *found, struct gb_paged_estimate *paged)
{
	const struct gb_premises *given = &found->given;

	return given->room.fast_path && given->room.gpus <= 1 && !found->old_ollama &&
	       !given->history.differs && given->room.disk >= given->needs.weights.size &&
	       gb_estimate_paged(given, paged) && paged->fits;
}

static void weigh_too_large(const struct gb_case *found, struct gb_verdict *verdict)
{
	const struct gb_paged_estimate *paged = &verdict->paged;
	const struct gb_premises *given = &found->given;

	verdict->wants_disk = may_page(found, &verdict->paged) && !given->speeds.disk;
	if (!paged->ours.decode) {
		if (!obstacle(found))
			rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE,
			     "the model and its context do not fit in %s of VRAM and %s of RAM (%s, or use --disk)",
			     GB_SIZE(given->room.vram), GB_SIZE(given->room.ram),
			     found->ram_advice);
		return;
	}
	verdict->from_file =
		obstacle(found) || gb_wins(paged->ours, paged->engine, paged->measured);
	rule(verdict, verdict->from_file ? verdict->told : GB_TOLD_REAL,
	     verdict->from_file ? GB_LOG_INFO : GB_LOG_NOTICE,
	     "%swith %s of the model on disk, the engine's own offload should decode %.1f tokens/s and "
	     "read prompts at %.0f, and GreenBoost %.1f and %.0f",
	     paged->measured ? "by greenboost compare, " : "", GB_SIZE(paged->on_disk),
	     paged->engine.decode, paged->engine.prompt, paged->ours.decode, paged->ours.prompt);
}

static void weigh(const struct gb_case *found, struct gb_verdict *verdict)
{
	const struct gb_premises *given = &found->given;
	const char *slow = gb_slow_path_cause(&found->build);
	enum gb_choice choice = verdict->estimate.choice;

	verdict->told = given->work.least_context ? GB_TOLD_OFFER : GB_TOLD_ALL;
	/*
	 * llama.cpp gives each GPU layers by its size, so with RAM added a smaller one would spill.
	 */
	if (choice == GB_CHOICE_FITS && !given->work.least_context && given->room.gpus <= 1)
		return;
	if (!gb_split_ram(&verdict->estimate.at[GB_EMPTY].engine)) {
		/* The context of ollama's runner is only a guess. */
		if (!found->old_ollama)
			rule(verdict, GB_TOLD_REAL, GB_LOG_INFO,
			     "the engine can fit the model in VRAM");
	} else if (choice == GB_CHOICE_TOO_LARGE) {
		weigh_too_large(found, verdict);
	} else if (choice != GB_CHOICE_FITS && slow && !obstacle(found)) {
		rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE, "%s", slow);
	} else if (choice == GB_CHOICE_ENGINE || choice == GB_CHOICE_GREENBOOST) {
		verdict->wants_speeds = !verdict->estimate.ours.decode;
		if (!verdict->wants_speeds)
			compare_speeds(found, verdict);
		suggest_cache(found, verdict);
	}
}

/* With the real size, llama.cpp does as it does without the shim, and what it insists on spills. */
static void do_without_sizes(const struct gb_case *found, struct gb_verdict *verdict)
{
	const char *problem = found->problem[0] ? found->problem : "the model's size is not known";

	if (found->old_ollama)
		rule(verdict, GB_TOLD_ALL, GB_LOG_NOTICE,
		     "%.200s; reporting all memory, with no estimate", problem);
	else
		rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE, "%.250s", problem);
}

void gb_judge(const struct gb_case *found, struct gb_verdict *verdict)
{
	*verdict = (struct gb_verdict){ .told = GB_TOLD_ALL };
	/* Nothing is known of how such a program uses the size, so it gets the real one. */
	if (found->build.hidden || found->build.foreign) {
		verdict->estimated = !found->on_cpu && found->sizes != GB_SIZES_UNKNOWN &&
				     gb_estimate(&found->given, &verdict->estimate);
		rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE, "%s", gb_slow_path_cause(&found->build));
	} else if (found->on_cpu) {
		rule(verdict, GB_TOLD_REAL, GB_LOG_INFO,
		     "llama.cpp's settings put part of the model on the CPU");
	} else if (found->sizes == GB_SIZES_UNKNOWN) {
		do_without_sizes(found, verdict);
	} else if (!gb_estimate(&found->given, &verdict->estimate)) {
		*verdict = (struct gb_verdict){ 0 };
		rule(verdict, GB_TOLD_REAL, GB_LOG_NOTICE, "there was no memory for an estimate");
	} else {
		verdict->estimated = true;
		weigh(found, verdict);
	}
}
