#include "engines/report.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "alloc/capacity.h"
#include "base/log.h"
#include "base/program.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "base/size.h"
#include "base/stats.h"
#include "budget/accounts.h"
#include "budget/ram.h"
#include "engines/ggml/backend.h"
#include "engines/ggml/buffers.h"
#include "engines/ggml/build.h"
#include "engines/ggml/model_files.h"
#include "engines/hit_rate.h"
#include "engines/inquiry.h"
#include "engines/verdict.h"
#include "memory/disk.h"

/* For good; or for now, while a model's dry run or a static program's backend is awaited. */
static atomic_bool driver_stands, provisional;
/* The verdict counts on the fast path of a static program that has yet to show its structs. */
static atomic_bool revocable;

/* Too large for a thread's small stack. */
struct decision {
	size_t total;
	struct gb_settings settings;
	struct gb_engine_request request;
	struct gb_dry_run run;
	struct gb_case found;
	struct gb_verdict verdict;
};

/*
 * These programs keep a margin of their own. With the usual headroom on top of that they would put
 * less on the GPU than without the shim, so only what CUDA needs is kept, as under --vram.
 */
static void stand_aside(size_t total, int level, const char *why)
{
	static char reason[GB_REASON_MAX];

	snprintf(reason, sizeof(reason), "%s", why);
	gb_lock(&gb_core_lock);
	gb_options.report = GB_REPORT_REAL;
	gb_stats.aside = reason;
	if (gb_options.headroom == GB_UNSET) {
		driver_stands = gb_headroom_is_lean = gb_options.vram == GB_UNSET;
		gb_options.headroom =
			gb_headroom(&(struct gb_card){ .total = total }, GB_UNSET, total);
		gb_for_each_device(dev)
			dev->headroom = gb_options.headroom;
	}
	gb_unlock(&gb_core_lock);
	gb_log(level, "reporting the real size: %s; --report all overrides this", reason);
}

static void warn_if_slow(const struct gb_llama_build *build)
{
	if (gb_options.accel != GB_ACCEL_OFF && gb_slow_path_cause(build) && gb_ggml_claim_notice())
		gb_log(GB_LOG_NOTICE, "%s; spilled weights may be read in place, which is slow",
		       gb_slow_path_cause(build));
}

/* The user is told once that there is no fast path, by whoever finds out first. */
static int level_of(const struct decision *d)
{
	const char *cause = gb_slow_path_cause(&d->found.build);

	if (cause && !strcmp(d->verdict.reason, cause) && !gb_ggml_claim_notice())
		return GB_LOG_INFO;
	return d->verdict.level;
}

static void offer(const struct gb_premises *given, size_t memory, size_t context)
{
	size_t size = memory / given->room.gpus + given->work.margin;

	gb_lock(&gb_core_lock);
	gb_options.report = GB_REPORT_SIZE;
	gb_options.report_size = size;
	gb_unlock(&gb_core_lock);
	gb_info("reporting %s, for a context of about %zu tokens; -c sets another", GB_SIZE(size),
		context);
}

/*
 * The file counts for llama.cpp's margin too, which that never allocates. The cache of the disk
 * gives way to the program, so it can have the RAM that was left for that to grow into.
 */
static void read_from_file(const struct gb_premises *given, const struct gb_verdict *verdict)
{
	struct gb_needs needs = gb_needs_at(&given->needs, verdict->paged.context);

	gb_ggml_start_fast_path();
	gb_lock(&gb_core_lock);
	gb_disk_count_file(needs.weights.size + given->work.margin,
			   gb_needs_total(&needs) - needs.weights.size + given->room.kept_ram);
	gb_ram_leave_no_room();
	gb_unlock(&gb_core_lock);
	if (verdict->told == GB_TOLD_OFFER)
		offer(given, verdict->paged.offer, verdict->paged.context);
}

