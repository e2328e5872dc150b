/* A model of random weights, loaded the way llama.cpp loads one, with a copy on the host. */
#ifndef MODEL_H
#define MODEL_H

#include "ggml_base.h"

#define LAYERS 6
#define EXPERTS 32

enum part {
	NORM,
	ATTENTION,
	SHARED_GATE,
	SHARED_UP,
	/* Only in a mixture of experts. */
	GATE,
	UP,
	DOWN,
	GATE_BIAS,
	UP_BIAS,
	DOWN_BIAS,
	ROUTER, /* the identity, so an expert's score is its place in the input */
	PARTS,
};

struct model {
	bool moe;
	struct ggml_context ctx;
	struct ggml_buffer *buffer;
	unsigned char *shadow; /* what the buffer should hold */
	struct ggml_tensor *parts[LAYERS][PARTS];
};

enum model_flags {
	MODEL_DENSE = 0,
	MODEL_MOE = 1,
	MODEL_UNCERTIFIED = 2, /* the engine never says that the buffer holds weights */
	MODEL_SHUFFLED = 4,    /* the tensors are not where ggml would put them */
	MODEL_EMPTY = 8,       /* nothing is uploaded */
	MODEL_WIDE = 16,       /* a mixture of experts has the dense model's matrices too */
	MODEL_FLOATS = 32,     /* its matrices look unquantised, and no kernel may read them */
};

/* NULL if there is no memory for it. */
struct model *model_try_load(const struct ggml_buffer_type *buft, unsigned int flags,
			     uint64_t seed);
/* The same in two steps. After a failure of the second, the model has been freed. */
struct model *model_describe(unsigned int flags);
struct model *model_try_allocate(struct model *model, const struct ggml_buffer_type *buft,
				 unsigned int flags, uint64_t seed);
struct model *model_load(unsigned int flags, uint64_t seed);
struct model *model_load_into(const struct ggml_buffer_type *buft, unsigned int flags,
			      uint64_t seed);
/* Opens the GPU, and loads the kind of model that the case's first argument names. */
struct model *model_start(unsigned int flags);
/* If the context has gone, so has the buffer: clear its base first. */
/* Makes up the weights of one whose tensors have their places, and uploads them. */
void model_fill(struct model *model, unsigned int flags, uint64_t seed);

/* The flag that the case's first argument names. */
unsigned int model_kind(void);

void model_free(struct model *model);

/* A tensor of the kind that makes up most of the model. */
static inline const struct ggml_tensor *model_large(const struct model *model, int layer)
{
	return model->parts[layer][model->moe ? UP : SHARED_UP];
}

/* The host's copy of the byte at @addr. */
unsigned char *model_shadow(const struct model *model, CUdeviceptr addr);

#endif
