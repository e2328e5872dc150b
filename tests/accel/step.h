/* One pass over a model's layers, and its comparison with the same sums done on the host. */
#ifndef STEP_H
#define STEP_H

#include "accel/engine_kernels.h"
#include "model.h"

#define MOST_IDS 40
#define MOST_TOKENS 3
/* A batch uses this many ids. In a prompt each stands for several columns. */
#define BATCH_IDS 12
#define PROMPT_REPEATS 11

/* Whose kernels are imitated. */
enum build {
	BUILD_7700,
	BUILD_7925,    /* several tokens in the vector kernel */
	BUILD_8931,    /* a kernel of their own for those, and counts as divisors */
	BUILD_2026_08, /* scales */
	BUILD_UNKNOWN, /* a vector kernel that the shim does not know */
};

struct step_shape {
	enum build build;
	bool batch;	     /* the tiled kernel, as for a prompt, instead of the vector kernel */
	bool few;	     /* with @batch: as few columns as some sequences that decode */
	bool separate;	     /* gate and up in launches of their own */
	bool ragged;	     /* a grid whose blocks do not divide the rows */
	bool repeat;	     /* layer 0 every time, with other ids */
	unsigned int ids;    /* experts per token; they may repeat */
	unsigned int tokens; /* of a vector kernel with ids; 0 for one */
	unsigned int among;  /* the ids are below this; 0 for any */
	unsigned int foreteller; /* which of the router's two inputs */
};

struct choice {
	u32 ids[MOST_TOKENS][MOST_IDS];
	u32 scales[2][EXPERTS];
	u32 bounds[EXPERTS + 1];
	float input[2][EXPERTS]; /* the router's: one foretells half of the next layer's ids */
};

struct product {
	const struct ggml_tensor *x, *gate, *x_bias, *gate_bias;
	int choice;			  /* or -1 if it is dense */
	size_t at;			  /* of its result, in words */
	const struct ggml_tensor *router; /* that is launched before it, or NULL */
};

struct step {
	struct step_shape shape;
	const struct model *model;
	CUstream stream;
	CUfunction vector, tokens, tiled, router, convert, scribble, bump;
	uint64_t random;

	struct choice choices[LAYERS];
	CUdeviceptr gpu_choices, out;
	CUdeviceptr trace; /* two words: see the vector kernel */
	size_t words, count;
	struct product products[LAYERS * PARTS];
};

/* With a stream of its own. */
struct step *step_new(const struct model *model, struct step_shape shape);
void step_free(struct step *step);

/* Queues new ids, and clears the results. */
void step_choose(struct step *step);
/* Queues the kernels. */
CUresult step_try_launch(const struct step *step, size_t first, size_t end, CUstream stream);
void step_launch(const struct step *step);
CUgraphExec step_capture(const struct step *step);
/* Waits, and fails the case at the first wrong word. */
void step_check(const struct step *step);

/* All three, @times over; from @graph if that is not NULL. */
void step_run(struct step *step, CUgraphExec graph, int times);

/* Queues the scribble kernel. */
void step_scribble(const struct step *step, struct scribble what);

#endif
