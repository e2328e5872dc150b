#include "engines/ggml_matmul.h"

#include <stdlib.h>
#include <string.h>

#include "engines/ggml_attention.h"
#include "engines/matmul.h"

#define MAX_PARAMS 40
#define LARGEST_PARAM 48
#define MAX_ATTRS 16
/* The most columns that a matrix-vector kernel handles, and the largest matrix-matrix tile. */
#define VEC_COLUMNS 8
#define TILE_FLOATS ((size_t)128 * 128)
/* The most rows that one block of a matrix-vector kernel handles. */
#define BLOCK_ROWS ((size_t)8)

/* Where a value is: a parameter, counted from 1 so that 0 means none, and a byte within it. */
struct place {
	unsigned char param, offset;
};

#define ARG(index)             \
	{                      \
		(index) + 1, 0 \
	}
#define FIELD(index, offset)        \
	{                           \
		(index) + 1, offset \
	}
/* A number that is passed for fast division comes after its multiplier and its shift. */
#define DIVISOR(index) FIELD(index, 8)

struct gb_ggml_kernel {
	const char *prefix;			/* of the mangled name, where ? is any character */
	const char *params;			/* a letter each; see param_shape() */
	void (*describe)(struct gb_matmul *op); /* NULL if the kernel always runs in place */
	struct place ptr[GB_OPERANDS];
	/* 32-bit parameters. Where there is no count, the grid gives it. */
	struct place columns, channels, samples;
	struct place x_row_stride, x_channel_stride, column_stride, channel_stride, sample_stride;
	struct place ids_stride; /* from one token's ids to the next's */
	struct place input_stride;
};

static void describe_vector(struct gb_matmul *op);
static void describe_tiled(struct gb_matmul *op);
static void describe_float_tiled(struct gb_matmul *op);

#define VECTOR_KERNEL(...)                                                       \
	.describe = describe_vector,                                             \
	.ptr = { [GB_OP_X] = ARG(0),                                             \
		 [GB_OP_IDS] = ARG(2),                                           \
		 [GB_OP_X_BIAS] = FIELD(3, 0),                                   \
		 [GB_OP_GATE] = FIELD(3, 8),                                     \
		 [GB_OP_GATE_BIAS] = FIELD(3, 16),                               \
		 [GB_OP_DST] = ARG(4),                                           \
		 __VA_ARGS__ },                                                  \
	.x_row_stride = ARG(7), .input_stride = ARG(8), .column_stride = ARG(9), \
	.x_channel_stride = ARG(11), .channel_stride = ARG(13), .sample_stride = ARG(17)

#define FLOATS [GB_OP_INPUT] = ARG(1)
#define SCALES [GB_OP_X_SCALE] = FIELD(3, 24), [GB_OP_GATE_SCALE] = FIELD(3, 32)

/* @first is the first parameter that is no pointer; @COUNT says how channels and samples come. */
#define TILED_KERNEL(first, COUNT)                                            \
	.describe = describe_tiled,                                           \
	.ptr = { [GB_OP_X] = ARG(0),                                          \
		 [GB_OP_BOUNDS] = ARG(3),                                     \
		 [GB_OP_DST] = ARG(4),                                        \
		 [GB_OP_PARTIAL] = ARG(5) },                                  \
	.columns = ARG((first) + 2), .column_stride = ARG((first) + 5),       \
	.channels = COUNT((first) + 7), .x_channel_stride = ARG((first) + 8), \
	.channel_stride = ARG((first) + 10), .samples = COUNT((first) + 12),  \
	.sample_stride = ARG((first) + 15)

/* For cuBLAS, which takes only floats. Each reads a tensor, or one expert of it, once. */
#define CONVERSION .ptr = { [GB_OP_X] = ARG(0), [GB_OP_DST] = ARG(1) }

#define ATTENTION                                             \
	GB_GGML_ATTENTION_PARAMS, gb_ggml_describe_attention, \
		.ptr = { [GB_OP_KEYS] = ARG(1),               \
			 [GB_OP_VALUES] = ARG(2),             \
			 [GB_OP_DST] = ARG(6),                \
			 [GB_OP_PARTIAL] = ARG(7) }

