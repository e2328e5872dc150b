/*
 * Prints a digest of every row of logits from a fixed workload, so that two runs can be compared
 * bit for bit. Whatever selects ggml's kernels is fixed here, and does not follow free memory.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine.h"

#define SEEDED_CONTEXT 1024
#define SEEDED_MICRO_BATCH 512
#define SEEDED_DECODES 14

/* Small, so that the scratch buffers of a small model do not outweigh its weights. */
#define TEXT_CONTEXT 256
#define TEXT_MICRO_BATCH 64
#define TEXT_DECODES 48

struct prompt {
	int length;
	/* Otherwise llama.cpp runs the last layer on the last token alone. */
	bool all_rows;
};

/* Matrix-vector kernels with one and several columns, small and large tiles, two micro-batches. */
static const struct prompt prompts[] = {
	{ 1, false },
	{ 5, false },
	{ 33, true },
	{ 200, false },
	{ SEEDED_MICRO_BATCH + 88, false },
};

struct run {
	struct llama_context *ctx;
	const struct llama_vocab *vocab;
	struct llama_batch batch;
	int vocab_size;
	int prompt_length, position;
};

/* Returns the last token's logits. */
static const float *decode(struct run *run, const llama_token *tokens, int count, bool all_rows)
{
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
		engine_print_row(row, run->vocab_size, run->prompt_length, run->position + i);
	}
	run->position += count;
	return row;
}

static const float *start_prompt(struct run *run, const llama_token *tokens, struct prompt prompt)
{
	llama_memory_clear(llama_get_memory(run->ctx), true);
	run->prompt_length = prompt.length;
	run->position = 0;
	return decode(run, tokens, prompt.length, prompt.all_rows);
}

static void run_seeded(struct run *run)
{
	llama_token tokens[SEEDED_CONTEXT];

	for (size_t p = 0; p < sizeof(prompts) / sizeof(prompts[0]); p++) {
		for (int i = 0; i < prompts[p].length; i++)
			tokens[i] = engine_token(run->vocab_size);
		start_prompt(run, tokens, prompts[p]);
		for (int i = 0; i < SEEDED_DECODES; i++) {
			tokens[0] = engine_token(run->vocab_size);
			decode(run, tokens, 1, false);
		}
	}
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
	const float *row = start_prompt(run, tokens, (struct prompt){ count, false });
	char text[TEXT_DECODES * 256];
	int length;

	for (count = 0; count < TEXT_DECODES; count++) {
		tokens[count] = likeliest(row, run->vocab_size);
		if (llama_vocab_is_eog(run->vocab, tokens[count]))
			break;
		row = decode(run, &tokens[count], 1, false);
	}
	length = llama_detokenize(run->vocab, tokens, count, text, sizeof(text), false, false);
	if (length < 0)
		errx(1, "the text needs %d bytes, and there is room for %zu", -length,
		     sizeof(text));
	printf("text\n%.*s\n", length, text);
}

static struct llama_context *new_context(struct llama_model *model, bool text)
{
	struct llama_context_params params = llama_context_default_params();

	params.n_ctx = text ? TEXT_CONTEXT : SEEDED_CONTEXT;
	params.n_batch = params.n_ctx;
	params.n_ubatch = text ? TEXT_MICRO_BATCH : SEEDED_MICRO_BATCH;
	params.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
	return llama_init_from_model(model, params);
}

static void run_model(const char *path, const char *prompt)
{
	struct llama_model_params params = llama_model_default_params();
	struct llama_model *model;
	struct run run = { 0 };

	params.n_gpu_layers = 9999;
	model = llama_model_load_from_file(path, params);
	if (!model)
		errx(1, "cannot load %s", path);
	run.ctx = new_context(model, prompt);
	if (!run.ctx)
		errx(1, "cannot create a context for %s", path);
	run.vocab = llama_model_get_vocab(model);
	run.vocab_size = llama_vocab_n_tokens(run.vocab);
	run.batch = llama_batch_init(SEEDED_CONTEXT, 0, 1);

	if (prompt)
		run_text(&run, prompt);
	else
		run_seeded(&run);

	llama_batch_free(run.batch);
	llama_free(run.ctx);
	llama_model_free(model);
}

int main(int argc, char **argv)
{
	if (argc < 2 || argc > 4 || argv[1][0] == '-') {
		fputs("usage: logits BIN               print what this llama.cpp can use\n"
		      "       logits BIN MODEL         print digests for seeded tokens\n"
		      "       logits BIN MODEL PROMPT  print digests and the greedy continuation\n"
		      "BIN is llama-bench's directory, where some builds keep their backends.\n",
		      stderr);
		return 2;
	}

	engine_start(argv[1]);
	if (argc == 2)
		printf("gpu %d\nfeatures %s\n", llama_supports_gpu_offload(),
		       llama_print_system_info());
	else
		run_model(argv[2], argv[3]);
	engine_stop();
	return 0;
}
