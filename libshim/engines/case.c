#include "engines/case.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/shim.h"
#include "base/size.h"
#include "budget/ram.h"
#include "cost/gguf.h"
#include "cost/history.h"
#include "cost/measure.h"
#include "cost/room.h"
#include "engines/ggml/model_files.h"
#include "engines/llama_server.h"
#include "engines/origins.h"

/* A draft whose file is not known is taken for this fraction of the model. */
#define DRAFT_SHARE 8

static struct gb_gguf *read_open_model(char error[GB_ERROR_MAX])
{
	char **paths = gb_model_files();
	struct gb_gguf *model =
		paths ? gb_gguf_read_parts((const char *const *)paths, error) : NULL;

	gb_model_files_free(paths);
	return model;
}

/* With no @path, of the model that is open, as one is that llama.cpp has downloaded. */
static bool estimate_needs(const char *path, struct gb_use use, struct gb_needs *needs,
			   char error[GB_ERROR_MAX])
{
	struct gb_gguf *model = path ? gb_gguf_read(path, error) : read_open_model(error);
	bool found;

	if (!model)
		return false;
	if (!use.context)
		use.context = min_size(model->trained_context, GB_MAX_CONTEXT);
	if (!use.context)
		use.context = GB_LEAST_CONTEXT;
	found = gb_needs_of(model, &use, needs);
	gb_gguf_free(model);
	return found;
}

/* ollama names the model itself where that holds the projector, whose tensors it then shares. */
static size_t projector_size(const struct gb_engine_request *request)
{
	struct stat projector, model;

	if (!request->projector || stat(request->projector, &projector))
		return 0;
	if (request->model && !stat(request->model, &model) && model.st_dev == projector.st_dev &&
	    model.st_ino == projector.st_ino)
		return 0;
	return min_size((size_t)projector.st_size, GB_SIZE_LIMIT);
}

/*
 * llama.cpp sizes a draft only after it has asked for the free memory. Its context is as long as
 * the model's. One that uses the model's own layers needs about one layer's KV cache, and scratch.
 */
static void add_draft(const struct gb_engine_request *request, const struct gb_work *work,
		      struct gb_needs *needs)
{
	struct gb_needs main =
		gb_needs_at(needs, work->least_context ? work->least_context : needs->context);
	struct gb_use use = gb_usual_use();
	char error[GB_ERROR_MAX];
	struct gb_needs draft;

	use.context = main.context;
	if (request->draft && estimate_needs(request->draft, use, &draft, error)) {
		needs->draft = draft.weights.size;
		needs->extra += gb_needs_total(&draft);
		free(draft.weights.layout);
	} else if (request->draft || request->downloads_draft) {
		needs->draft = main.weights.size / DRAFT_SHARE;
		needs->extra += needs->draft + main.kv / DRAFT_SHARE + main.scratch;
	} else if (work->drafted) {
		needs->draft = main.matrices / main.layers;
		needs->extra += 2 * main.kv / max_size(main.kv_tensors, 2) + main.scratch;
	}
}

static void find_sizes(struct gb_case *found, const struct gb_engine_request *request,
		       const struct gb_dry_run *run)
{
	struct gb_needs *needs = &found->given.needs;

	found->on_cpu = run && run->understood ? run->on_cpu : request->uses_cpu;
	if (run && gb_needs_seen(needs, run)) {
		found->sizes = GB_SIZES_SEEN;
	} else if (estimate_needs(request->model, request->use, needs, found->problem)) {
		found->sizes = GB_SIZES_ESTIMATED;
		/* -ngl counts the output matrix as a layer. */
		found->on_cpu |= request->gpu_layers <= needs->layers;
	}
	found->on_cpu |= request->own_cache && needs->experts;
}

bool gb_case_find(struct gb_case *found, const struct gb_settings *settings,
		  const struct gb_engine_request *request, const struct gb_dry_run *run)
{
	struct gb_premises *given = &found->given;
	size_t checkpoints = 0;
	bool seen;

	*found = (struct gb_case){ .given.work = request->work,
				   .build = gb_llama_build(),
				   .fits_itself = request->fits_itself,
				   .old_ollama = request->process == GB_PROCESS_OLLAMA_RUNNER };
	/* Its backend is a library, which it may not have loaded yet. */
	found->build.hidden &= !found->old_ollama;
	gb_llama_find_flags(&found->build);
	find_sizes(found, request, run);
	seen = found->sizes == GB_SIZES_SEEN;
	if (found->sizes != GB_SIZES_UNKNOWN) {
		given->work.least_context *= given->needs.streams;
		given->needs.extra = projector_size(request);
		add_draft(request, &given->work, &given->needs);
		given->needs.slots = seen ? request->slots : given->work.sequences;
		checkpoints =
			gb_llama_server_checkpoints(settings, &given->needs, given->work.sequences);
		gb_llama_server_expect(checkpoints);
	}
	if (!gb_room_find(&given->room, seen ? run->gpus : request->gpus, given->work.margin,
			  gb_llama_server_growth(settings) + checkpoints))
		return false;
	given->room.fast_path &=
		!found->build.hidden && !found->build.foreign && !found->build.failed;
	snprintf(found->ram_advice, sizeof(found->ram_advice), "%s",
		 gb_options.ram == GB_UNSET ? gb_ram_advice() : "raise --ram");
	if (found->sizes != GB_SIZES_UNKNOWN)
		given->history = gb_history_read(given);
	return true;
}

bool gb_case_find_disk(struct gb_case *found, const struct gb_engine_request *request,
		       const struct gb_dry_run *run)
{
	char **open = run->files ? NULL : gb_model_files();
	const char *const *named = GB_WORDS(request->model);
	const char *const *paths = (const char *const *)(open ? open : run->files);
	struct gb_premises *given = &found->given;

	if (!paths)
		paths = named;
	if (*paths && gb_files_hold(paths, given->needs.weights.layout) && gb_room_has_disk_cache())
		given->speeds.disk =
			gb_options.disk_speed ? gb_options.disk_speed : gb_measure_disk(*paths);
	gb_model_files_free(open);
	return given->speeds.disk;
}
