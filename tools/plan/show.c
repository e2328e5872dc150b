#include "show.h"

#include <stdio.h>
#include <string.h>

#include "base/shim.h"
#include "base/size.h"
#include "engines/report.h"

#define LABEL "%-34s"
#define CELL "%15s"

static void show_size(size_t size)
{
	printf(CELL, size ? GB_SIZE(size) : "-");
}

static void show_row(const char *label, struct gb_share empty, struct gb_share full)
{
	if (!empty.vram && !empty.ram && !full.vram && !full.ram)
		return;
	printf("%-19s", label);
	show_size(empty.vram);
	show_size(empty.ram);
	show_size(full.vram);
	show_size(full.ram);
	putchar('\n');
}

static void show_vram_row(const char *label, size_t empty, size_t full)
{
	show_row(label, (struct gb_share){ .vram = empty }, (struct gb_share){ .vram = full });
}

static struct gb_share total_of(const struct gb_split *split)
{
	return (struct gb_share){ gb_split_vram(split), gb_split_ram(split) };
}

static void show_tiers(const struct gb_split *empty, const struct gb_split *full)
{
	printf("\n%-19s%30s%30s\n", "Memory", "With an empty context", "With a full one");
	printf("%-19s" CELL CELL CELL CELL "\n", "", "VRAM", "RAM", "VRAM", "RAM");
	show_row("  Weights", empty->weights, full->weights);
	show_row("  Experts", empty->experts, full->experts);
	show_vram_row("  Expert cache", empty->cache, full->cache);
	show_row("  KV cache", empty->kv, full->kv);
	show_vram_row("  Scratch", empty->scratch, full->scratch);
	show_vram_row("  Staging", empty->buffers, full->buffers);
	show_row("  Total", total_of(empty), total_of(full));
}

static void show_number(double speed)
{
	char text[32] = "-";

	if (speed)
		snprintf(text, sizeof(text), "%.1f", speed);
	printf(CELL, text);
}

static void show_pair(const char *label, double empty, double full)
{
	if (!empty && !full)
		return;
	printf(LABEL, label);
	show_number(empty);
	if (full) {
		printf(CELL, "");
		show_number(full);
	}
	putchar('\n');
}

static void show_speed(const struct gb_sides *sides, int rate)
{
	char text[32];

	snprintf(text, sizeof(text), "%.0f%% hits: %5.1f", 100 * sides->hit_rate[rate],
		 sides->speed[rate]);
	if (sides->ours.cache && sides->ours.fits)
		printf(CELL, text);
	else
		show_number(sides->speed[rate]);
}

static void show_speeds(const struct gb_outlook *outlook)
{
	const char *const labels[] = { "  GreenBoost, uniform routing",
				       outlook->found.given.history.knows_locality ?
					       "  GreenBoost, as routed last time" :
					       "  GreenBoost, expected",
				       "  GreenBoost, repetitive routing" };
	const struct gb_sides *empty = &outlook->verdict.estimate.at[GB_EMPTY];
	const struct gb_sides *full = &outlook->verdict.estimate.at[GB_FULL];
	bool range = empty->ours.cache || full->ours.cache;

	if (!empty->ours.fits && !empty->engine.fits)
		return;
	printf("\nDecode, in tokens/s\n");
	for (int rate = 0; empty->ours.fits && rate < GB_HIT_RATES; rate++) {
		if (!range && rate != GB_HITS_EXPECTED)
			continue;
		printf(LABEL, range ? labels[rate] : "  GreenBoost");
		show_speed(empty, rate);
		printf(CELL, "");
		show_speed(full, rate);
		putchar('\n');
	}
	show_pair("  llama.cpp's own offload", empty->engine_speed, full->engine_speed);
	if (outlook->found.build.has_cache)
		show_pair("  llama.cpp's expert cache", empty->tuned_speed, full->tuned_speed);
	printf("Prompts, in tokens/s\n");
	show_pair("  GreenBoost", empty->prompt_speed, 0);
	/* From a mapped file, which is its default, llama.cpp uploads several times more slowly. */
	show_pair(outlook->found.build.has_load_mode ? "  llama.cpp with --load-mode none" :
						       "  llama.cpp with --no-mmap",
		  empty->engine_prompt_speed, 0);
}

