#include "engines/torch_work.h"

#include <string.h>

#include "balance/rebalance.h"
#include "base/loader.h"
#include "base/log.h"
#include "base/stats.h"

/* That is 4 KiB of parameters. A launch with more words that could be pointers is not closed. */
#define MOST_WORDS 512
/* No GPU's address is outside these, and most other pairs of integers are. */
#define LOWEST_ADDRESS ((CUdeviceptr)1 << 32)
#define HIGHEST_ADDRESS ((CUdeviceptr)1 << 57)

#define ATEN "_ZN2at6native"

/* The runtime is called by a stub, which is compiled into the library that holds the kernel. */
static const char *const from_aten[] = { "libcudart", "libtorch_cuda.so", NULL };
/* Inductor has a launcher for the kernels that it generates. All others go through Triton's. */
static const char *const from_inductor[] = { "libtorch_python.so", NULL };

/*
 * Families of PyTorch's own kernels that are given each tensor's address, and follow no pointer
 * that they find in memory. One that is missing here costs some overlap, and nothing else. An
 * extension's kernel that is built from the same template has such a name too, but not the route.
 */
static const struct {
	const char *prefix, *part;
	const char *const *route;
} closed_families[] = {
	{ ATEN, "elementwise_kernel", from_aten },
	{ ATEN, "reduce_kernel", from_aten },
	{ ATEN, "layer_norm_kernel", from_aten },
	{ ATEN, "group_norm_kernel", from_aten },
	{ ATEN, "CatArrayBatchedCopy", from_aten },
	{ ATEN, "SoftMax", from_aten },
	{ ATEN, "gather_kernel", from_aten },
	{ ATEN, "fused_dropout_kernel", from_aten },
	{ "_ZN43_GLOBAL__N_", "softmax_warp_", from_aten },
	{ "_ZN13pytorch_flash", "", from_aten },
	{ "_Z", "PyTorchMemEffAttention", from_aten },
	{ "triton_poi_fused", "", from_inductor },
	{ "triton_red_fused", "", from_inductor },
	{ "triton_per_fused", "", from_inductor },
};

static struct gb_lock signatures_lock = GB_LOCK_INIT(GB_RANK_LEAF);
static struct gb_signatures signatures;
static _Thread_local struct gb_product *current;

bool gb_torch_calls(const void *caller)
{
	return gb_called_through(caller, from_aten);
}

static bool is_in_a_closed_family(const char *kernel, const void *caller)
{
	for (size_t i = 0; i < ARRAY_SIZE(closed_families); i++)
		if (starts_with(kernel, closed_families[i].prefix) &&
		    strstr(kernel, closed_families[i].part))
			return gb_called_through(caller, closed_families[i].route);
	return false;
}

/*
 * The verdict is kept. A handle that is used again under a mangled name has the same code, and
 * under one of Inductor's it has another caller if it is no longer Inductor's.
 */
static bool is_closed(struct gb_signature *signature, const void *caller)
{
	if (signature->caller == caller)
		return signature->trusted;
	signature->caller = caller;
	signature->trusted = is_in_a_closed_family(signature->name, caller);
	gb_debug("copies %s %s", signature->trusted ? "may overlap" : "wait for", signature->name);
	return signature->trusted;
}

/* Optimisers go through all their tensors with this one. */
static enum gb_access access_of(const char *kernel)
{
	return starts_with(kernel, ATEN) && strstr(kernel, "multi_tensor_apply") ? GB_ACCESS_ONCE :
										   GB_ACCESS_ANY;
}

static void read_call(struct gb_work *work, CUdeviceptr words[MOST_WORDS],
		      const struct gb_call *call, const void *caller)
{
	work->closed = current || is_closed(call->signature, caller);
	gb_for_each_word(word, call) {
		if (word.value < LOWEST_ADDRESS || word.value >= HIGHEST_ADDRESS ||
		    !gb_may_name_a_tensor(word.value))
			continue;
		if (work->word_count < MOST_WORDS)
			words[work->word_count++] = word.value;
		else
			work->closed = false;
	}
	if (work->word_count)
		work->access = access_of(call->signature->name);
}

static struct gb_work work_on(CUstream stream, const CUdeviceptr *words)
{
	return (struct gb_work){ .stream = stream,
				 .words = words,
				 .inputs = current ? current->inputs : NULL,
				 .input_count = current ? GB_INPUTS : 0,
				 .known = true };
}

void gb_announce_copy(struct gb_range written, CUdeviceptr source, CUstream stream)
{
	struct gb_work work = work_on(stream, &source);

	work.closed = true;
	work.word_count = 1;
	work.access = GB_ACCESS_ONCE;
	work.output = written;
	gb_paging_announce(&work);
}

void gb_announce_launch(const struct gb_launch *launch, const void *caller)
{
	CUdeviceptr words[MOST_WORDS];
	struct gb_work work = work_on(launch->config.hStream, words);
	struct gb_call call;

	gb_prepare_unwinding();
	gb_lock(&signatures_lock);
	if (gb_call_read(&call, &signatures, launch))
		read_call(&work, words, &call, caller);
	gb_unlock(&signatures_lock);
	gb_paging_announce(&work);
}

bool gb_in_product(void)
{
	return current;
}

static void announce_product(struct gb_product *product, bool known)
{
	gb_paging_announce(&(struct gb_work){ .stream = product->stream,
					      .closed = !known || !product->through_a_table,
					      .output = { product->output, 1 },
					      .inputs = product->inputs,
					      .input_count = GB_INPUTS,
					      .known = known });
	gb_submission_end();
}

void gb_product_begin(struct gb_product *product)
{
	announce_product(product, false);
	gb_rebalance_if_due(GB_IF_CONVENIENT);
	product->streamer = gb_stream_inputs(product->inputs, product->stream);
	for (int i = 0; i < GB_INPUTS; i++)
		gb_stats.in_place_bytes += product->inputs[i].outside;
	current = product;
}

/* A kernel may hold the output's address in a descriptor that cannot be read. */
void gb_product_end(struct gb_product *product)
{
	current = NULL;
	announce_product(product, true);
	if (product->streamer)
		gb_streamed_read(product->streamer, product->stream);
}