static void carry_out(const struct decision *d)
{
	const struct gb_verdict *verdict = &d->verdict;
	const struct gb_estimate *estimate = &verdict->estimate;

	if (verdict->told == GB_TOLD_REAL)
		stand_aside(d->total, level_of(d), verdict->reason);
	else if (verdict->reason[0])
		gb_log(verdict->level, "%s", verdict->reason);
	if (verdict->flags[0])
		gb_log(GB_LOG_NOTICE,
		       "the engine's own expert cache should decode %.1f tokens/s; for that, give it %s",
		       estimate->tuned.decode, verdict->flags);
	if (verdict->told == GB_TOLD_REAL || !verdict->estimated)
		return;
	revocable = gb_linked_ggml() == GB_GGML_WATCHED && !d->found.old_ollama &&
		    d->found.fits_itself && d->found.build.has_fit && !d->found.build.failed;
	if (verdict->from_file) {
		read_from_file(&d->found.given, verdict);
		return;
	}
	if (verdict->told == GB_TOLD_OFFER)
		offer(&d->found.given, estimate->offer, estimate->context);
	if (estimate->choice != GB_CHOICE_FITS)
		warn_if_slow(&d->found.build);
	gb_hit_rate_watch(&d->found.given, &estimate->at[GB_EMPTY].ours);
}

static bool find_speeds(struct gb_speeds *speeds)
{
	speeds->link = gb_options.link_speed;
	speeds->ram = gb_options.ram_speed;
	return gb_speeds_find(speeds, false);
}

/* Returns whether the verdict now depends on the other speeds. */
static bool judge_first(struct decision *d)
{
	gb_judge(&d->found, &d->verdict);
	return d->verdict.wants_speeds ||
	       (d->verdict.wants_disk && gb_case_find_disk(&d->found, &d->request, &d->run));
}

/* The machine is measured only if the choice depends on it. */
static void judge(struct decision *d)
{
	const struct gb_needs *needs = &d->found.given.needs;

	if (d->found.sizes != GB_SIZES_UNKNOWN)
		gb_info("by %s, the GPU gets %s of weights, %s of KV cache and %s of scratch, for %zu tokens",
			d->found.sizes == GB_SIZES_SEEN ? "llama.cpp's dry run" :
							  "the model's header",
			GB_SIZE(needs->weights.size), GB_SIZE(needs->kv), GB_SIZE(needs->scratch),
			needs->context);
	if (!judge_first(d))
		return;
	if (find_speeds(&d->found.given.speeds))
		gb_judge(&d->found, &d->verdict);
	else
		gb_log(GB_LOG_NOTICE,
		       "cannot measure the link and the RAM, so the engine's own offload may "
		       "be faster; give --link-speed and --ram-speed");
}

/* The cost model knows neither peers nor the disk, and whoever names one wants it used. */
bool gb_report_follows_estimate(void)
{
	return gb_options.report == GB_REPORT_AUTO && !gb_options.peer && !gb_options.disk[0];
}

/* A static llama.cpp has registered its backend by the time that it opens its model. */
static bool awaits_backend(const struct gb_engine_request *request)
{
	return gb_linked_ggml() == GB_GGML_AWAITED && request->process == GB_PROCESS_LLAMA &&
	       request->names_model && gb_next_model_file(0) < 0;
}

/*
 * False if it is too early to say. llama.cpp goes by the answer that follows its dry run. Until
 * then it gets the driver's, so that it does as without the shim if the dry run is missed.
 */
static bool decide_for_engine(struct decision *d)
{
	const struct gb_engine_request *request = &d->request;
	bool seen, served;

	if (!gb_report_follows_estimate() && !gb_is_inquiry()) {
		struct gb_llama_build build;

		if (awaits_backend(request))
			return false;
		build = gb_llama_build();
		build.hidden &= request->process == GB_PROCESS_LLAMA;
		if (request->names_model)
			warn_if_slow(&build);
		return true;
	}
	if (!gb_driver_bind() || !gb_current_context())
		return false;
	seen = gb_dry_run_take(&d->run);
	if (!seen && request->runs_dry && gb_llama_shows_dry_run()) {
		provisional = request->names_model;
		return false;
	}
	if (awaits_backend(request)) {
		provisional = true;
		return false;
	}
	if (!seen && !request->names_model && !gb_is_inquiry())
		return true;
	if (!seen && request->names_model && !request->model && gb_next_model_file(0) < 0)
		return false;

	served = gb_case_find(&d->found, &d->settings, request, seen ? &d->run : NULL);
	if (gb_is_inquiry()) {
		if (served && gb_report_follows_estimate())
			judge_first(d);
		find_speeds(&d->found.given.speeds);
		gb_inquiry_answer(served ? &d->found : NULL, true);
	}
	if (served) {
		judge(d);
		carry_out(d);
	}
	return true;
}

