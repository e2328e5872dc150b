/* What the programs that drive libllama share. Each of these ends the program on an error. */
#ifndef GB_BENCH_ENGINE_H
#define GB_BENCH_ENGINE_H

#include <llama.h>

/* @bin is llama-bench's directory, where some builds keep their backends. */
void engine_start(const char *bin);
void engine_stop(void);

/* The model's file is then read, and its tensors for the CPU go to pinned RAM. */
void engine_map_nothing(struct llama_model_params *params);

/* The next of a fixed sequence. Greedy decoding can settle on one token and one set of experts. */
llama_token engine_token(int vocab_size);
void engine_rewind_tokens(void);

/* Prints "row BATCH_SIZE POSITION DIGEST". */
void engine_print_row(const float *row, int vocab_size, int batch_size, int position);

#endif