/* Each form is listed under the first build of llama.cpp that is known to have it. */
static const struct gb_ggml_kernel kernels[] = {
	/* August 2026 */
	{ "_Z13mul_mat_vec_qI", "pppSpiTiiiTiiiTiiii", VECTOR_KERNEL(SCALES),
	  .ids_stride = ARG(18) },
	{ "_Z13mul_mat_vec_fI", "pppSpiTiiiTiiiTiiii", VECTOR_KERNEL(SCALES, FLOATS),
	  .ids_stride = ARG(18) },
	{ "_Z9mul_mat_qI", "pppppppTiiiiiTTiiiTTiiiT", TILED_KERNEL(7, DIVISOR) },
	{ "_Z16dequantize_blockI", "pppppTppp", CONVERSION },
	{ "_Z13convert_unaryI", "pppppTppp", CONVERSION },

	/* 8931 */
	{ "_Z9mul_mat_qI", "ppppppTiiiiiTTiiiTTiiiT", TILED_KERNEL(6, DIVISOR) },

	/* 8579 */
	{
		"_Z17mul_mat_vec_q_moeI",
		"ppppiTiiiiiiiii",
		describe_vector,
		{ [GB_OP_X] = ARG(0), [GB_OP_IDS] = ARG(2), [GB_OP_DST] = ARG(3) },
		.x_row_stride = ARG(7),
		.column_stride = ARG(9),
		.x_channel_stride = ARG(10),
		.channel_stride = ARG(12),
		.columns = ARG(13),
		.ids_stride = ARG(14),
	},

	/* 7925 */
	{ "_Z13mul_mat_vec_qI", "pppFpiTiiiTiiiTiiii", VECTOR_KERNEL(), .ids_stride = ARG(18) },
	{ "_Z13mul_mat_vec_fI", "pppFpiTiiiTiiiTiiii", VECTOR_KERNEL(FLOATS),
	  .ids_stride = ARG(18) },

	/* 7700 */
	{ "_Z18flash_attn_ext_f16I", ATTENTION },
	{ "_Z18flash_attn_ext_vecI", ATTENTION },
	{ "_Z15flash_attn_tileI", ATTENTION },

	/* 6982 */
	{ "_Z13mul_mat_vec_qI", "pppFpiTiiiTiiiTiii", VECTOR_KERNEL() },
	{ "_Z13mul_mat_vec_fI", "pppFpiiiiiTiiiTiii", VECTOR_KERNEL(FLOATS) },
	{ "_Z9mul_mat_qI", "ppppppiiiiiiiiiiiiiiiii", TILED_KERNEL(6, ARG) },
	{
		"_Z9mul_mat_fI",
		"ppppiiiiiiiiiiiiiiii",
		describe_float_tiled,
		{ [GB_OP_X] = ARG(0), FLOATS, [GB_OP_IDS] = ARG(2), [GB_OP_DST] = ARG(3) },
		.columns = ARG(5),
		.input_stride = ARG(8),
		.column_stride = ARG(9),
		.channel_stride = ARG(15),
		.sample_stride = ARG(19),
	},
	/* These read per-expert tensors. Were they unknown, each would empty the layer's cache. */
	{ "_Z13mul_mat_f_idsI", "ppppppiiiiiiiiiiiiiiTT",
	  .ptr = { [GB_OP_X] = ARG(0), [GB_OP_DST] = ARG(5) } },
	{ "_Z13add_id_kernelP", "pppppppppp", .ptr = { [GB_OP_DST] = ARG(3) } },
	{ "_Z??dequantize_block_", "pp", CONVERSION },
	{ "_Z??dequantize_block_", "ppi", CONVERSION },
	{ "_Z??dequantize_block_", "ppp", CONVERSION },
	{ "_Z16dequantize_blockI", "pppppppp", CONVERSION },
	{ "_Z13convert_unaryI", "pppppppp", CONVERSION },
};

