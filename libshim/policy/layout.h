/* What an engine adapter knows about an allocation. */
#ifndef GB_LAYOUT_H
#define GB_LAYOUT_H

#include "base/util.h"

/* A kernel that takes rows in pairs reads one too many of an odd number, and discards it. */
#define GB_OVERRUN (256 * KiB)

enum gb_role {
	GB_ROLE_SMALL, /* vectors, and whatever is not understood */
	GB_ROLE_KV,
	GB_ROLE_UNIQUE, /* a matrix outside the repeating layers, such as the output's */
	GB_ROLE_MATRIX,
	GB_ROLE_EXPERTS,
	GB_ROLE_EXPERT_BIAS,
};

/* Where a tensor lies in a model's file. */
struct gb_origin {
	int fd;	   /* the engine's, which is good only while the tensor is being allocated */
	size_t at; /* 0 if it is not known */
};

struct gb_tensor {
	size_t offset, size;
	uint64_t name; /* its digest */
	struct gb_origin origin;
	enum gb_role role;

	unsigned int layer;
	bool drafts; /* its layer predicts further tokens, and runs several times for each step */
	bool router; /* a matrix of floats that scores its layer's experts, a row for each */
	bool hidden_reader; /* it may be read by code that shows the shim no address */

	/*
	 * Only for routers and the expert roles. One routing decision indexes all the tensors of a
	 * group.
	 */
	unsigned int group;
	unsigned int experts;
	size_t stride; /* bytes per expert */
	size_t unit;   /* bytes per quantisation block, in which kernels count strides */

	size_t sequence; /* for GB_ROLE_KV: bytes per sequence, each of which fills from its start
			  */
};

/* The tensors are in address order and do not overlap. Allocated with malloc. */
struct gb_layout {
	size_t count;
	struct gb_tensor tensors[];
};

/* The claim on VRAM that the program itself has given to an allocation. */
enum gb_claim {
	GB_CLAIM_USUAL,
	GB_CLAIM_LAST,
	GB_CLAIM_NONE, /* it is in RAM for good */
};

/* What is known about the allocation that a thread is about to make. */
struct gb_hint {
	size_t size;		  /* a request of any other size is not the one that was meant */
	struct gb_layout *layout; /* NULL for scratch; the region that takes it clears this */
	uint64_t addr;		  /* set when that happens */
	bool mixed;		  /* weights or activations, and only their use tells */
	bool stepped;		  /* scratch, and each step will say which parts it uses */
	enum gb_claim claim;
};

/* @hint may be NULL. */
static inline enum gb_claim gb_claim_of(const struct gb_hint *hint)
{
	return hint ? hint->claim : GB_CLAIM_USUAL;
}

static inline bool gb_is_dense(const struct gb_tensor *tensor)
{
	return tensor->role == GB_ROLE_MATRIX || tensor->role == GB_ROLE_UNIQUE;
}

static inline bool gb_is_per_expert(const struct gb_tensor *tensor)
{
	return tensor->role == GB_ROLE_EXPERTS || tensor->role == GB_ROLE_EXPERT_BIAS;
}

/* The tensor that holds the byte at @offset, or NULL. */
static inline const struct gb_tensor *gb_tensor_at(const struct gb_layout *layout, size_t offset)
{
	size_t low = 0, high = layout->count;

	while (low < high) {
		size_t middle = (low + high) / 2;
		const struct gb_tensor *tensor = &layout->tensors[middle];

		if (offset < tensor->offset)
			high = middle;
		else if (offset - tensor->offset >= tensor->size)
			low = middle + 1;
		else
			return tensor;
	}
	return NULL;
}

/*
 * Whether a word of a kernel's arguments, which is @offset bytes into @tensor, is taken
 * for a pointer. Unless it is a parameter @alone, it may be two small integers side by side, so
 * only the start of the tensor or of an expert counts.
 */
static inline bool gb_word_names(const struct gb_tensor *tensor, size_t offset, bool alone)
{
	return alone || !offset || (tensor->stride && offset % tensor->stride == 0);
}

/* @layout may be NULL. */
static inline bool gb_layout_has(const struct gb_layout *layout, enum gb_role role)
{
	for (size_t i = 0; layout && i < layout->count; i++)
		if (layout->tensors[i].role == role)
			return true;
	return false;
}

#endif