static void show_consequence(const struct gb_verdict *verdict)
{
	if (gb_options.report != GB_REPORT_AUTO)
		puts(".\n--report is set, and decides instead.");
	else if (!gb_report_follows_estimate())
		puts(".\nThat leaves out --disk and --peer. With either, the program is told of all memory.");
	else if (verdict->told == GB_TOLD_REAL)
		puts(", so --report auto stands aside.");
	else if (verdict->estimate.choice == GB_CHOICE_GREENBOOST || verdict->from_file)
		puts(", so --report auto uses it.");
	else
		puts(".\nBut llama.cpp has been told to put all on the GPU. For its own offload, leave out -ngl, -ts and --fit off.");
}

static void show_remedies(const struct gb_premises *given, const struct gb_verdict *verdict)
{
	size_t missing = gb_split_shortfall(&given->needs, &given->room);
	size_t context = given->work.least_context ? 0 : gb_longest_context(given);
	const struct gb_needs *needs = &given->needs;

	puts("What would help:");
	if (context)
		printf("  A context of %zu tokens: -c %zu\n", context, context);
	if (context && !strcmp(needs->kv_type, "f16") &&
	    (needs->kv - needs->state) / 32 * 15 >= missing)
		puts("  A smaller KV cache: -ctk q8_0 -ctv q8_0");
	if (given->room.kept_ram >= missing)
		printf("  The %s that is left for llama-server to grow into: --cache-ram 0 --ctx-checkpoints 0\n",
		       GB_SIZE(given->room.kept_ram));
	if (needs->weights.size > missing)
		printf("  A quantisation that is smaller by %s, or that much more free RAM\n",
		       GB_SIZE(missing));
	else
		puts("  More VRAM or RAM");
	if (needs->weights.size > missing && !verdict->paged.ours.decode)
		puts("  The disk, which is slow: greenboost run --disk DIR");
}

static void show_gain(const struct gb_outlook *outlook)
{
	const struct gb_estimate *estimate = &outlook->verdict.estimate;
	double gain = estimate->engine.decode ? gb_gain(estimate->ours, estimate->engine) : 0;

	if (gain)
		printf("%s, GreenBoost should decode %.1f tokens/s, and llama.cpp's offload %.1f.\n",
		       outlook->found.given.work.least_context ?
			       "In a short chat" :
			       "With a third of the context in use",
		       estimate->ours.decode, estimate->engine.decode);
	if (outlook->found.given.history.ours.decode)
		puts("Those follow what greenboost compare has measured.");
	if (outlook->found.given.history.differs)
		printf("The fast path changed the output then");
	else if (!gain)
		printf("llama.cpp's own offload does not fit in RAM");
	else if (estimate->choice == GB_CHOICE_GREENBOOST)
		printf("GreenBoost should be %.1f times as fast", gain);
	else if (gain > 0.95)
		printf("GreenBoost would gain too little");
	else
		printf("llama.cpp's own offload should be %.1f times as fast", 1 / gain);
}

static double gigabytes(size_t bytes)
{
	return (double)bytes / 1e9;
}

static void show_paged(const struct gb_premises *given, const struct gb_verdict *verdict)
{
	const struct gb_paged_estimate *paged = &verdict->paged;

	printf(".\n%s would be read from its file, at %.1f GB/s.\n\n", GB_SIZE(paged->on_disk),
	       gigabytes(given->speeds.disk));
	printf(LABEL CELL CELL "\n", "From the file, in tokens/s", "Decode", "Prompts");
	printf(LABEL "%15.1f%15.1f\n", "  GreenBoost", paged->ours.decode, paged->ours.prompt);
	printf(LABEL "%15.1f%15.1f\n\n", "  llama.cpp's own offload", paged->engine.decode,
	       paged->engine.prompt);
	printf("GreenBoost should be %.1f times as fast", gb_gain(paged->ours, paged->engine));
}