static void param_shape(char letter, size_t *size, size_t *align)
{
	switch (letter) {
	case 'i': /* a 32-bit integer */
		*size = *align = 4;
		break;
	case 'T': /* three of them */
		*size = 12;
		*align = 4;
		break;
	case 'F': /* the fusion arguments */
		*size = 32;
		*align = 8;
		break;
	case 'S': /* the same, with scales */
		*size = LARGEST_PARAM;
		*align = 8;
		break;
	default: /* a pointer or a 64-bit integer */
		*size = *align = 8;
	}
}

static bool params_match(const char *letters, const struct gb_param *params, size_t count)
{
	size_t offset = 0, size, align;

	if (strlen(letters) != count)
		return false;
	for (size_t i = 0; i < count; i++, offset += size) {
		param_shape(letters[i], &size, &align);
		offset = round_up(offset, align);
		if (params[i].offset != offset || params[i].size != size)
			return false;
	}
	return true;
}

static bool name_matches(const char *name, const char *prefix)
{
	for (; *prefix; name++, prefix++)
		if (!*name || (*prefix != '?' && *prefix != *name))
			return false;
	return true;
}

const struct gb_ggml_kernel *gb_ggml_recognise(const char *name, const struct gb_param *params,
					       size_t count)
{
	for (size_t i = 0; i < ARRAY_SIZE(kernels); i++)
		if (name_matches(name, kernels[i].prefix) &&
		    params_match(kernels[i].params, params, count))
			return &kernels[i];
	return NULL;
}

bool gb_ggml_is_matmul(const char *name)
{
	return strstr(name, "mul_mat_");
}

static const void *value_at(const struct gb_matmul *op, struct place place)
{
	return (char *)op->launch->params[place.param - 1] + place.offset;
}

/* 0 if the kernel has no such parameter. */
static size_t number(const struct gb_matmul *op, struct place place)
{
	uint32_t value = 0;

	if (place.param)
		memcpy(&value, value_at(op, place), sizeof(value));
	return value;
}

static size_t dst_size(const struct gb_matmul *op, size_t columns, size_t channels, size_t samples)
{
	const struct gb_ggml_kernel *k = op->signature->ggml;

	return sizeof(float) * (columns * number(op, k->column_stride) +
				sub_floor(channels, 1) * number(op, k->channel_stride) +
				sub_floor(samples, 1) * number(op, k->sample_stride));
}

/* A block that takes several rows reads past an expert whose rows do not divide among them. */
static bool stays_within_expert(const struct gb_matmul *op)
{
	size_t row = number(op, op->signature->ggml->x_row_stride);
	size_t rows = row ? op->x_stride / row : 0, blocks = op->launch->config.gridDimX;

	/* With few rows, they can be a multiple of the blocks by chance. */
	return rows == blocks || (blocks && rows >= BLOCK_ROWS * BLOCK_ROWS && rows % blocks == 0);
}

/* Block y handles the expert ids[y] of each token. */
static void describe_routed(struct gb_matmul *op)
{
	const struct gb_ggml_kernel *k = op->signature->ggml;
	const CUlaunchConfig *grid = &op->launch->config;

	op->count = grid->gridDimY;
	op->tokens = k->columns.param ? (unsigned int)number(op, k->columns) : grid->gridDimZ;
	op->ids_stride = (unsigned int)number(op, k->ids_stride);
	op->x_stride = number(op, k->x_channel_stride);
	op->bias_stride = sizeof(float) * number(op, k->channel_stride);
	op->dst_size = dst_size(op, op->tokens, op->count, 1);
	if ((op->tokens == 1 || k->ids_stride.param) && stays_within_expert(op))
		op->kind = GB_MATMUL_IDS;
}

/* They are the first number among its template's arguments, and no parameter. */
static size_t vector_columns(const struct gb_matmul *op)
{
	const char *first = strstr(op->signature->name, "Li");

	return first ? strtoul(first + 2, NULL, 10) : 1;
}