static int is_vllm_library(struct dl_phdr_info *info, size_t size, void *data)
{
	(void)size;
	(void)data;
	return strstr(info->dlpi_name, "/vllm/_C") != NULL;
}

/* It moves weights out when an allocation fails, so RAM in place of the error would defeat it. */
static void leave_to_comfyui(size_t total)
{
	gb_lock(&gb_core_lock);
	if (gb_options.ram == GB_UNSET) {
		gb_options.ram = 0;
		gb_refusals_expected = true;
	}
	gb_unlock(&gb_core_lock);
	stand_aside(total, GB_LOG_NOTICE, "ComfyUI moves its own models in and out of VRAM");
}

static void decide_for_other(const struct decision *d)
{
	/* Then the server picks contexts and evicts models as ever. Each runner decides alone. */
	if (d->request.process == GB_PROCESS_OLLAMA_PROBE)
		stand_aside(d->total, GB_LOG_INFO, "ollama schedules its models by it");
	else if (gb_program_is("comfyui", NULL))
		leave_to_comfyui(d->total);
	else if (gb_program_is("vllm", NULL) || dl_iterate_phdr(is_vllm_library, NULL))
		stand_aside(d->total, GB_LOG_NOTICE, "vLLM takes all the memory that it sees");
	else if (gb_ggml_is_foreign() && gb_ggml_claim_notice())
		stand_aside(d->total, GB_LOG_NOTICE,
			    gb_slow_path_cause(&(struct gb_llama_build){ .foreign = true }));
}

static bool decide(size_t total)
{
	struct decision *d = calloc(1, sizeof(*d));
	char **argv = d ? gb_program_arguments() : NULL;
	bool done = true;

	if (!d)
		return false;
	d->total = total;
	if (argv) {
		d->settings = gb_settings_open(argv);
		d->request = gb_request_of(&d->settings);
	}
	if (d->request.process == GB_PROCESS_LLAMA ||
	    d->request.process == GB_PROCESS_OLLAMA_RUNNER)
		done = decide_for_engine(d);
	else if (gb_is_inquiry())
		gb_inquiry_answer(NULL, false);
	else if (gb_options.report == GB_REPORT_AUTO)
		decide_for_other(d);
	if (done) {
		provisional = false;
		gb_dry_run_stop();
	}
	free(d->found.given.needs.weights.layout);
	gb_dry_run_clear(&d->run);
	gb_settings_close(&d->settings);
	free(argv);
	free(d);
	return done;
}

/*
 * A static llama.cpp is judged before its dry run, in which it starts a backend and shows its
 * tensors. If those are not as expected, it can still be given the real size to go by.
 */
static void reconsider(size_t total)
{
	if (gb_has_spilled()) {
		revocable = false;
		return;
	}
	if (gb_ggml_tensors_are_nameless())
		gb_ggml_build_fails("the tensors of this ggml are not recognised");
	if (gb_ggml_build_has_failed() && atomic_exchange(&revocable, false))
		stand_aside(total, GB_LOG_INFO,
			    "the ggml in this static program is not recognised");
}

/* No thread waits for another's decision: it might hold the loader's lock, which that needs. */
bool gb_report_choose(size_t total)
{
	static atomic_bool taken;

	/* Without a descriptor, neither the command line nor the model could be read. */
	if (!taken && !gb_descriptor_shortage() && !atomic_exchange(&taken, true))
		taken = decide(total);
	if (revocable)
		reconsider(total);
	return !driver_stands && !provisional;
}
