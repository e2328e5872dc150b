/*
 * Prints a digest of every row of logits from a fixed workload, so that two runs can be compared
 * bit for bit. Whatever selects ggml's kernels is fixed here, and does not follow free memory.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"
#include "settings.h"

#define MICRO_BATCH 512
/* Room for the batches below. */
#define SEEDED_CONTEXT 1536
/* Up to this many tokens, each has logits. Beyond, the last layer runs on the last token alone. */
#define ALL_ROWS 33

/* Small, so that the scratch buffers of a small model do not outweigh its weights. */
#define TEXT_CONTEXT 256
#define TEXT_MICRO_BATCH 64
#define TEXT_DECODES 48

static struct {
	const char *prompt, *adapter, *kv_type;
	int filled, threads, unmapped;
} job = { .kv_type = "f16" };

static const struct setting settings[] = {
	{ "prompt", "a text to continue, in place of seeded tokens", .text = &job.prompt },
	{ "adapter", "a LoRA file", .text = &job.adapter },
	{ "kv-type", "as -ctk and -ctv", .text = &job.kv_type },
	{ "unmapped", "1 reads the file, where the default is to map it", .number = &job.unmapped },
	{ "filled", "seeded tokens to read first, in whole micro-batches", .number = &job.filled },
	{ "threads", "as -t", .number = &job.threads },
	{ 0 },
};

/*
 * Two micro-batches, matrix-vector kernels with one and several columns, and small and large
 * tiles. ggml captures a graph that it has seen twice, so the fourth of a size is a replay.
 */
static const struct batches {
	int tokens, count;
} seeded[] = {
	{ MICRO_BATCH + 88, 1 },
	{ 1, 12 },
	{ 2, 4 },
	{ 3, 4 },
	{ 4, 4 },
	{ 8, 4 },
	{ 1, 4 },
	{ 17, 4 },
	{ 24, 1 },
	{ 32, 4 },
	{ 33, 1 },
	{ 200, 1 },
	{ 1, 6 },
};

struct run {
	struct llama_context *ctx;
	const struct llama_vocab *vocab;
	struct llama_batch batch;
	int vocab_size;
	int position;
};

/* Returns the last token's logits. */
static const float *decode(struct run *run, const llama_token *tokens, int count)
{
	bool all_rows = count <= ALL_ROWS;
	const float *row = NULL;
	int status;

	run->batch.n_tokens = count;
	for (int i = 0; i < count; i++) {
		run->batch.token[i] = tokens[i];
		run->batch.pos[i] = run->position + i;
		run->batch.n_seq_id[i] = 1;
		run->batch.seq_id[i][0] = 0;
		run->batch.logits[i] = (int8_t)(all_rows || i == count - 1);
	}
	status = llama_decode(run->ctx, run->batch);
	if (status)
		errx(1, "llama_decode returned %d at position %d", status, run->position);

	for (int i = all_rows ? 0 : count - 1; i < count; i++) {
		row = llama_get_logits_ith(run->ctx, i);
		if (!row)
			errx(1, "no logits for position %d", run->position + i);
		engine_print_row(row, run->vocab_size, count, run->position + i);
	}
	run->position += count;
	return row;
}

static void decode_seeded(struct run *run, int count)
{
	llama_token tokens[SEEDED_CONTEXT];

	for (int i = 0; i < count; i++)
		tokens[i] = engine_token(run->vocab_size);
	decode(run, tokens, count);
}

static void run_seeded(struct run *run)
{
	while (run->position + MICRO_BATCH <= job.filled)
		decode_seeded(run, MICRO_BATCH);
	for (size_t i = 0; i < sizeof(seeded) / sizeof(seeded[0]); i++)
		for (int done = 0; done < seeded[i].count; done++)
			decode_seeded(run, seeded[i].tokens);
}

static llama_token likeliest(const float *row, int count)
{
	llama_token best = 0;

	for (int i = 1; i < count; i++)
		if (row[i] > row[best])
			best = i;
	return best;
}

static int tokenize(const struct run *run, const char *text, llama_token *tokens, int room)
{
	int count;

	if (llama_vocab_type(run->vocab) == LLAMA_VOCAB_TYPE_NONE)
		errx(1, "the model has no tokenizer, so it cannot take a text prompt");
	count = llama_tokenize(run->vocab, text, (int)strlen(text), tokens, room, true, true);
	if (count <= 0)
		errx(2, "the prompt has %d tokens: expected 1 to %d", -count, room);
	return count;
}

