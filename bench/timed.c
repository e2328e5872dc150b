/*
 * Times prompts and then decoding, as llama-bench does, but also for several sequences or a filled
 * context. It prints digests too, so the run that is timed is the one whose logits are compared.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine.h"

#define MAX_THREAD_COUNTS 8
/* A context is filled with copies of this many tokens. Computing them all would take minutes. */
#define BLOCK 512

static struct {
	int context, filled, sequences, prompt, micro_batch, steps, rounds, cpu_experts, gpu_layers;
	int mapped;
	int threads[MAX_THREAD_COUNTS], thread_counts;
} job = { .context = 1024, .sequences = 1, .micro_batch = 512, .rounds = 1, .gpu_layers = 9999 };

static const struct setting {
	const char *name;
	int *value;
	const char *help;
} settings[] = {
	{ "context", &job.context, "tokens reserved, for all sequences together" },
	{ "filled", &job.filled, "tokens in the context before decoding; only with one sequence" },
	{ "sequences", &job.sequences, "decoded at once" },
	{ "prompt", &job.prompt, "its length; only with one sequence" },
	{ "micro-batch", &job.micro_batch, "as -ub" },
	{ "steps", &job.steps, "of decoding in a round" },
	{ "rounds", &job.rounds, "for each count of threads" },
	{ "cpu-experts", &job.cpu_experts, "as --n-cpu-moe" },
	{ "gpu-layers", &job.gpu_layers, "as -ngl" },
	{ "mapped", &job.mapped, "1 maps the file, and leaves offloaded weights in it" },
	{ "threads", NULL, "can be repeated" },
	{ 0 },
};

struct run {
	struct llama_context *ctx;
	struct llama_batch batch;
	int vocab_size, position;
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		err(1, "cannot allocate %zu bytes", size);
	return memset(memory, 0xff, size);
}

/* Adds @length tokens to each sequence. The last one's logits go to @rows, if that is not NULL. */
static void step(struct run *run, int length, float *rows)
{
	int status;

	run->batch.n_tokens = job.sequences * length;
	for (int i = 0; i < run->batch.n_tokens; i++) {
		run->batch.token[i] = engine_token(run->vocab_size);
		run->batch.pos[i] = run->position + i % length;
		run->batch.n_seq_id[i] = 1;
		run->batch.seq_id[i][0] = i / length;
		run->batch.logits[i] = (int8_t)(i % length == length - 1);
	}
	status = llama_decode(run->ctx, run->batch);
	if (status)
		errx(1, "llama_decode returned %d at position %d", status, run->position);
	llama_synchronize(run->ctx);
	for (int s = 0; rows && s < job.sequences; s++)
		memcpy(rows + (size_t)s * run->vocab_size,
		       llama_get_logits_ith(run->ctx, (s + 1) * length - 1),
		       run->vocab_size * sizeof(*rows));
	run->position += length;
}

/* Each copy is restored as sequence 1, shifted to its position, and handed to sequence 0. */
static void fill(struct run *run)
{
	llama_memory_t memory = llama_get_memory(run->ctx);
	uint8_t *state;
	size_t size;

	step(run, BLOCK, NULL);
	size = llama_state_seq_get_size(run->ctx, 0);
	state = allocate(size);
	if (llama_state_seq_get_data(run->ctx, state, size, 0) != size)
		errx(1, "cannot save the context");
	for (; run->position < job.filled; run->position += BLOCK) {
		if (!llama_state_seq_set_data(run->ctx, state, size, 1))
			errx(1, "cannot fill the context at position %d", run->position);
		llama_memory_seq_add(memory, 1, -1, -1, run->position);
		llama_memory_seq_cp(memory, 1, 0, -1, -1);
		llama_memory_seq_rm(memory, 1, -1, -1);
	}
	free(state);
}

static void clear(struct run *run)
{
	llama_memory_clear(llama_get_memory(run->ctx), false);
	run->position = 0;
}

/* Rounds of @steps steps of @length tokens, after one step of warm-up, at each count of threads. */
static void measure(struct run *run, const char *test, int steps, int length)
{
	size_t size = run->vocab_size, count = (size_t)steps * job.sequences;
	float *rows = allocate(count * size * sizeof(*rows));

	step(run, length, NULL);
	for (int i = 0; i < job.rounds * (job.thread_counts ? job.thread_counts : 1); i++) {
		int threads = job.threads[i / job.rounds];
		double start;

		if (threads)
			llama_set_n_threads(run->ctx, threads, threads);
		if (length > 1)
			clear(run);
		start = now();
		for (size_t row = 0; row < count; row += job.sequences)
			step(run, length, rows + row * size);
		printf("speed %s %d %f\n", test, threads, (double)count * length / (now() - start));
		for (int row = 0; row < (int)count; row++)
			engine_print_row(rows + row * size, run->vocab_size, length,
					 run->position - steps + row / job.sequences);
	}
	free(rows);
}

