#include "show.h"

#include <stdio.h>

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

static void show_speed(const struct gb_estimate *estimate, int rate)
{
	char text[32];

	if (estimate->ours.cache)
		snprintf(text, sizeof(text), "%.0f%% hits: %5.1f", 100 * estimate->hit_rate[rate],
			 estimate->speed[rate]);
	else
		snprintf(text, sizeof(text), "%.1f", estimate->speed[rate]);
	printf(CELL, text);
}

static void show_speeds(const struct gb_outlook *outlook)
{
	static const char *const labels[] = { "  GreenBoost, uniform routing",
					      "  GreenBoost, expected",
					      "  GreenBoost, repetitive routing" };
	const struct gb_estimate *empty = &outlook->empty, *full = &outlook->full;
	bool range = empty->ours.cache || full->ours.cache;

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
	printf(LABEL "%15.1f%30.1f\n\n", "  llama.cpp's own offload", empty->engine_speed,
	       full->engine_speed);
}

static void show_consequence(enum gb_choice choice)
{
	if (gb_report_follows_estimate())
		printf(", so --report auto %s.\n",
		       choice == GB_CHOICE_GREENBOOST ? "uses it" : "stands aside");
	else if (gb_options.report != GB_REPORT_AUTO)
		puts(".\n--report is set, and decides instead.");
	else
		puts(".\nThat leaves out --disk and --peer. With either, the program is told of all memory.");
}

static void show_choice(const struct gb_estimate *estimate)
{
	double ratio = estimate->speed[GB_HITS_EXPECTED] / estimate->engine_speed;

	if (estimate->ours.cache && estimate->ours.fits) {
		if (estimate->break_even > 1)
			puts("No hit rate would match llama.cpp's own offload.");
		else
			printf("The two break even at %.0f%% hits.\n", 100 * estimate->break_even);
	}
	if (estimate->choice == GB_CHOICE_FITS) {
		puts("It fits in VRAM, so nothing spills.");
		return;
	}
	if (estimate->choice == GB_CHOICE_GREENBOOST)
		printf("GreenBoost should be %.1f times as fast", ratio);
	else if (estimate->choice == GB_CHOICE_TOO_LARGE)
		printf("It does not fit in VRAM and RAM together");
	else if (ratio >= 1)
		printf("GreenBoost would gain too little");
	else
		printf("llama.cpp's own offload should be %.1f times as fast", 1 / ratio);
	show_consequence(estimate->choice);
}

static double gigabytes(size_t bytes)
{
	return (double)bytes / 1e9;
}

void gb_show_text(const struct gb_outlook *outlook)
{
	const struct gb_gguf *model = outlook->model;
	const struct gb_use *use = &outlook->use;

	printf("Model    %s, %s, %zu layers", model->architecture, GB_SIZE(model->bytes),
	       model->layers);
	if (model->experts)
		printf(", %zu of %zu experts a token", model->experts_used, model->experts);
	printf("\nContext  %zu tokens of %s, in %zu sequence%s\n", use->context,
	       use->key_type->name, use->sequences, use->sequences == 1 ? "" : "s");
	printf("Machine  %s of VRAM at %.0f GB/s, %s of RAM at %.1f GB/s, a link of %.1f GB/s\n",
	       GB_SIZE(outlook->room.vram), gigabytes(outlook->speeds.vram),
	       GB_SIZE(outlook->room.ram), gigabytes(outlook->speeds.ram),
	       gigabytes(outlook->speeds.link));
	if (!outlook->room.fast_path)
		puts("Staging and the expert cache are off, by --accel or a driver older than 550.");
	if (outlook->empty.ours.fits)
		show_tiers(&outlook->empty.ours, &outlook->full.ours);
	show_speeds(outlook);
	show_choice(&outlook->empty);
}

static void json_split(const struct gb_split *split)
{
	printf("      \"vram_bytes\": {\"weights\": %zu, \"experts\": %zu, \"kv\": %zu, "
	       "\"expert_cache\": %zu, \"scratch\": %zu, \"staging\": %zu},\n",
	       split->weights.vram, split->experts.vram, split->kv.vram, split->cache,
	       split->scratch, split->buffers);
	printf("      \"ram_bytes\": {\"weights\": %zu, \"experts\": %zu, \"kv\": %zu},\n",
	       split->weights.ram, split->experts.ram, split->kv.ram);
}

static void json_ours(const struct gb_estimate *estimate)
{
	json_split(&estimate->ours);
	printf("      \"tokens_per_second\": %.3f,\n      \"hit_rates\": [",
	       estimate->speed[GB_HITS_EXPECTED]);
	for (int rate = 0; estimate->ours.cache && rate < GB_HIT_RATES; rate++)
		printf("%s{\"hit_rate\": %.4f, \"tokens_per_second\": %.3f}", rate ? ", " : "",
		       estimate->hit_rate[rate], estimate->speed[rate]);
	printf("],\n      \"break_even_hit_rate\": ");
	if (estimate->ours.cache && estimate->break_even <= 1)
		printf("%.4f\n", estimate->break_even);
	else
		puts("null");
}

static void json_estimate(const char *name, const struct gb_estimate *estimate)
{
	printf("  \"%s\": {\n    \"greenboost\": %s\n", name, estimate->ours.fits ? "{" : "null,");
	if (estimate->ours.fits) {
		json_ours(estimate);
		puts("    },");
	}
	puts("    \"engine\": {");
	json_split(&estimate->engine);
	printf("      \"tokens_per_second\": %.3f\n    }\n  },\n", estimate->engine_speed);
}

void gb_show_json(const struct gb_outlook *outlook)
{
	static const char *const choices[] = {
		[GB_CHOICE_FITS] = "fits",
		[GB_CHOICE_GREENBOOST] = "greenboost",
		[GB_CHOICE_ENGINE] = "engine",
		[GB_CHOICE_TOO_LARGE] = "too_large",
	};
	const struct gb_gguf *model = outlook->model;

	printf("{\n  \"version\": \"%s\",\n", GB_VERSION);
	printf("  \"model\": {\"architecture\": \"%s\", \"bytes\": %zu, \"layers\": %zu, "
	       "\"experts\": %zu, \"experts_used\": %zu},\n",
	       model->architecture, model->bytes, model->layers, model->experts,
	       model->experts_used);
	printf("  \"context\": %zu,\n  \"kv_type\": \"%s\",\n  \"sequences\": %zu,\n",
	       outlook->use.context, outlook->use.key_type->name, outlook->use.sequences);
	printf("  \"budget_bytes\": {\"vram\": %zu, \"ram\": %zu},\n", outlook->room.vram,
	       outlook->room.ram);
	printf("  \"bytes_per_second\": {\"link\": %zu, \"ram\": %zu, \"vram\": %zu},\n",
	       outlook->speeds.link, outlook->speeds.ram, outlook->speeds.vram);
	json_estimate("empty", &outlook->empty);
	json_estimate("full", &outlook->full);
	printf("  \"choice\": \"%s\"\n}\n", choices[outlook->empty.choice]);
}
