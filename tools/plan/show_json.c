/* The JSON form of a plan. */
#include <stdio.h>

#include "../quote.h"
#include "base/shim.h"
#include "engines/report.h"
#include "show.h"

static void show_speed(const char *name, double speed, const char *end)
{
	if (speed)
		printf("      \"%s\": %.3f%s\n", name, speed, end);
	else
		printf("      \"%s\": null%s\n", name, end);
}

static void show_split(const struct gb_split *split, double prompt_speed)
{
	printf("      \"vram_bytes\": {\"weights\": %zu, \"experts\": %zu, \"kv\": %zu, "
	       "\"expert_cache\": %zu, \"scratch\": %zu, \"staging\": %zu},\n",
	       split->weights.vram, split->experts.vram, split->kv.vram, split->cache,
	       split->scratch, split->buffers);
	printf("      \"ram_bytes\": {\"weights\": %zu, \"experts\": %zu, \"kv\": %zu},\n",
	       split->weights.ram, split->experts.ram, split->kv.ram);
	show_speed("prompt_tokens_per_second", prompt_speed, ",");
}

static void show_ours(const struct gb_sides *sides)
{
	show_split(&sides->ours, sides->prompt_speed);
	show_speed("tokens_per_second", sides->speed[GB_HITS_EXPECTED], ",");
	printf("      \"hit_rates\": [");
	for (int rate = 0; sides->ours.cache && rate < GB_HIT_RATES; rate++)
		printf("%s{\"hit_rate\": %.4f, \"tokens_per_second\": %.3f}", rate ? ", " : "",
		       sides->hit_rate[rate], sides->speed[rate]);
	printf("],\n      \"break_even_hit_rate\": ");
	if (sides->ours.cache && sides->break_even <= 1)
		printf("%.4f\n", sides->break_even);
	else
		puts("null");
}

static void show_sides(const char *name, const struct gb_outlook *outlook, int fill)
{
	const struct gb_sides *sides = &outlook->verdict.estimate.at[fill];

	if (!outlook->verdict.estimated) {
		printf("  \"%s\": null,\n", name);
		return;
	}
	printf("  \"%s\": {\n    \"greenboost\": %s\n", name, sides->ours.fits ? "{" : "null,");
	if (sides->ours.fits) {
		show_ours(sides);
		puts("    },");
	}
	if (sides->tuned.fits && outlook->found.build.has_cache) {
		puts("    \"engine_cache\": {");
		show_split(&sides->tuned, sides->tuned_prompt_speed);
		printf("      \"cpu_share\": %.2f,\n", sides->cpu_share);
		show_speed("tokens_per_second", sides->tuned_speed, "\n    },");
	} else {
		puts("    \"engine_cache\": null,");
	}
	puts("    \"engine\": {");
	show_split(&sides->engine, sides->engine_prompt_speed);
	show_speed("tokens_per_second", sides->engine_speed, "\n    }\n  },");
}

void gb_show_model_json(const struct gb_premises *given, size_t context)
{
	const struct gb_needs *needs = &given->needs;

	printf("  \"version\": \"%s\",\n  \"model\": {", GB_VERSION);
	gb_json_text("architecture", needs->architecture, ", ");
	printf("\"bytes\": %zu, \"layers\": %zu, \"experts\": %zu, \"experts_used\": %zu},\n",
	       needs->bytes, needs->layers, needs->expert_count, needs->experts_used);
	printf("  \"context\": %zu,\n  ", context);
	gb_json_text("kv_type", needs->kv_type, ",\n");
	printf("  \"sequences\": %zu,\n  \"drafted\": %zu,\n", given->work.sequences,
	       given->work.drafted);
	printf("  \"budget_bytes\": {\"vram\": %zu, \"ram\": %zu},\n", given->room.vram,
	       given->room.ram);
	printf("  \"bytes_per_second\": {\"link\": %zu, \"fetch\": %zu, \"ram\": %zu, \"vram\": %zu},\n",
	       given->speeds.link, given->speeds.fetch, given->speeds.ram, given->speeds.vram);
}

void gb_show_verdict_json(const struct gb_verdict *verdict)
{
	static const char *const choices[] = {
		[GB_CHOICE_FITS] = "fits",
		[GB_CHOICE_GREENBOOST] = "greenboost",
		[GB_CHOICE_ENGINE] = "engine",
		[GB_CHOICE_TOO_LARGE] = "too_large",
	};
	bool aside = gb_report_follows_estimate() ? verdict->told == GB_TOLD_REAL :
						    gb_options.report == GB_REPORT_REAL;

	printf("  \"choice\": \"%s\",\n  \"stands_aside\": %s,\n  ",
	       choices[verdict->estimated ? verdict->estimate.choice : GB_CHOICE_ENGINE],
	       aside ? "true" : "false");
	gb_json_text("reason", verdict->reason, ",\n  ");
	gb_json_text("engine_flags", verdict->flags, "\n");
}

static void show_rates(const char *name, struct gb_rates rates, const char *end)
{
	printf("    \"%s\": {\n", name);
	show_speed("prompt_tokens_per_second", rates.prompt, ",");
	show_speed("tokens_per_second", rates.decode, end);
}

static void show_paged(const struct gb_premises *given, const struct gb_paged_estimate *paged)
{
	if (!paged->ours.decode) {
		puts("  \"from_file\": null,");
		return;
	}
	printf("  \"from_file\": {\n    \"bytes\": %zu,\n    \"bytes_per_second\": %zu,\n",
	       paged->on_disk, given->speeds.disk);
	show_rates("greenboost", paged->ours, "\n    },");
	show_rates("engine", paged->engine, "\n    }\n  },");
}

void gb_show_json(const struct gb_outlook *outlook)
{
	const struct gb_premises *given = &outlook->found.given;
	const struct gb_estimate *estimate = &outlook->verdict.estimate;
	struct gb_needs least = gb_needs_at(&given->needs, estimate->context);

	puts("{");
	gb_show_model_json(given, gb_shown_context(outlook));
	printf("  \"sizes\": {\"from\": \"%s\", \"context\": %zu, \"weights\": %zu, \"kv\": %zu, "
	       "\"compute\": %zu},\n",
	       outlook->found.sizes == GB_SIZES_SEEN ? "engine" : "header", given->needs.context,
	       given->needs.weights.size, given->needs.kv, given->needs.scratch);
	show_sides("empty", outlook, GB_EMPTY);
	show_sides("usual", outlook, GB_USUAL);
	show_sides("full", outlook, GB_FULL);
	printf("  \"sampling_seconds\": %.6f,\n", gb_sampling(&given->needs));
	printf("  \"missing_bytes\": %zu,\n", estimate->choice == GB_CHOICE_TOO_LARGE ?
						      gb_split_shortfall(&least, &given->room) :
						      0);
	show_paged(given, &outlook->verdict.paged);
	gb_show_verdict_json(&outlook->verdict);
	puts("}");
}
