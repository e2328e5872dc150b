/* The command line is left out of both forms, as it may hold keys and private paths. */
#include "results.h"

#include <stdio.h>

#include "../plan/show.h"
#include "../quote.h"
#include "base/size.h"
#include "hardware.h"

static const char *known(const char *text)
{
	return *text ? text : "unknown";
}

static void show_hardware(const struct gb_results *results)
{
	struct gb_hardware hardware = gb_hardware();

	printf("Software GreenBoost %s, llama.cpp %s, driver %s, Linux %s\n", GB_VERSION,
	       known(results->course.build), known(hardware.driver), known(hardware.kernel));
	printf("GPU      %s, %s", known(hardware.gpu), GB_SIZE(hardware.vram));
	if (hardware.link.generation)
		printf(", PCIe %u x%u", hardware.link.generation, hardware.link.width);
	printf("\nHost     %s, %zu threads, %s\n", known(hardware.processor), hardware.threads,
	       GB_SIZE(hardware.ram));
}

static void show_contender(const struct gb_contender *contender)
{
	printf("  %-26s", contender->label);
	if (contender->failure)
		printf("%18s", contender->failure);
	else
		printf("%9.1f%9.1f", contender->rates.prompt, contender->rates.decode);
	if (contender->hit_rate)
		printf("  %.0f%% hits", 100 * contender->hit_rate);
	printf("%s%s\n", contender->flags[0] ? "  " : "", contender->flags);
}

void gb_results_text(const struct gb_results *results)
{
	static const char *const agreements[] = {
		[GB_UNCHECKED] =
			"The output was not checked: a run failed, or the fast path served nothing.",
		[GB_NO_REFERENCE] =
			"The output was not checked: --accel off cannot read weights on disk.",
		[GB_AGREES] = "The fast path's output agrees with that of --accel off.",
		[GB_DIFFERS] =
			"THE FAST PATH'S OUTPUT DIFFERS from that of --accel off. Please report this.",
	};
	const struct gb_verdict *verdict = &results->verdict;

	show_hardware(results);
	gb_show_model(&results->found.given, results->course.context);
	printf("\n%-28s%9s%9s\n", "Tokens a second", "Prompt", "Decode");
	for (size_t i = 0; i < results->count; i++)
		if (results->contenders[i].timed)
			show_contender(&results->contenders[i]);
	printf("  %-26s%9.1f%9.1f\n", "GreenBoost, as planned", results->planned.prompt_speed,
	       results->planned.speed[GB_HITS_EXPECTED]);
	if (results->planned.engine_speed)
		printf("  %-26s%9.1f%9.1f\n", "llama.cpp, as planned",
		       results->planned.engine_prompt_speed, results->planned.engine_speed);
	printf("\n%s\n", agreements[results->agreement]);
	if (results->remembered)
		printf("With these settings, --report auto will now %s.\n",
		       verdict->told == GB_TOLD_REAL ? "stand aside" : "use GreenBoost");
	else
		puts("This has not been remembered, so --report auto still goes by its estimate.");
	if (verdict->flags[0])
		printf("llama.cpp alone was faster. For that, give it:\n  %s\n", verdict->flags);
}

static void json_rates(struct gb_rates rates)
{
	if (rates.decode)
		printf("\"prompt_tokens_per_second\": %.3f, \"tokens_per_second\": %.3f",
		       rates.prompt, rates.decode);
	else
		printf("\"prompt_tokens_per_second\": null, \"tokens_per_second\": null");
}

static void json_hardware(const struct gb_results *results)
{
	struct gb_hardware hardware = gb_hardware();

	printf("  \"hardware\": {");
	gb_json_text("gpu", hardware.gpu, ", ");
	gb_json_text("driver", hardware.driver, ", ");
	gb_json_text("processor", hardware.processor, ", ");
	gb_json_text("kernel", hardware.kernel, ", ");
	printf("\"vram_bytes\": %zu, \"ram_bytes\": %zu, \"threads\": %zu, \"pcie_generation\": %u, "
	       "\"pcie_width\": %u},\n  ",
	       hardware.vram, hardware.ram, hardware.threads, hardware.link.generation,
	       hardware.link.width);
	gb_json_text("engine_build", results->course.build, ",\n");
}

void gb_results_json(const struct gb_results *results)
{
	static const char *const agreements[] = {
		[GB_UNCHECKED] = "null",
		[GB_NO_REFERENCE] = "null",
		[GB_AGREES] = "true",
		[GB_DIFFERS] = "false",
	};
	const struct gb_sides *planned = &results->planned;
	const char *separator = "";

	puts("{");
	gb_show_model_json(&results->found.given, results->course.context);
	json_hardware(results);
	printf("  \"runs\": {");
	for (const struct gb_contender *run = results->contenders;
	     run < results->contenders + results->count; run++) {
		if (!run->timed)
			continue;
		printf("%s\n    \"%s\": {", separator, run->name);
		gb_json_text("flags", run->flags, ", ");
		gb_json_text("failure", run->failure, ", ");
		if (run->hit_rate)
			printf("\"hit_rate\": %.4f, ", run->hit_rate);
		json_rates(run->rates);
		putchar('}');
		separator = ",";
	}
	printf("\n  },\n  \"planned\": {\n    \"greenboost\": {");
	json_rates((struct gb_rates){ planned->prompt_speed, planned->speed[GB_HITS_EXPECTED] });
	printf("},\n    \"engine\": {");
	json_rates((struct gb_rates){ planned->engine_prompt_speed, planned->engine_speed });
	printf("}\n  },\n  \"output_agrees\": %s,\n  \"remembered\": %s,\n",
	       agreements[results->agreement], results->remembered ? "true" : "false");
	gb_show_verdict_json(&results->verdict);
	puts("}");
}
