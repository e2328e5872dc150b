#include "engines/report.h"

#include <dlfcn.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/loader.h"
#include "base/log.h"
#include "base/program.h"
#include "base/shim.h"
#include "base/shortage.h"
#include "base/size.h"
#include "base/stats.h"
#include "base/symtab.h"
#include "budget/device.h"
#include "budget/ram.h"
#include "cost/estimate.h"
#include "cost/room.h"
#include "engines/ggml/build.h"
#include "engines/request.h"

/* What --fit sizes a model with. Build 6800 has neither, and builds 7700 and 9222 have both. */
#define SIGN_OF_FIT "ggml_backend_alloc_ctx_tensors_from_buft_size"
#define REASON_MAX 256
#define MAX_FD 256

static atomic_bool driver_stands;

struct decision {
	size_t total;
	struct gb_engine_request request;
	const struct gb_gguf *model;
	struct gb_room room;
	struct gb_speeds speeds;
	struct gb_estimate estimate;
};

/*
 * These programs keep a margin of their own. With the usual headroom on top of that they would put
 * less on the GPU than without the shim, so only what CUDA needs is kept, as under --vram.
 */
GB_PRINTF(3, 4) static void stand_aside(size_t total, int level, const char *fmt, ...)
{
	static char reason[REASON_MAX];
	va_list args;

	va_start(args, fmt);
	vsnprintf(reason, sizeof(reason), fmt, args);
	va_end(args);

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

static bool ggml_has(const char *name)
{
	return gb_lookup(RTLD_DEFAULT, name) || gb_program_symbol(name);
}

static bool ggml_is_hidden(const struct gb_engine_request *request)
{
	return request->process == GB_PROCESS_LLAMA && !ggml_has("ggml_nbytes");
}

/* Why the fast path will not work with this engine; NULL if it should, as with any new release. */
static const char *slow_path_cause(const struct gb_engine_request *request)
{
	if (ggml_is_hidden(request))
		return "this llama.cpp is static and stripped, so its tensors are not recognised";
	if (gb_ggml_build_has_failed())
		return "the fast path has failed on this build of llama.cpp";
	return NULL;
}

static void warn_if_slow(const struct gb_engine_request *request)
{
	if (gb_options.accel != GB_ACCEL_OFF && slow_path_cause(request))
		gb_notice_once("%s; spilled weights may be read in place, which is slow",
			       slow_path_cause(request));
}

static bool estimate(struct decision *d, const struct gb_speeds *speeds)
{
	return gb_estimate(d->model, &d->request.use, &d->room, speeds, false, &d->estimate);
}

static bool estimate_speeds(struct decision *d)
{
	d->speeds =
		(struct gb_speeds){ .link = gb_options.link_speed, .ram = gb_options.ram_speed };
	if (gb_speeds_find(&d->speeds, false))
		return estimate(d, &d->speeds);
	gb_log(GB_LOG_NOTICE,
	       "cannot measure the link and the RAM, so the engine's own offload may "
	       "be faster; give --link-speed and --ram-speed");
	return false;
}

/* A context that llama.cpp chooses itself takes all the memory that it is told of. */
static void offer(const struct decision *d)
{
	size_t size = d->estimate.offer / d->room.gpus + GB_FIT_MARGIN;

	gb_lock(&gb_core_lock);
	gb_options.report = GB_REPORT_SIZE;
	gb_options.report_size = size;
	gb_unlock(&gb_core_lock);
	gb_info("reporting %s, for a context of about %zu tokens; -c sets another", GB_SIZE(size),
		d->estimate.context);
}

/* What would give the placement back to the engine, or NULL if it has it. */
static const char *obstacle(const struct decision *d)
{
	if (d->request.process == GB_PROCESS_OLLAMA_RUNNER)
		return "use --report real, or ollama 0.30 or later, which can choose for each model";
	if (!d->request.fits_itself)
		return "leave out -ngl, -ts and --fit off";
	if (!ggml_is_hidden(&d->request) && !ggml_has(SIGN_OF_FIT))
		return "give this build of llama.cpp a lower -ngl";
	return NULL;
}

/* The machine is measured only here, where the choice depends on it. True if it stood aside. */
static bool compare_speeds(struct decision *d)
{
	const struct gb_estimate *found = &d->estimate;
	char speeds[REASON_MAX / 2];

	if (!estimate_speeds(d))
		return false;
	snprintf(speeds, sizeof(speeds),
		 "the engine's own offload should decode %.1f tokens/s, and GreenBoost %.1f",
		 found->engine_speed, found->speed[GB_HITS_EXPECTED]);
	if (found->choice == GB_CHOICE_ENGINE && !obstacle(d)) {
		stand_aside(d->total, GB_LOG_NOTICE, "%s", speeds);
		return true;
	}
	if (found->engine_speed > found->speed[GB_HITS_EXPECTED])
		gb_log(GB_LOG_NOTICE, "%s; for the first, %s", speeds, obstacle(d));
	else
		gb_info("%s", speeds);
	return false;
}

/* True if it stood aside. */
static bool weigh(struct decision *d)
{
	const struct gb_engine_request *request = &d->request;
	enum gb_choice choice = d->estimate.choice;

	if (choice == GB_CHOICE_FITS && request->use.context)
		return false;
	if (!gb_split_ram(&d->estimate.engine)) {
		/* Its context is only a guess. */
		if (request->process == GB_PROCESS_OLLAMA_RUNNER)
			return false;
		stand_aside(d->total, GB_LOG_INFO, "the engine can fit the model in VRAM");
		return true;
	}
	if (choice == GB_CHOICE_TOO_LARGE && !obstacle(d)) {
		stand_aside(
			d->total, GB_LOG_NOTICE,
			"the model and its context do not fit in %s of VRAM and %s of RAM (%s, or use --disk)",
			GB_SIZE(d->room.vram), GB_SIZE(d->room.ram),
			gb_options.ram == GB_UNSET ? gb_ram_advice() : "raise --ram");
		return true;
	}
	if (choice != GB_CHOICE_FITS && slow_path_cause(request) && !obstacle(d)) {
		stand_aside(d->total, GB_LOG_NOTICE, "%s", slow_path_cause(request));
		return true;
	}
	return choice == GB_CHOICE_ENGINE && compare_speeds(d);
}

static void decide_for_model(struct decision *d)
{
	struct gb_engine_request *request = &d->request;

	/* -ngl counts the output matrix as a layer. */
	if (request->uses_cpu || request->gpu_layers <= d->model->layers) {
		stand_aside(d->total, GB_LOG_INFO,
			    "llama.cpp's flags put part of the model on the CPU");
		return;
	}
	if (request->whole_context)
		request->use.context = min_size(d->model->trained_context, GB_MAX_CONTEXT);
	d->room.fast_path &= !slow_path_cause(request);
	if (!estimate(d, NULL) || weigh(d))
		return;
	if (!request->use.context)
		offer(d);
	if (d->estimate.choice != GB_CHOICE_FITS)
		warn_if_slow(request);
}

/* A whole page, as the fd may be for direct I/O. Opening the file again could drop its locks. */
static bool is_gguf(int fd)
{
	char *page = aligned_alloc(4096, 4096);
	struct stat file;
	bool found = page && !fstat(fd, &file) && S_ISREG(file.st_mode) && file.st_size &&
		     pread(fd, page, 4096, 0) >= 4 && !memcmp(page, "GGUF", 4);

	free(page);
	return found;
}

/* llama.cpp asks for the free memory while it has the file open, and before it places anything. */
static bool find_download(char path[PATH_MAX])
{
	for (int fd = 0; fd < MAX_FD; fd++) {
		char link[32];

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		if (is_gguf(fd) && realpath(link, path))
			return true;
	}
	return false;
}

/* The cost model knows neither peers nor the disk, and whoever names one wants it used. */
bool gb_report_follows_estimate(void)
{
	return gb_options.report == GB_REPORT_AUTO && !gb_options.peer && !gb_options.disk[0];
}

/* False if it is too early to say. */
static bool decide_for_engine(struct decision *d)
{
	char error[GB_ERROR_MAX], path[PATH_MAX];
	struct gb_gguf *model;

	if (!gb_report_follows_estimate()) {
		warn_if_slow(&d->request);
		return true;
	}
	if (!gb_driver_bind() || !gb_current_context() ||
	    (d->request.downloads && !find_download(path)))
		return false;
	if (!gb_room_find(&d->room, !d->request.one_gpu))
		return true;

	d->model = model = gb_gguf_read(d->request.downloads ? path : d->request.model, error);
	if (model)
		decide_for_model(d);
	else
		gb_log(GB_LOG_NOTICE, "%s; reporting all memory, with no estimate", error);
	gb_gguf_free(model);
	return true;
}

static int is_vllm_library(struct dl_phdr_info *info, size_t size, void *data)
{
	(void)size;
	(void)data;
	return strstr(info->dlpi_name, "/vllm/_C") != NULL;
}

static void decide_for_other(const struct decision *d)
{
	/* Then the server picks contexts and evicts models as ever. Each runner decides alone. */
	if (d->request.process == GB_PROCESS_OLLAMA_PROBE)
		stand_aside(d->total, GB_LOG_INFO, "ollama schedules its models by it");
	else if (gb_program_is("comfyui", NULL))
		stand_aside(d->total, GB_LOG_NOTICE,
			    "ComfyUI moves its own models in and out of VRAM");
	else if (gb_program_is("vllm", NULL) || dl_iterate_phdr(is_vllm_library, NULL))
		stand_aside(d->total, GB_LOG_NOTICE, "vLLM takes all the memory that it sees");
}

static bool decide(size_t total)
{
	char **argv = gb_program_arguments();
	struct decision d = { .total = total };
	bool done = true;

	if (argv)
		d.request = gb_request_of(argv);
	if (d.request.process == GB_PROCESS_LLAMA || d.request.process == GB_PROCESS_OLLAMA_RUNNER)
		done = decide_for_engine(&d);
	else if (gb_options.report == GB_REPORT_AUTO)
		decide_for_other(&d);
	free(argv);
	return done;
}

/* No thread waits for another's decision: it might hold the loader's lock, which that needs. */
bool gb_report_choose(size_t total)
{
	static atomic_bool taken;

	/* Without a descriptor, neither the command line nor the model could be read. */
	if (!taken && !gb_descriptor_shortage() && !atomic_exchange(&taken, true))
		taken = decide(total);
	return !driver_stands;
}
