#include "engines/request.h"

#include <string.h>

#include "base/program.h"
#include "engines/llama_server.h"
#include "engines/ollama.h"

/* llama-server's defaults. */
#define SLOTS 4
#define DRAFTED 3
#define MOST_DRAFTED 64

/* A setting's variable, and then its flags. */
#define VALUE(variable, ...) gb_flag_value(settings, variable, GB_WORDS(__VA_ARGS__))
#define IS_SET(variable, ...) gb_flag_is_set(settings, variable, GB_WORDS(__VA_ARGS__))
#define NUMBER(most, fallback, variable, ...) \
	gb_flag_number(settings, variable, GB_WORDS(__VA_ARGS__), most, fallback)

static const struct gb_type *type(const char *name, const struct gb_type *fallback)
{
	return name && gb_type_named(name) ? gb_type_named(name) : fallback;
}

/* Of the slots that a server has unasked, one person's chat keeps one busy. */
static void read_context(const struct gb_settings *settings, struct gb_engine_request *request)
{
	size_t context = NUMBER(GB_MAX_CONTEXT, GB_UNSET, "LLAMA_ARG_CTX_SIZE", "-c", "--ctx-size");
	size_t per_slot =
		NUMBER(GB_MAX_CONTEXT, 0, "LLAMA_ARG_KV_UNIFIED_PER_SLOT", "--kv-unified-per-slot");
	size_t slots = NUMBER(GB_MAX_SEQUENCES, 0, "LLAMA_ARG_N_PARALLEL", "-np", "--parallel");
	struct gb_use *use = &request->use;

	request->slots = slots ? slots : SLOTS;
	request->work.sequences = use->sequences = max_size(slots, 1);
	use->context =
		context == GB_UNSET ? min_size(per_slot * request->slots, GB_MAX_CONTEXT) : context;
	if (context == GB_UNSET && !per_slot)
		request->work.least_context =
			max_size(NUMBER(GB_MAX_CONTEXT, GB_LEAST_CONTEXT, "LLAMA_ARG_FIT_CTX",
					"-fitc", "--fit-ctx"),
				 1);
	use->key_type =
		type(VALUE("LLAMA_ARG_CACHE_TYPE_K", "-ctk", "--cache-type-k"), use->key_type);
	use->value_type =
		type(VALUE("LLAMA_ARG_CACHE_TYPE_V", "-ctv", "--cache-type-v"), use->value_type);
}

/* The variables of a draft have been renamed. Drafts from n-grams are too rare to count. */
static void read_companions(const struct gb_settings *settings, struct gb_engine_request *request)
{
	const char *kinds = VALUE("LLAMA_ARG_SPEC_TYPE", "--spec-type");

	request->draft =
		VALUE("LLAMA_ARG_SPEC_DRAFT_MODEL", "-md", "--model-draft", "--spec-draft-model");
	if (!request->draft)
		request->draft = VALUE("LLAMA_ARG_MODEL_DRAFT", "-md");
	request->downloads_draft = VALUE("LLAMA_ARG_SPEC_DRAFT_HF_REPO", "-hfd", "-hfrd",
					 "--hf-repo-draft", "--spec-draft-hf");
	if (request->draft || request->downloads_draft || (kinds && strstr(kinds, "draft-")))
		request->work.drafted =
			NUMBER(MOST_DRAFTED, DRAFTED, "LLAMA_ARG_SPEC_DRAFT_N_MAX",
			       "--spec-draft-n-max", "--draft-max", "--draft-n", "--draft");
	if (!IS_SET("LLAMA_ARG_NO_MMPROJ_OFFLOAD", "--no-mmproj-offload"))
		request->projector = VALUE("LLAMA_ARG_MMPROJ", "-mm", "--mmproj");
}

static size_t items_in(const char *list)
{
	size_t count = 1;

	for (; *list; list++)
		count += *list == ',';
	return count;
}

