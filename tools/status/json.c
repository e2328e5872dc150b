/* The status for scripts, on one line. docs/sharing.md describes the fields. */
#include <inttypes.h>
#include <stdio.h>

#include "scene.h"

static const char *const tier_keys[GB_HOLDINGS] = {
	[GB_IN_VRAM] = "vram",
	[GB_IN_PEER] = "peer",
	[GB_IN_RAM] = "ram",
	[GB_IN_DISK] = "disk",
};

/* @text has been cleaned. */
static void print_text(const char *key, const char *text)
{
	printf(", \"%s\": ", key);
	if (!*text) {
		fputs("null", stdout);
		return;
	}
	putchar('"');
	for (; *text; text++)
		printf("%s%c", *text == '"' || *text == '\\' ? "\\" : "", *text);
	putchar('"');
}

static void print_size(const char *key, size_t size, bool known)
{
	if (known)
		printf(", \"%s\": %zu", key, size);
	else
		printf(", \"%s\": null", key);
}

static void print_flag(const char *key, bool value)
{
	printf(", \"%s\": %s", key, value ? "true" : "false");
}

static void print_use(const char *key, size_t total, size_t used)
{
	printf(", \"%s\": {\"total_bytes\": %zu, \"used_bytes\": %zu}", key, total, used);
}

static void print_gpu(const struct gb_gpu *gpu)
{
	printf("{\"index\": %u", gpu->index);
	print_size("total_bytes", gpu->total, true);
	print_size("used_bytes", gpu->used, true);
	print_size("link_bytes_per_second", gpu->to_gpu + gpu->from_gpu, gpu->link_known);
	putchar('}');
}

static void print_process(const struct gb_process *process)
{
	const struct gb_figures *figures = &process->record.figures;
	const struct gb_progress *load = &process->record.load;

	printf("{\"pid\": %" PRIu64, process->record.pid);
	print_flag("other_pid_namespace", process->elsewhere);
	print_text("user", process->user);
	print_text("program", process->record.program);
	print_text("script", process->script);
	print_size("worker_of", process->worker_of, process->worker_of);
	for (int i = 0; i < GB_HOLDINGS; i++)
		printf("%s\"%s\": %" PRIu64, i ? ", " : ", \"bytes\": {", tier_keys[i],
		       figures->bytes[i]);
	putchar('}');
	print_size("told_bytes", figures->told, figures->told);
	print_text("backend", figures->backend);
	print_size("cache_bytes", figures->cache, true);
	if (figures->lookups)
		printf(", \"hit_rate\": %.4f", gb_hit_rate(figures));
	else
		fputs(", \"hit_rate\": null", stdout);
	print_size("link_bytes", figures->link_bytes, true);
	print_size("link_bytes_per_second", figures->link_rate, true);
	print_flag("link_bound", figures->link_bound);
	print_text("why_nothing_spills", figures->why);
	print_flag("short_of_ram", figures->short_of_ram);
	if (load->total)
		printf(", \"loading\": {\"total_bytes\": %" PRIu64 ", \"done_bytes\": %" PRIu64 "}",
		       load->total, load->done);
	else
		fputs(", \"loading\": null", stdout);
	putchar('}');
}

void gb_print_scene_json(const struct gb_scene *scene)
{
	fputs("{\"version\": \"" GB_VERSION "\", \"gpus\": [", stdout);
	for (size_t i = 0; i < scene->gpu_count; i++) {
		fputs(i ? ", " : "", stdout);
		print_gpu(&scene->gpus[i]);
	}
	putchar(']');
	print_use("ram", scene->ram_total, scene->ram_used);
	if (scene->pool_loaded)
		print_use("pool", scene->pool_total, scene->pool_used);
	else
		fputs(", \"pool\": null", stdout);
	fputs(", \"processes\": [", stdout);
	for (size_t i = 0; i < scene->count; i++) {
		fputs(i ? ", " : "", stdout);
		print_process(&scene->processes[i]);
	}
	puts("]}");
}
