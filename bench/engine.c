#include "engine.h"

#include <err.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static uint64_t token_state = 1;

static void log_problems(enum ggml_log_level level, const char *text, void *unused)
{
	(void)unused;
	if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR)
		fputs(text, stderr);
}

void engine_start(const char *bin)
{
	llama_log_set(log_problems, NULL);
	ggml_backend_load_all_from_path(bin);
	llama_backend_init();
}

void engine_stop(void)
{
	llama_backend_free();
	if (fflush(stdout))
		err(1, "cannot write the results");
}

void engine_rewind_tokens(void)
{
	token_state = 1;
}

void engine_map_nothing(struct llama_model_params *params)
{
#ifdef HAVE_USE_MMAP
	params->use_mmap = false;
#else
	params->load_mode = LLAMA_LOAD_MODE_NONE;
#endif
}

llama_token engine_token(int vocab_size)
{
	token_state = token_state * 6364136223846793005 + 1442695040888963407;
	return (llama_token)((token_state >> 33) % (uint64_t)vocab_size);
}

/* FNV-1a, a word at a time. Each step is invertible, so one changed value always shows. */
static uint64_t digest(const float *row, int count)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (int i = 0; i < count; i++) {
		uint32_t bits;

		memcpy(&bits, &row[i], sizeof(bits));
		hash = (hash ^ bits) * 0x100000001b3;
	}
	return hash;
}

/* Degenerate logits would match whatever the GPU had read, so they end the run. */
void engine_print_row(const float *row, int vocab_size, int batch_size, int position)
{
	static uint64_t last;
	uint64_t hash = digest(row, vocab_size);
	bool varies = false;

	for (int i = 0; i < vocab_size; i++) {
		if (!isfinite(row[i]))
			errx(1, "batch of %d, position %d: logit %d is not finite", batch_size,
			     position, i);
		varies |= row[i] != row[0];
	}
	if (!varies || hash == last)
		errx(1, "batch of %d, position %d: the logits are constant", batch_size, position);
	last = hash;
	printf("row %d %d %016" PRIx64 "\n", batch_size, position, hash);
}
