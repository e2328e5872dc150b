/*
 * Times prompts and then decoding, as llama-bench does, but also for several sequences, drafts, a
 * chat or a filled context. It prints digests too, so the run that is timed is the one whose logits
 * are compared.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "engine.h"
#include "settings.h"
#include "trace.h"

/* A context is filled with copies of this many tokens. Computing them all would take minutes. */
#define BLOCK 512

static struct job {
	int cpu_experts, gpu_layers, mapped, pinned, more;
	int context, filled, sequences, prompt, repeated, micro_batch, warm, steps, rounds, story;
	int drafted, turn, threads, cache, cpu_share;
	const char *trace, *save, *restore;
} job = {
	.gpu_layers = 9999,
	.context = 1024,
	.sequences = 1,
	.micro_batch = 512,
	.warm = 1,
	.rounds = 1,
};

static const struct setting settings[] = {
	{ "cpu-experts", "as --n-cpu-moe", .number = &job.cpu_experts },
	{ "gpu-layers", "as -ngl", .number = &job.gpu_layers },
	{ "mapped", "1 maps the file, where direct I/O is the default", .number = &job.mapped },
	{ "pinned", "1 maps nothing, so weights left in RAM are pinned", .number = &job.pinned },
	{ "more", "1 runs each line of stdin, of settings between tabs", .number = &job.more },
	{ "context", "tokens reserved, for all sequences together", .number = &job.context },
	{ "filled", "tokens in the context before decoding", .number = &job.filled },
	{ "save", "a file for those tokens, all computed", .text = &job.save },
	{ "restore", "such a file, to fill the context from", .text = &job.restore },
	{ "sequences", "decoded at once", .number = &job.sequences },
	{ "drafted", "further tokens in a step of decoding, with logits", .number = &job.drafted },
	{ "turn", "a prompt of this length comes before each round of it", .number = &job.turn },
	{ "prompt", "its length", .number = &job.prompt },
	{ "repeated", "1 also times prompts that are all of one length", .number = &job.repeated },
	{ "micro-batch", "as -ub", .number = &job.micro_batch },
	{ "warm", "steps of decoding before any is timed", .number = &job.warm },
	{ "steps", "of decoding in a round", .number = &job.steps },
	{ "rounds", "of each test", .number = &job.rounds },
	{ "story", "tokens are the ids below this, in order; with 0, any", .number = &job.story },
	{ "threads", "as -t", .number = &job.threads },
	{ "cache", "as --moe-cache-mib", .number = &job.cache },
	{ "cpu-share", "as --moe-cache-cpu-share, in percent", .number = &job.cpu_share },
	{ "trace", "a file for what the routers read and score", .text = &job.trace },
	{ 0 },
};

struct run {
	struct llama_context *ctx;
	struct llama_batch batch;
	int vocab_size, position;
	int told; /* the place in the story */
};

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int larger(int a, int b)
{
	return a > b ? a : b;
}

static void *allocate(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		err(1, "cannot allocate %zu bytes", size);
	return memset(memory, 0xff, size);
}

/* The sequences are spread evenly over the story. */
static llama_token token_at(const struct run *run, int sequence, int offset)
{
	if (!job.story)
		return engine_token(run->vocab_size);
	return (run->told + sequence * (job.story / job.sequences) + offset) % job.story;
}

/*
 * Adds @length tokens to each sequence. The last @outputs of each have logits, which go to @rows if
 * that is not NULL.
 */
static void step(struct run *run, int length, int outputs, float *rows)
{
	int status;

	run->batch.n_tokens = job.sequences * length;
	for (int i = 0; i < run->batch.n_tokens; i++) {
		run->batch.token[i] = token_at(run, i / length, i % length);
		run->batch.pos[i] = run->position + i % length;
		run->batch.n_seq_id[i] = 1;
		run->batch.seq_id[i][0] = i / length;
		run->batch.logits[i] = (int8_t)(i % length >= length - outputs);
	}
	status = llama_decode(run->ctx, run->batch);
	if (status)
		errx(1, "llama_decode returned %d at position %d", status, run->position);
	llama_synchronize(run->ctx);
	for (int i = 0; rows && i < run->batch.n_tokens; i++) {
		if (!run->batch.logits[i])
			continue;
		memcpy(rows, llama_get_logits_ith(run->ctx, i), run->vocab_size * sizeof(*rows));
		rows += run->vocab_size;
	}
	run->position += length;
	run->told += length;
}

