/* A kernel launch, and what the driver can tell about its kernel. */
#ifndef GB_LAUNCH_H
#define GB_LAUNCH_H

#include "base/driver.h"

struct gb_launch {
	CUfunction func;
	CUlaunchConfig config; /* its stream is explicit, never 0 */
	void **params;
	void **extra;
	bool cooperative;
};

struct gb_param {
	size_t offset, size;
};

struct gb_signature {
	CUfunction func;
	char *name;
	const struct gb_ggml_kernel *ggml; /* NULL if it is not recognised */
	size_t count;
	struct gb_param *params;
};

/* Signatures by kernel handle. All zeros is empty; the caller does the locking. */
struct gb_signatures {
	void *root;
};

/* NULL if the driver cannot describe the kernel. */
const struct gb_signature *gb_signature_of(struct gb_signatures *known, CUfunction func);
void gb_signatures_clear(struct gb_signatures *known);

/* Whether the driver can describe kernels at all: from 550 on. */
bool gb_signatures_available(void);

/* Calls @visit with each word that could be a pointer; @alone if it is a whole parameter. */
void gb_launch_words(const struct gb_launch *launch, const struct gb_signature *signature,
		     void (*visit)(CUdeviceptr word, bool alone, void *data), void *data);

#endif
