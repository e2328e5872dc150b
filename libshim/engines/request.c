#include "engines/request.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/program.h"
#include "base/size.h"
#include "engines/llama_flags.h"
#include "engines/ollama.h"

static size_t number(const char *text, size_t fallback)
{
	if (!text || *text < '0' || *text > '9')
		return fallback;
	return min_size(strtoull(text, NULL, 10), GB_MAX_CONTEXT);
}

static const struct gb_type *type(const char *name, const struct gb_type *fallback)
{
	return name && gb_type_named(name) ? gb_type_named(name) : fallback;
}

static size_t size_of(const char *path)
{
	struct stat file;

	return path && !stat(path, &file) ? min_size((size_t)file.st_size, GB_SIZE_LIMIT) : 0;
}

/* ollama names the model itself where that holds the projector, whose tensors are then counted. */
static size_t projector_size(const char *path, const char *model)
{
	struct stat one, other;

	if (path && model && !stat(path, &one) && !stat(model, &other) &&
	    one.st_dev == other.st_dev && one.st_ino == other.st_ino)
		return 0;
	return size_of(path);
}

/* However many slots a server has, one person's chat keeps one of them busy. */
static void read_use(char *const *argv, struct gb_engine_request *request)
{
	const char *context =
		gb_flag_value(argv, "LLAMA_ARG_CTX_SIZE", GB_WORDS("-c", "--ctx-size"));
	struct gb_use *use = &request->use;

	use->context = number(context, 0);
	request->whole_context = context && !use->context;
	use->micro_batch =
		number(gb_flag_value(argv, "LLAMA_ARG_UBATCH", GB_WORDS("-ub", "--ubatch-size")),
		       use->micro_batch);
	use->key_type = type(
		gb_flag_value(argv, "LLAMA_ARG_CACHE_TYPE_K", GB_WORDS("-ctk", "--cache-type-k")),
		use->key_type);
	use->value_type = type(
		gb_flag_value(argv, "LLAMA_ARG_CACHE_TYPE_V", GB_WORDS("-ctv", "--cache-type-v")),
		use->value_type);
	use->extra = size_of(gb_flag_value(argv, "LLAMA_ARG_MODEL_DRAFT",
					   GB_WORDS("-md", "--model-draft", "--spec-draft-model")));
	if (!gb_flag_is_set(argv, NULL, GB_WORDS("--no-mmproj-offload")))
		use->extra += projector_size(
			gb_flag_value(argv, "LLAMA_ARG_MMPROJ", GB_WORDS("-mm", "--mmproj")),
			request->model);
}

static void read_placement(char *const *argv, struct gb_engine_request *request)
{
	const char *layers = gb_flag_value(argv, "LLAMA_ARG_N_GPU_LAYERS",
					   GB_WORDS("-ngl", "--gpu-layers", "--n-gpu-layers"));
	const char *devices = gb_flag_value(argv, "LLAMA_ARG_DEVICE", GB_WORDS("-dev", "--device"));
	const char *mode =
		gb_flag_value(argv, "LLAMA_ARG_SPLIT_MODE", GB_WORDS("-sm", "--split-mode"));
	const char *fit = gb_flag_value(argv, "LLAMA_ARG_FIT", GB_WORDS("-fit", "--fit"));

	if (layers && !gb_is_one_of(layers, GB_WORDS("auto", "-1")))
		request->gpu_layers = number(layers, GB_MAX_LAYERS + 1);
	request->uses_cpu =
		gb_flag_value(argv, "LLAMA_ARG_OVERRIDE_TENSOR",
			      GB_WORDS("-ot", "--override-tensor")) ||
		gb_flag_is_set(argv, "LLAMA_ARG_CPU_MOE", GB_WORDS("-cmoe", "--cpu-moe")) ||
		number(gb_flag_value(argv, "LLAMA_ARG_N_CPU_MOE",
				     GB_WORDS("-ncmoe", "--n-cpu-moe")),
		       0) ||
		gb_flag_is_set(argv, NULL, GB_WORDS("-nkvo", "--no-kv-offload")) ||
		gb_is_one_of(devices, GB_WORDS("none"));
	request->fits_itself =
		request->gpu_layers == GB_UNSET &&
		!gb_is_one_of(fit, GB_WORDS("off", "0", "false", "disabled")) &&
		!gb_flag_value(argv, "LLAMA_ARG_TENSOR_SPLIT", GB_WORDS("-ts", "--tensor-split"));
	request->one_gpu =
		gb_is_one_of(mode, GB_WORDS("none")) || (devices && !strchr(devices, ','));
}

/* llama.cpp's other programs, and these as embedders, only read prompts. */
static bool generates(char *const *argv)
{
	const char *program = basename(argv[0]);

	return (gb_is_one_of(program, GB_WORDS("llama-server", "llama-cli", "llama-completion",
					       "llama-mtmd-cli")) ||
		(!strcmp(program, "llama") && gb_is_one_of(argv[1], GB_WORDS("serve", "cli")))) &&
	       !gb_flag_is_set(argv, "LLAMA_ARG_EMBEDDINGS",
			       GB_WORDS("--embedding", "--embeddings")) &&
	       !gb_flag_is_set(argv, "LLAMA_ARG_RERANKING", GB_WORDS("--rerank", "--reranking"));
}

/* A runner with no model is the old server's probe, whose answer decides for every model. */
static void read_ollama(char *const *argv, struct gb_engine_request *request)
{
	request->model = gb_flag_value(argv, NULL, GB_WORDS("--model"));
	if (gb_is_one_of(argv[1], GB_WORDS("gpu-discover")))
		request->process = GB_PROCESS_OLLAMA_PROBE;
	else if (gb_is_one_of(argv[1], GB_WORDS("runner")) && request->model)
		request->process = GB_PROCESS_OLLAMA_RUNNER;
	if (gb_ollama_context())
		request->use.context = min_size(gb_ollama_context(), GB_MAX_CONTEXT);
}

struct gb_engine_request gb_request_of(char *const *argv)
{
	struct gb_engine_request request = { .use = gb_usual_use(), .gpu_layers = GB_UNSET };

	if (!strcmp(basename(argv[0]), "ollama")) {
		read_ollama(argv, &request);
	} else if (generates(argv)) {
		request.downloads = gb_flag_value(argv, "LLAMA_ARG_HF_REPO",
						  GB_WORDS("-hf", "-hfr", "--hf-repo")) ||
				    gb_flag_value(argv, "LLAMA_ARG_MODEL_URL",
						  GB_WORDS("-mu", "--model-url")) ||
				    gb_flag_value(argv, "LLAMA_ARG_DOCKER_REPO",
						  GB_WORDS("-dr", "--docker-repo"));
		if (!request.downloads)
			request.model =
				gb_flag_value(argv, "LLAMA_ARG_MODEL", GB_WORDS("-m", "--model"));
		if (request.model || request.downloads)
			request.process = GB_PROCESS_LLAMA;
		else if (gb_program_is("ollama", NULL))
			request.process = GB_PROCESS_OLLAMA_PROBE;
		read_use(argv, &request);
		read_placement(argv, &request);
	}
	return request;
}
