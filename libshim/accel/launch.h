/* A kernel launch, and what the driver can tell about its kernel. */
#ifndef GB_LAUNCH_H
#define GB_LAUNCH_H

#include "cuda/driver.h"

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
	size_t count;
	struct gb_param *params;
	/* For the table's owner: whose call it last examined, and whether that was trusted. */
	const void *caller;
	bool trusted;
};

/* Signatures by kernel handle. All zeros is empty; the caller does the locking. */
struct gb_signatures {
	void *root;
};

void gb_signatures_clear(struct gb_signatures *known);

/* Whether the driver can describe kernels at all: from 550 on. */
bool gb_signatures_available(void);

/* A launch whose parameters can be read. It is valid while @launch is, under the caller's lock. */
struct gb_call {
	const struct gb_launch *launch;
	struct gb_signature *signature;
	const char *packed; /* all the parameters, if the launch gives them in one buffer */
};

/* False if the driver cannot describe the kernel, or the launch lacks its parameters. */
bool gb_call_read(struct gb_call *call, struct gb_signatures *known,
		  const struct gb_launch *launch);

/* Eight bytes of a parameter, which could be a pointer. */
struct gb_word {
	CUdeviceptr value;
	unsigned int param, end; /* which one, and the offset in it at which the word ends */
	bool alone;		 /* it is the whole parameter */
};

/* Starts from a word of zeros, and passes over words that are 0. */
bool gb_call_next_word(const struct gb_call *call, struct gb_word *word);

#define gb_for_each_word(word, call) \
	for (struct gb_word word = { 0 }; gb_call_next_word(call, &(word));)

static inline bool gb_same_place(const struct gb_word *a, const struct gb_word *b)
{
	return a->param == b->param && a->end == b->end;
}

/* How a launch is to differ from the program's. */
struct gb_variant {
	CUstream stream;
	/* Gives each word's new value, which is mostly its old one. */
	CUdeviceptr (*change)(const struct gb_word *word, const void *data);
	const void *data;
	bool may_start_early; /* if the program allowed it: what precedes is no work of the shim's
			       */
};

/* False for the few launches that gb_call_launch() could not repeat. */
bool gb_call_can_launch(const struct gb_call *call);

CUresult gb_call_launch(const struct gb_call *call, struct gb_variant variant);

#endif