static void run_text(struct run *run, const char *prompt)
{
	llama_token tokens[TEXT_CONTEXT];
	int count = tokenize(run, prompt, tokens, TEXT_CONTEXT - TEXT_DECODES);
	const float *row = decode(run, tokens, count);
	char text[TEXT_DECODES * 256];
	int length;

	for (count = 0; count < TEXT_DECODES; count++) {
		tokens[count] = likeliest(row, run->vocab_size);
		if (llama_vocab_is_eog(run->vocab, tokens[count]))
			break;
		row = decode(run, &tokens[count], 1);
	}
	length = llama_detokenize(run->vocab, tokens, count, text, sizeof(text), false, false);
	if (length < 0)
		errx(1, "the text needs %d bytes, and there is room for %zu", -length,
		     sizeof(text));
	printf("text\n%.*s\n", length, text);
}

static enum ggml_type type_named(const char *name)
{
	for (int type = 0; type < GGML_TYPE_COUNT; type++)
		if (ggml_type_name(type) && !strcmp(ggml_type_name(type), name))
			return type;
	errx(2, "bad type \"%s\": expected one of ggml's, such as f16 or q8_0", name);
}

static struct llama_context *new_context(struct llama_model *model)
{
	struct llama_context_params params = llama_context_default_params();

	params.n_ctx = job.prompt ? TEXT_CONTEXT : job.filled + SEEDED_CONTEXT;
	params.n_batch = job.prompt ? TEXT_CONTEXT : SEEDED_CONTEXT;
	params.n_ubatch = job.prompt ? TEXT_MICRO_BATCH : MICRO_BATCH;
	params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
	params.type_k = params.type_v = type_named(job.kv_type);
	if (job.threads)
		params.n_threads = params.n_threads_batch = job.threads;
	return llama_init_from_model(model, params);
}

static bool apply(struct llama_context *ctx, struct llama_adapter_lora *adapter)
{
#ifdef HAVE_SET_ADAPTERS
	return !llama_set_adapters_lora(ctx, &adapter, 1, &(float){ 1 });
#else
	return !llama_set_adapter_lora(ctx, adapter, 1);
#endif
}

static void run_model(const char *path)
{
	struct llama_model_params params = llama_model_default_params();
	struct llama_adapter_lora *adapter;
	struct llama_model *model;
	struct run run = { 0 };

	params.n_gpu_layers = 9999;
	if (job.unmapped)
		engine_map_nothing(&params);
	model = llama_model_load_from_file(path, params);
	if (!model)
		errx(1, "cannot load %s", path);
	/* Before the context, as in llama.cpp's programs. It is freed with the model. */
	adapter = job.adapter ? llama_adapter_lora_init(model, job.adapter) : NULL;
	run.ctx = new_context(model);
	if (!run.ctx)
		errx(1, "cannot create a context for %s", path);
	if (job.adapter && (!adapter || !apply(run.ctx, adapter)))
		errx(1, "cannot apply %s", job.adapter);
	run.vocab = llama_model_get_vocab(model);
	run.vocab_size = llama_vocab_n_tokens(run.vocab);
	run.batch = llama_batch_init(SEEDED_CONTEXT, 0, 1);

	if (job.prompt)
		run_text(&run, job.prompt);
	else
		run_seeded(&run);

	llama_batch_free(run.batch);
	llama_free(run.ctx);
	llama_model_free(model);
}

static void describe(void)
{
	printf("gpu %d\nfeatures %s\n", llama_supports_gpu_offload(), llama_print_system_info());
#ifdef HAVE_MOE_CACHE
	puts("expert_cache 1");
#endif
}

int main(int argc, char **argv)
{
	if (argc < 2 || argv[1][0] == '-')
		settings_usage(
			settings,
			"usage: logits BIN                        print what llama.cpp can use\n"
			"       logits BIN MODEL [NAME=VALUE]...  print digests of its logits\n"
			"BIN is llama-bench's directory, where some builds keep their backends.\n");
	for (int i = 3; i < argc; i++)
		settings_parse(settings, argv[i]);

	/* So that a crash shows which batch caused it. */
	setlinebuf(stdout);
	engine_start(argv[1]);
	if (argc == 2)
		describe();
	else
		run_model(argv[2]);
	engine_stop();
	return 0;
}
