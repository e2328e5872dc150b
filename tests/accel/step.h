/* One pass over a model's layers, and its comparison with the same sums done on the host. */
#ifndef STEP_H
#define STEP_H

#include "accel/engine_kernels.h"
#include "graph.h"
#include "model.h"

#define MOST_IDS 40
/* A batch uses this many ids. In a prompt each stands for several columns. */
#define BATCH_IDS 12
#define PROMPT_REPEATS 11

#define MOST_TOKENS PROMPT_REPEATS

/* How the kernels take their parameters. */
enum layout {
	LAYOUT_LISTED,	  /* much as llama.cpp's */
	LAYOUT_REORDERED, /* in another order, with padding */
	LAYOUT_PACKED,	  /* in one struct, which is given to the driver as a buffer */
	LAYOUTS,
};

struct step_shape {
	enum layout layout;
	enum quirk quirk;
	bool scales;	  /* a scale for each expert */
	bool shared;	  /* the shared expert in the launch of the others */
	bool unseen;	  /* launched outside any graph of ggml's */
	bool at_once;	  /* a prompt is captured with no run before it */
	bool one_graph;	  /* with @repeat: one graph has all the layers, and not one each */
	bool batch;	  /* the tiled kernel, as for a prompt, instead of the vector kernel */
	bool few;	  /* with @batch: as few columns as some sequences that decode */
	bool foretold;	  /* with @batch: a router's input names all of the next layer's ids */
	bool announced;	  /* with @batch: the first node has a prompt's columns, as in llama.cpp */
	bool separate;	  /* gate and up in launches of their own */
	bool repeat;	  /* layer 0 every time, with other ids */
	unsigned int ids; /* experts per token; they may repeat */
	unsigned int tokens;	 /* of a vector kernel with ids; 0 for one */
	unsigned int among;	 /* the ids are below this; 0 for any */
	unsigned int from;	 /* and no lower than this */
	unsigned int foreteller; /* which of the router's two inputs */
};

struct choice {
	u32 ids[MOST_TOKENS][MOST_IDS];
	u32 scales[2][EXPERTS];
	u32 bounds[EXPERTS + 1], litter;
	/* The router's, aligned as ggml's. Of the first two, one foretells half of the next ids. */
	_Alignas(16) float input[MOST_TOKENS][EXPERTS];
};

struct product {
	const struct ggml_tensor *x, *gate, *x_bias, *gate_bias;
	int choice;			  /* or -1 if it is dense */
	size_t at;			  /* of its result, in words */
	const struct ggml_tensor *router; /* that is launched before it, or NULL */
	bool shares;			  /* its launch computes the product before it too */
	bool skipped;			  /* it is that one */
};

struct step {
	struct step_shape shape;
	const struct model *model;
	CUstream stream;
	struct ggml_backend *backend; /* NULL to compute through the scheduler */
	CUfunction vector, tiled, router, convert, scribble, bump;
	uint64_t random;

	struct choice choices[LAYERS];
	CUdeviceptr gpu_choices, out;
	CUdeviceptr trace; /* 0, or two words: see the vector kernel */
	CUgraphExec *head; /* if not NULL, gets a capture that ends at the first router */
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
/* As llama.cpp, which has never captured a prompt without running it first. */
CUgraphExec step_capture(struct step *step);
/* Waits, and fails the case at the first wrong word. */
void step_check(const struct step *step);

/* All three, @times over; from @graph if that is not NULL. */
void step_run(struct step *step, CUgraphExec graph, int times);

/* The graph of the products from @first to before @end. */
struct graph *step_graph(const struct step *step, size_t first, size_t end);

/* Where something of the product's choice is on the GPU; 0 if it is dense. */
CUdeviceptr step_choice_at(const struct step *step, const struct product *p, size_t offset);
size_t step_columns(const struct step *step, const struct product *product);
unsigned int step_repeats(const struct step *step);

/* Queues the scribble kernel. */
void step_scribble(const struct step *step, struct scribble what);

#endif