static void describe_vector(struct gb_matmul *op)
{
	const CUlaunchConfig *grid = &op->launch->config;

	if (op->ptr[GB_OP_IDS]) {
		describe_routed(op);
		return;
	}
	op->kind = GB_MATMUL_DENSE;
	op->dst_size = dst_size(op, VEC_COLUMNS, grid->gridDimY, grid->gridDimZ);
	if (!op->ptr[GB_OP_INPUT])
		return;
	op->inputs = vector_columns(op);
	/* It counts in pairs. */
	op->input_stride = 2 * number(op, op->signature->ggml->input_stride);
}

/* With bounds, the channels are the experts, and the columns of them all lie in one list. */
static void describe_tiled(struct gb_matmul *op)
{
	const struct gb_ggml_kernel *k = op->signature->ggml;
	size_t channels = number(op, k->channels), samples = number(op, k->samples);
	bool bounds = op->ptr[GB_OP_BOUNDS];

	if (bounds && samples != 1)
		return;
	op->kind = bounds ? GB_MATMUL_BOUNDS : GB_MATMUL_DENSE;
	op->count = (unsigned int)channels;
	op->x_stride = number(op, k->x_channel_stride);
	op->columns = number(op, k->columns);
	op->dst_size = dst_size(op, op->columns, bounds ? 1 : channels, samples);
	if (op->ptr[GB_OP_PARTIAL])
		op->partial_size = sizeof(float) * TILE_FLOATS * op->launch->config.gridDimX;
}

static void describe_float_tiled(struct gb_matmul *op)
{
	const CUlaunchConfig *grid = &op->launch->config;

	if (op->ptr[GB_OP_IDS])
		return;
	op->kind = GB_MATMUL_DENSE;
	op->inputs = number(op, op->signature->ggml->columns);
	op->input_stride = number(op, op->signature->ggml->input_stride);
	op->dst_size = dst_size(op, op->inputs, grid->gridDimY, grid->gridDimZ);
}

bool gb_matmul_can_launch(const struct gb_matmul *op)
{
	return !op->launch->cooperative && op->launch->config.numAttrs <= MAX_ATTRS;
}

bool gb_matmul_parse(struct gb_matmul *op, const struct gb_launch *launch,
		     const struct gb_signature *signature)
{
	const struct gb_ggml_kernel *k = signature->ggml;

	if (!k || !launch->params || launch->extra)
		return false;

	*op = (struct gb_matmul){ launch, signature, .kind = GB_MATMUL_IN_PLACE };
	for (int i = 0; i < GB_OPERANDS; i++)
		if (k->ptr[i].param)
			memcpy(&op->ptr[i], value_at(op, k->ptr[i]), sizeof(op->ptr[i]));
	if (k->describe && gb_matmul_can_launch(op))
		k->describe(op);
	return true;
}

CUresult gb_matmul_launch(const struct gb_matmul *op)
{
	const struct gb_signature *signature = op->signature;
	const struct gb_ggml_kernel *k = signature->ggml;
	CUlaunchConfig config = op->launch->config;
	CUlaunchAttribute attrs[MAX_ATTRS];
	uint64_t values[MAX_PARAMS][LARGEST_PARAM / sizeof(uint64_t)];
	void *params[MAX_PARAMS];

	for (size_t i = 0; i < signature->count; i++)
		params[i] = memcpy(values[i], op->launch->params[i], signature->params[i].size);
	for (int i = 0; i < GB_OPERANDS; i++)
		if (k->ptr[i].param)
			memcpy((char *)values[k->ptr[i].param - 1] + k->ptr[i].offset, &op->ptr[i],
			       sizeof(op->ptr[i]));

	/* The kernel may no longer start early: the one before it is now the shim's copy. */
	for (unsigned int i = 0; i < config.numAttrs; i++) {
		attrs[i] = config.attrs[i];
		if (attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
			attrs[i].value.programmaticStreamSerializationAllowed = 0;
	}
	config.attrs = config.numAttrs ? attrs : NULL;
	return gb_cu.cuLaunchKernelEx(&config, op->launch->func, params, NULL);
}
