/* The status for people. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"
#include "policy/link.h"
#include "scene.h"

#define BAR_WIDTH 30

/* Parameters of the terminal's "select graphic rendition". */
#define PLAIN "0"
#define BOLD "1"
#define RED "31"

static const struct {
	const char *label, *colour;
} tiers[GB_HOLDINGS] = {
	[GB_IN_VRAM] = { "VRAM", "32" },
	[GB_IN_PEER] = { "Peer", "36" },
	[GB_IN_RAM] = { "RAM", "33" },
	[GB_IN_DISK] = { "Disk", "35" },
};

static bool coloured;

static void style(const char *rendition)
{
	if (coloured)
		printf("\033[%sm", rendition);
}

/* Leaves the line open. Whatever is not nothing gets a mark. */
static void print_bar(const char *label, enum gb_holding tier, size_t part, size_t whole)
{
	size_t marks = whole ? round_up(min_size(part, whole) * BAR_WIDTH, whole) / whole : 0;

	printf("%-8s[", label);
	style(tiers[tier].colour);
	for (size_t i = 0; i < BAR_WIDTH; i++)
		putchar(i < marks ? '#' : ' ');
	style(PLAIN);
	printf("] %10s", GB_SIZE(part));
}

static void print_use(const char *label, enum gb_holding tier, size_t used, size_t total)
{
	print_bar(label, tier, used, total);
	printf(" of %s\n", GB_SIZE(total));
}

static void print_machine(const struct gb_scene *scene)
{
	char label[16];

	for (const struct gb_gpu *gpu = scene->gpus; gpu < scene->gpus + scene->gpu_count; gpu++) {
		snprintf(label, sizeof(label), "GPU %u", gpu->index);
		print_use(label, GB_IN_VRAM, gpu->used, gpu->total);
		if (gpu->link_known)
			printf("%-8s%s/s to the GPU, %s/s from it\n", "  Link",
			       GB_SIZE(gpu->to_gpu), GB_SIZE(gpu->from_gpu));
	}
	if (!scene->gpu_count)
		printf("%-8snone found: the NVIDIA driver's NVML is missing, or lists none\n",
		       "GPU");
	print_use("RAM", GB_IN_RAM, scene->ram_used, scene->ram_total);
	if (scene->pool_loaded)
		print_use("Pool", GB_IN_RAM, scene->pool_used, scene->pool_total);
	else
		printf("%-8snone: the optional greenboost.ko is not loaded\n", "Pool");
}

static void print_holdings(const struct gb_process *process)
{
	const struct gb_figures *figures = &process->record.figures;
	char label[16];

	for (enum gb_holding tier = 0; tier < GB_HOLDINGS; tier++) {
		if (!figures->bytes[tier] && tier != GB_IN_VRAM)
			continue;
		snprintf(label, sizeof(label), "  %s", tiers[tier].label);
		print_bar(label, tier, figures->bytes[tier], gb_process_bytes(process));
		if (tier == GB_IN_VRAM && figures->told)
			printf(", and was told of %s", GB_SIZE(figures->told));
		else if (tier == GB_IN_VRAM)
			printf(", and has not asked how much there is");
		else if (tier == GB_IN_RAM)
			printf(", %s backend", figures->backend);
		putchar('\n');
	}
}

/* The user comes first: it is the one part that a record cannot forge. */
static void print_process(const struct gb_process *process)
{
	const struct gb_record *record = &process->record;
	const struct gb_figures *figures = &record->figures;

	printf("\n%s, pid %" PRIu64 "%s: ", process->user, record->pid,
	       process->elsewhere ? " in another pid namespace" : "");
	style(BOLD);
	fputs(process->script[0] ? process->script : record->program, stdout);
	style(PLAIN);
	if (process->workers)
		printf(", with %zu worker%s", process->workers, process->workers == 1 ? "" : "s");
	putchar('\n');

	if (process->has_record)
		print_holdings(process);
	if (record->load.total)
		print_use("  Load", GB_IN_VRAM, record->load.done, record->load.total);
	if (figures->lookups)
		printf("%-8s%s of the VRAM; %.1f%% hits in %" PRIu64 " lookups\n", "  Cache",
		       GB_SIZE(figures->cache), 100 * gb_hit_rate(figures), figures->lookups);
	if (figures->link_bytes)
		printf("%-8s%s/s; %s so far\n", "  Link", GB_SIZE(figures->link_rate),
		       GB_SIZE(figures->link_bytes));
	if (figures->link_bound)
		puts("  Most of its time goes to the link; " GB_LINK_ADVICE);
	if (figures->why[0])
		printf("  Nothing spills: %s\n", figures->why);
	if (figures->short_of_ram) {
		style(RED);
		fputs("  RAM is running short, and what has spilled cannot be swapped out", stdout);
		style(PLAIN);
		putchar('\n');
	}
}

void gb_print_scene(const struct gb_scene *scene, bool in_colour)
{
	coloured = in_colour;
	print_machine(scene);
	for (size_t i = 0; i < scene->count; i++)
		if (!scene->processes[i].worker_of)
			print_process(&scene->processes[i]);
	if (!scene->count)
		puts("\nNo program is running under GreenBoost. greenboost --help says how to start one.");
}