static void show_choice(const struct gb_outlook *outlook)
{
	const struct gb_verdict *verdict = &outlook->verdict;
	const struct gb_sides *empty = &verdict->estimate.at[GB_EMPTY];
	const struct gb_premises *given = &outlook->found.given;
	struct gb_premises least = *given;

	if (empty->ours.cache && empty->ours.fits && empty->engine.fits) {
		if (empty->break_even > 1)
			puts("No hit rate would match llama.cpp's own offload.");
		else
			printf("The two break even at %.0f%% hits.\n", 100 * empty->break_even);
	}
	least.needs = gb_needs_at(&given->needs, verdict->estimate.context);
	if (verdict->estimate.choice == GB_CHOICE_FITS) {
		puts("It fits in VRAM, so nothing spills.");
	} else if (!gb_split_ram(&empty->engine)) {
		printf("llama.cpp can fit it in VRAM by itself");
		show_consequence(verdict);
	} else if (verdict->estimate.choice == GB_CHOICE_TOO_LARGE) {
		printf("%s is missing. It does not fit in VRAM and RAM together",
		       GB_SIZE(gb_split_shortfall(&least.needs, &given->room)));
		if (verdict->paged.ours.decode)
			show_paged(given, verdict);
		show_consequence(verdict);
		show_remedies(&least, verdict);
	} else if (gb_slow_path_cause(&outlook->found.build) && verdict->told == GB_TOLD_REAL) {
		printf("Here %s", gb_slow_path_cause(&outlook->found.build));
		show_consequence(verdict);
	} else {
		show_gain(outlook);
		show_consequence(verdict);
	}
	if (verdict->flags[0])
		printf("llama.cpp's expert cache should be faster than either. For that, give it:\n  %s\n",
		       verdict->flags);
}

void gb_show_model(const struct gb_premises *given, size_t context)
{
	const struct gb_needs *needs = &given->needs;

	printf("Model    %s%s%s, %zu layers", needs->architecture,
	       needs->architecture[0] ? ", " : "", GB_SIZE(needs->bytes), needs->layers);
	if (needs->experts)
		printf(", %zu of %zu experts a token", needs->experts_used, needs->expert_count);
	printf("\nContext  %zu tokens%s%s, in %zu sequence%s", context,
	       needs->kv_type[0] ? " of " : "", needs->kv_type, given->work.sequences,
	       given->work.sequences == 1 ? "" : "s");
	if (given->work.drafted)
		printf(", with %zu tokens drafted", given->work.drafted);
	printf("\nMachine  %s of VRAM at %.0f GB/s, %s of RAM at %.1f GB/s, a link of %.1f GB/s",
	       GB_SIZE(given->room.vram), gigabytes(given->speeds.vram), GB_SIZE(given->room.ram),
	       gigabytes(given->speeds.ram), gigabytes(given->speeds.link));
	if (given->speeds.fetch < given->speeds.link)
		printf(" (%.1f to a kernel)", gigabytes(given->speeds.fetch));
	putchar('\n');
}

void gb_show_text(const struct gb_outlook *outlook)
{
	const struct gb_estimate *estimate = &outlook->verdict.estimate;
	const struct gb_premises *given = &outlook->found.given;

	if (!outlook->verdict.estimated) {
		printf("There is nothing to estimate: %s", outlook->verdict.reason);
		show_consequence(&outlook->verdict);
		return;
	}
	gb_show_model(given, gb_shown_context(outlook));
	printf("Sizes    %s\n", outlook->found.sizes == GB_SIZES_SEEN ?
					"as llama.cpp gave them" :
					"estimated from the header");
	if (outlook->lacking)
		printf("The file is cut short by %s, as while it is being downloaded.\n",
		       GB_SIZE(outlook->lacking));
	if (!given->room.fast_path)
		puts("Staging and the expert cache are off, by --accel, a driver older than 550, or this build.");
	if (estimate->at[GB_EMPTY].ours.fits)
		show_tiers(&estimate->at[GB_EMPTY].ours, &estimate->at[GB_FULL].ours);
	show_speeds(outlook);
	putchar('\n');
	show_choice(outlook);
}