static struct llama_model *load(const char *path)
{
	struct llama_model_params params = llama_model_default_params();
	struct llama_model_tensor_buft_override overrides[2] = { 0 };
	struct llama_model *model;
	char *pattern;
	size_t size;
	FILE *text = open_memstream(&pattern, &size);

	if (!text)
		err(1, "cannot list the layers");
	for (int layer = 0; layer < job.cpu_experts; layer++)
		fprintf(text, "%sblk\\.%d\\.ffn_.*_exps", layer ? "|" : "", layer);
	fclose(text);
	overrides[0].pattern = pattern;
	overrides[0].buft = ggml_backend_cpu_buffer_type();
	params.tensor_buft_overrides = job.cpu_experts ? overrides : NULL;
	params.n_gpu_layers = job.gpu_layers;

	/* Without mmap, the weights that llama.cpp leaves in RAM are pinned, which is faster. */
	if (job.thread_counts && !job.mapped)
#ifdef HAVE_USE_MMAP
		params.use_mmap = false;
#else
		params.load_mode = LLAMA_LOAD_MODE_NONE;
#endif
#ifdef HAVE_DIRECT_IO
	/* Some builds prefer it to a mapping. */
	if (job.mapped)
		params.use_direct_io = false;
#endif
	model = llama_model_load_from_file(path, params);
	if (!model)
		errx(1, "cannot load %s", path);
	free(pattern);
	return model;
}

static void run_model(const char *path)
{
	struct llama_context_params params = llama_context_default_params();
	double start = now();
	struct llama_model *model = load(path);
	struct run run = { .vocab_size = llama_vocab_n_tokens(llama_model_get_vocab(model)) };

	params.n_ctx = job.context;
	params.n_batch = job.prompt > BLOCK ? job.prompt : BLOCK;
	params.n_ubatch = job.micro_batch;
	params.n_seq_max = job.filled ? 2 : job.sequences;
	params.kv_unified = job.filled;
	params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
	run.ctx = llama_init_from_model(model, params);
	if (!run.ctx)
		errx(1, "cannot create a context for %s", path);
	run.batch = llama_batch_init((int)params.n_batch * job.sequences, 0, 1);

	step(&run, 1, NULL);
	printf("first_token %f\n", now() - start);
	clear(&run);
	if (job.prompt)
		measure(&run, "prompt", 1, job.prompt);
	clear(&run);
	if (job.filled)
		fill(&run);
	if (job.steps)
		measure(&run, "decode", job.steps, 1);

	llama_batch_free(run.batch);
	llama_free(run.ctx);
	llama_model_free(model);
}

static void parse(const char *argument)
{
	size_t length = strcspn(argument, "=");
	const struct setting *setting = settings;
	char *end = NULL;
	long value = argument[length] ? strtol(argument + length + 1, &end, 10) : -1;

	while (setting->name &&
	       (strlen(setting->name) != length || strncmp(setting->name, argument, length)))
		setting++;
	if (!setting->name || value < 0 || value > 1 << 24 || *end || end == argument + length + 1)
		errx(2, "bad setting \"%s\": expected a known NAME=NUMBER", argument);
	if (setting->value)
		*setting->value = (int)value;
	else if (job.thread_counts < MAX_THREAD_COUNTS)
		job.threads[job.thread_counts++] = (int)value;
	else
		errx(2, "more than %d counts of threads", MAX_THREAD_COUNTS);
}

int main(int argc, char **argv)
{
	if (argc < 3 || argv[1][0] == '-') {
		fputs("usage: timed BIN MODEL [NAME=NUMBER]...\n", stderr);
		for (const struct setting *setting = settings; setting->name; setting++)
			fprintf(stderr, "  %-12s %s\n", setting->name, setting->help);
		return 2;
	}
	for (int i = 3; i < argc; i++)
		parse(argv[i]);
	if (!job.sequences || (job.sequences > 1 && (job.filled || job.prompt)))
		errx(2, "a prompt or a filled context takes exactly one sequence");

	/* So that whoever started it can follow the rounds. */
	setlinebuf(stdout);
	engine_start(argv[1]);
	run_model(argv[2]);
	engine_stop();
	return 0;
}