/* Each copy is restored as sequence 1, shifted to its position, and handed to sequence 0. */
static void fill_with_copies(struct run *run)
{
	llama_memory_t memory = llama_get_memory(run->ctx);
	uint8_t *state;
	size_t size;

	step(run, BLOCK, 1, NULL);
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

/* Recurrent layers have no cells to shift, so their context is computed once, and kept. */
static void compute_and_save(struct run *run)
{
	int most = (int)llama_n_batch(run->ctx);
	llama_token none = 0;
	double start = now();

	while (run->position < job.filled) {
		int left = job.filled - run->position;

		step(run, left < most ? left : most, 1, NULL);
	}
	printf("speed context %f\n", job.filled / (now() - start));
	engine_print_row(llama_get_logits_ith(run->ctx, -1), run->vocab_size, run->batch.n_tokens,
			 run->position - 1);
	if (!llama_state_seq_save_file(run->ctx, job.save, 0, &none, 0))
		errx(1, "cannot save the context in %s", job.save);
}

static void restore(struct run *run)
{
	llama_token none;
	size_t count;

	if (!llama_state_seq_load_file(run->ctx, job.restore, 0, &none, 0, &count))
		errx(1, "cannot restore the context from %s", job.restore);
	run->position = llama_memory_seq_pos_max(llama_get_memory(run->ctx), 0) + 1;
	if (run->position != job.filled)
		errx(1, "%s has %d tokens, not %d", job.restore, run->position, job.filled);
}

static void clear(struct run *run)
{
	llama_memory_clear(llama_get_memory(run->ctx), false);
	run->position = 0;
}

/* Times @steps calls of step(). */
static void time_round(struct run *run, const char *test, int steps, int length, int outputs)
{
	size_t size = run->vocab_size;
	int each = job.sequences * outputs, first = run->position + length - outputs;
	float *rows = allocate((size_t)steps * each * size * sizeof(*rows));
	double start = now();

	for (int i = 0; i < steps; i++)
		step(run, length, outputs, rows + (size_t)i * each * size);
	printf("speed %s %f\n", test, (double)steps * job.sequences * length / (now() - start));
	for (int row = 0; row < steps * each; row++)
		engine_print_row(rows + row * size, run->vocab_size, length,
				 first + row / each * length + row % outputs);
	free(rows);
}

/* Each round's prompt is @shorter by so many tokens than the last one's. */
static void time_prompts(struct run *run, const char *test, int shorter)
{
	step(run, job.prompt - job.rounds * shorter, 1, NULL);
	for (int i = 0; i < job.rounds; i++) {
		clear(run);
		time_round(run, test, 1, job.prompt - i * shorter, 1);
	}
}

/* In a chat, every round has the same past: other decoding, and then a prompt. */
static void time_decoding(struct run *run)
{
	int length = 1 + job.drafted;

	for (int round = 0; round < job.rounds; round++) {
		for (int i = 0; i < job.warm && (!round || job.turn); i++)
			step(run, length, length, NULL);
		if (job.turn)
			step(run, job.turn, 1, NULL);
		time_round(run, "decode", job.steps, length, length);
	}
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

	if (job.pinned)
		engine_map_nothing(&params);
#ifdef HAVE_DIRECT_IO
	if (job.mapped)
		params.use_direct_io = false;
#endif
	model = llama_model_load_from_file(path, params);
	if (!model)
		errx(1, "cannot load %s", path);
	free(pattern);
	return model;
}

static struct llama_context *new_context(struct llama_model *model)
{
	struct llama_context_params params = llama_context_default_params();
	bool copies = job.filled && !job.save && !job.restore;

	params.n_ctx = job.context;
	params.n_batch = larger(larger(job.prompt, job.turn), larger(job.micro_batch, BLOCK));
	params.n_ubatch = job.micro_batch;
	params.n_seq_max = copies ? 2 : job.sequences;
	params.kv_unified = copies;
#ifdef HAVE_OUTPUTS_MAX
	/*
	 * As llama-server does. Scratch for the logits of a whole batch would shrink the peer's
	 * cache.
	 */
	params.n_outputs_max = params.n_seq_max * (1 + job.drafted);
#endif
	params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
	if (job.threads)
		params.n_threads = params.n_threads_batch = job.threads;
#ifdef HAVE_MOE_CACHE
	params.moe_cache_size = (size_t)job.cache << 20;
	params.moe_cache_cpu_share = (float)job.cpu_share / 100;
#else
	if (job.cache)
		errx(2, "this llama.cpp has no expert cache");
#endif
	if (job.trace)
		trace_start(&params, job.trace);
	return llama_init_from_model(model, params);
}

/* In a context of its own, so that it inherits neither a cache nor VRAM from the job before. */
static void run_job(struct llama_model *model, double start)
{
	struct run run = { .vocab_size = llama_vocab_n_tokens(llama_model_get_vocab(model)) };

	if (!job.sequences || (job.sequences > 1 && (job.filled || job.prompt || job.turn)))
		errx(2, "a prompt or a filled context takes exactly one sequence");
	if (job.drafted >= BLOCK)
		errx(2, "a draft has fewer than %d tokens", BLOCK);
	if ((job.save || job.restore) && !job.filled)
		errx(2, "only a filled context is saved or restored");
	if (job.story > run.vocab_size)
		errx(2, "a story of %d tokens: the model has %d", job.story, run.vocab_size);
	run.ctx = new_context(model);
	if (!run.ctx)
		errx(1, "cannot create a context");
	run.batch = llama_batch_init((int)llama_n_batch(run.ctx) * job.sequences, 0, 1);

	engine_rewind_tokens();
	step(&run, 1, 1, NULL);
	printf("first_token %f\n", now() - start);
	clear(&run);
	/*
	 * As a server's, no prompt has the last one's shape, so none replays a CUDA graph. A trace
	 * is read in whole batches.
	 */
	if (job.prompt)
		time_prompts(&run, "prompt", !job.trace && job.prompt > job.rounds + 1);
	clear(&run);
	if (job.prompt && job.repeated)
		time_prompts(&run, "repeated-prompt", 0);
	clear(&run);
	if (job.save)
		compute_and_save(&run);
	else if (job.restore)
		restore(&run);
	else if (job.filled)
		fill_with_copies(&run);
	/* So that every job decodes the same tokens, whatever it has read before. */
	run.told = job.story / 2;
	if (job.steps)
		time_decoding(&run);

	llama_batch_free(run.batch);
	llama_free(run.ctx);
	if (job.trace)
		trace_stop();
	puts("done");
}

/* Loading takes longer than a job, so a search for the best settings loads only once. */
static void run_lines(struct llama_model *model, double loading)
{
	const struct job given = job;
	char *line = NULL;
	size_t size;

	while (getline(&line, &size, stdin) > 0) {
		job = given;
		/* Tabs, because a path may have spaces. */
		for (char *word = strtok(line, "\t\n"); word; word = strtok(NULL, "\t\n"))
			settings_parse(settings, word);
		run_job(model, now() - loading);
	}
	free(line);
}

int main(int argc, char **argv)
{
	struct llama_model *model;
	double start;

	if (argc < 3 || argv[1][0] == '-')
		settings_usage(settings, "usage: timed BIN MODEL [NAME=VALUE]...\n");
	for (int i = 3; i < argc; i++)
		settings_parse(settings, argv[i]);

	/* So that whoever started it can follow the rounds. */
	setlinebuf(stdout);
	engine_start(argv[1]);
	start = now();
	model = load(argv[2]);
	if (job.more)
		run_lines(model, now() - start);
	else
		run_job(model, start);
	llama_model_free(model);
	engine_stop();
	return 0;
}