static void read_placement(const struct gb_settings *settings, struct gb_engine_request *request)
{
	const char *layers =
		VALUE("LLAMA_ARG_N_GPU_LAYERS", "-ngl", "--gpu-layers", "--n-gpu-layers");
	const char *devices = VALUE("LLAMA_ARG_DEVICE", "-dev", "--device");
	const char *mode = VALUE("LLAMA_ARG_SPLIT_MODE", "-sm", "--split-mode");
	bool overrides = VALUE("LLAMA_ARG_OVERRIDE_TENSOR", "-ot", "--override-tensor") ||
			 IS_SET("LLAMA_ARG_CPU_MOE", "-cmoe", "--cpu-moe") ||
			 NUMBER(1, 0, "LLAMA_ARG_N_CPU_MOE", "-ncmoe", "--n-cpu-moe");

	if (layers && !gb_is_one_of(layers, GB_WORDS("auto", "-1")))
		request->gpu_layers = gb_number_or(layers, GB_MAX_LAYERS + 1, GB_MAX_LAYERS + 1);
	request->runs_dry = !gb_fit_is_off(settings) && !gb_is_one_of(mode, GB_WORDS("tensor"));
	request->fits_itself = request->runs_dry && request->gpu_layers == GB_UNSET && !overrides &&
			       !gb_is_one_of(mode, GB_WORDS("row")) &&
			       !VALUE("LLAMA_ARG_TENSOR_SPLIT", "-ts", "--tensor-split");
	request->own_cache = NUMBER(1, 0, "LLAMA_ARG_MOE_CACHE_MIB", "--moe-cache-mib");
	request->work.margin = MiB * NUMBER(GiB, GB_FIT_MARGIN / MiB, "LLAMA_ARG_FIT_TARGET",
					    "-fitt", "--fit-target");
	request->uses_cpu = overrides || gb_is_one_of(devices, GB_WORDS("none")) ||
			    IS_SET("LLAMA_ARG_NO_KV_OFFLOAD", "-nkvo", "--no-kv-offload");
	if (gb_is_one_of(mode, GB_WORDS("none")))
		request->gpus = 1;
	else if (devices)
		request->gpus = items_in(devices);
}

/* llama.cpp's other programs, and these as embedders, only read prompts. */
static bool generates(const struct gb_settings *settings)
{
	char *const *argv = settings->argv;
	const char *program = basename(argv[0]);

	return (gb_is_llama_server(argv) ||
		gb_is_one_of(program,
			     GB_WORDS("llama-cli", "llama-completion", "llama-mtmd-cli")) ||
		(!strcmp(program, "llama") &&
		 gb_is_one_of(argv[1], GB_WORDS("cli", "client", "completion", "complete")))) &&
	       !IS_SET("LLAMA_ARG_EMBEDDINGS", "--embedding", "--embeddings") &&
	       !IS_SET("LLAMA_ARG_RERANKING", "--rerank", "--reranking");
}

static void read_llama(const struct gb_settings *settings, struct gb_engine_request *request)
{
	bool downloads = VALUE("LLAMA_ARG_HF_REPO", "-hf", "-hfr", "--hf-repo") ||
			 VALUE("LLAMA_ARG_MODEL_URL", "-mu", "--model-url") ||
			 VALUE("LLAMA_ARG_DOCKER_REPO", "-dr", "--docker-repo");

	request->model = downloads ? NULL : VALUE("LLAMA_ARG_MODEL", "-m", "--model");
	request->names_model = downloads || request->model;
	request->process = !request->names_model && gb_program_is("ollama", NULL) ?
				   GB_PROCESS_OLLAMA_PROBE :
				   GB_PROCESS_LLAMA;
	read_context(settings, request);
	read_companions(settings, request);
	read_placement(settings, request);
	/* A preset that names a model may set its context too. */
	if (!request->names_model)
		request->work.least_context = 0;
}

/* A runner with no model is the old server's probe, whose answer decides for every model. */
static void read_ollama(char *const *argv, struct gb_engine_request *request)
{
	request->model =
		gb_flag_value(&(struct gb_settings){ .argv = argv }, NULL, GB_WORDS("--model"));
	request->names_model = request->model;
	if (gb_is_one_of(argv[1], GB_WORDS("gpu-discover")))
		request->process = GB_PROCESS_OLLAMA_PROBE;
	else if (gb_is_one_of(argv[1], GB_WORDS("runner")) && request->model)
		request->process = GB_PROCESS_OLLAMA_RUNNER;
	if (gb_ollama_context())
		request->use.context = min_size(gb_ollama_context(), GB_MAX_CONTEXT);
}

struct gb_engine_request gb_request_of(const struct gb_settings *settings)
{
	struct gb_engine_request request = { .work = { .sequences = 1, .margin = GB_FIT_MARGIN },
					     .slots = 1,
					     .use = gb_usual_use(),
					     .gpu_layers = GB_UNSET,
					     .gpus = SIZE_MAX };

	if (!strcmp(basename(settings->argv[0]), "ollama"))
		read_ollama(settings->argv, &request);
	else if (generates(settings))
		read_llama(settings, &request);
	return request;
}
