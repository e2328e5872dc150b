#include "cost/gguf.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"
#include "cost/types.h"

/* Each is several times what the largest real model has. */
#define MAX_HEADER (128 * MiB)
#define MAX_KEYS 65536
#define MAX_TENSORS 8192
#define MAX_PARTS 4096
#define MAX_BYTES (16384 * GiB)
#define MAX_LENGTH (1 << 18)
#define MAX_HEADS 4096

#define FILE_ALIGNMENT 32
#define GPU_ALIGNMENT 128
#define PART_SUFFIX "-%05zu-of-%05zu.gguf"
#define PART_SUFFIX_LENGTH strlen("-00001-of-00002.gguf")

enum {
	VALUE_FLOAT32 = 6,
	VALUE_STRING = 8,
	VALUE_ARRAY = 9,
	VALUE_FLOAT64 = 12
};

static const unsigned char value_sizes[] = { 1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8 };

/* After the first failure every read gives zeros, so only loops need to look at @failed. */
struct reader {
	struct gb_gguf *model;
	char *error;
	bool failed;
	size_t allowance; /* of MAX_HEADER, for all parts together */

	/* Of the part in hand. */
	const char *path;
	FILE *file;
	size_t at, size;
	size_t alignment, parts, part;
	size_t *offsets; /* of its tensors, in its data */
};

GB_PRINTF(2, 3) static void fail(struct reader *in, const char *fmt, ...)
{
	va_list args;
	int length;

	if (in->failed)
		return;
	in->failed = true;
	length = snprintf(in->error, GB_ERROR_MAX, "%.300s: ", in->path);
	va_start(args, fmt);
	vsnprintf(in->error + length, GB_ERROR_MAX - (size_t)length, fmt, args);
	va_end(args);
}

static bool advance(struct reader *in, uint64_t count, size_t each)
{
	if (count > (in->size - in->at) / each)
		fail(in, "the file ends inside its header; it is cut short or damaged");
	else if (count > in->allowance / each)
		fail(in, "its header is larger than %s", GB_SIZE(MAX_HEADER));
	if (in->failed)
		return false;
	in->at += count * each;
	in->allowance -= count * each;
	return true;
}

static void take(struct reader *in, void *bytes, size_t size)
{
	memset(bytes, 0, size);
	if (advance(in, size, 1) && fread_unlocked(bytes, 1, size, in->file) != size)
		fail(in, "%s", ferror(in->file) ? strerror(errno) : "the file has just shrunk");
}

static uint64_t take_number(struct reader *in, size_t size)
{
	uint64_t number = 0;

	take(in, &number, size);
	return number;
}

/* Each seek is a system call, and a vocabulary has half a million short strings. */
static void skip(struct reader *in, uint64_t count, size_t each)
{
	char bytes[256];

	if (count <= sizeof(bytes) / each)
		take(in, bytes, count * each);
	else if (advance(in, count, each) && fseeko(in->file, (off_t)in->at, SEEK_SET))
		fail(in, "%s", strerror(errno));
}

/* Keeps the start, in characters that are safe in a message and in JSON. */
static void take_text(struct reader *in, char *text, size_t size)
{
	uint64_t length = take_number(in, 8);
	size_t kept = min_size(length, size - 1);

	take(in, text, kept);
	skip(in, length - kept, 1);
	text[kept] = '\0';
	for (size_t i = 0; i < kept; i++)
		if (text[i] < ' ' || text[i] > '~' || text[i] == '"' || text[i] == '\\')
			text[i] = '?';
}

/* Where a key's value goes; nowhere if both are NULL. */
struct field {
	const char *key;
	size_t most;
	size_t *number;
	struct gb_per_layer *per_layer;
};

static struct field field_for(struct reader *in, const char *key)
{
	struct gb_gguf *model = in->model;
	/* A key that starts with a dot comes after the architecture's name. */
	const struct field fields[] = {
		{ "general.alignment", GiB, .number = &in->alignment },
		{ "split.count", MAX_PARTS, .number = &in->parts },
		{ "split.no", MAX_PARTS, .number = &in->part },
		{ ".block_count", GB_MAX_LAYERS, .number = &model->layers },
		{ ".embedding_length", MAX_LENGTH, .number = &model->width },
		{ ".context_length", UINT32_MAX, .number = &model->trained_context },
		{ ".expert_count", MAX_LENGTH, .number = &model->experts },
		{ ".expert_used_count", MAX_LENGTH, .number = &model->experts_used },
		{ ".attention.key_length", MAX_LENGTH, .number = &model->key_length },
		{ ".attention.value_length", MAX_LENGTH, .number = &model->value_length },
		{ ".attention.key_length_swa", MAX_LENGTH, .number = &model->window_key_length },
		{ ".attention.value_length_swa", MAX_LENGTH,
		  .number = &model->window_value_length },
		{ ".attention.shared_kv_layers", GB_MAX_LAYERS, .number = &model->shared_layers },
		{ ".ssm.conv_kernel", MAX_HEADS, .number = &model->ssm_kernel },
		{ ".ssm.inner_size", MAX_LENGTH, .number = &model->ssm_inner },
		{ ".ssm.state_size", MAX_HEADS, .number = &model->ssm_state },
		{ ".ssm.group_count", MAX_HEADS, .number = &model->ssm_groups },
		{ ".attention.kv_lora_rank", MAX_LENGTH, .number = &model->latent_rank },
		{ ".attention.sliding_window", UINT32_MAX, .number = &model->window },
		{ ".attention.head_count", MAX_HEADS, .per_layer = &model->heads },
		{ ".attention.head_count_kv", MAX_HEADS, .per_layer = &model->kv_heads },
		{ ".attention.sliding_window_pattern", GB_MAX_LAYERS,
		  .per_layer = &model->window_pattern },
	};

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (!strcmp(fields[i].key, fields[i].key[0] == '.' ? strchrnul(key, '.') : key))
			return fields[i];
	return (struct field){ 0 };
}

static void read_integers(struct reader *in, const char *key, uint64_t count, size_t size)
{
	struct field field = field_for(in, key);

	if (!field.key || count > GB_MAX_LAYERS) {
		skip(in, count, size);
		return;
	}
	for (size_t i = 0; i < count; i++) {
		uint64_t value = take_number(in, size);

		if (value > field.most)
			fail(in, "%s is %llu, which is absurd", key, (unsigned long long)value);
		if (field.number)
			*field.number = value;
		else if (field.per_layer)
			field.per_layer->of[i] = (uint32_t)value;
	}
	if (field.per_layer)
		field.per_layer->count = count;
}

static void read_pair(struct reader *in)
{
	uint64_t kind, count = 1;
	char key[128];

	take_text(in, key, sizeof(key));
	kind = take_number(in, 4);
	if (kind == VALUE_ARRAY) {
		kind = take_number(in, 4);
		count = take_number(in, 8);
	}

	if (kind >= ARRAY_SIZE(value_sizes) || kind == VALUE_ARRAY)
		fail(in, "the value of \"%s\" is of no known kind; the file is damaged", key);
	else if (kind == VALUE_STRING && count == 1 && !strcmp(key, "general.architecture"))
		take_text(in, in->model->architecture, sizeof(in->model->architecture));
	else if (kind == VALUE_STRING)
		while (count-- && !in->failed)
			skip(in, take_number(in, 8), 1);
	else if (kind == VALUE_FLOAT32 || kind == VALUE_FLOAT64)
		skip(in, count, value_sizes[kind]);
	else
		read_integers(in, key, count, value_sizes[kind]);
}

/* Fills in the strides. Returns the tensor's size, or 0 if it can have none. */
static size_t measure(struct gb_ggml_tensor *tensor, const struct gb_type *type)
{
	size_t size = type->bytes;

	if (tensor->ne[0] % type->elements)
		return 0;
	for (size_t i = 0; i < ARRAY_SIZE(tensor->ne); i++) {
		size_t count = (size_t)tensor->ne[i] / (i ? 1 : type->elements);

		if (tensor->ne[i] <= 0 || count > MAX_BYTES / size)
			return 0;
		tensor->nb[i] = size;
		size *= count;
	}
	return size;
}

static void count_tensor(struct reader *in, struct gb_ggml_item *item, size_t size)
{
	if (!size || size > MAX_BYTES - in->model->bytes)
		fail(in, "tensor \"%s\" has an absurd shape or place", item->tensor.name);
	item->size = size;
	item->room = round_up(size, GPU_ALIGNMENT);
	in->model->bytes += size;
}

/* One of a type that is not known is left with a size of 0. */
static void read_tensor(struct reader *in, size_t *offset)
{
	struct gb_ggml_items *tensors = &in->model->tensors;
	struct gb_ggml_tensor tensor = { .ne = { 1, 1, 1, 1 } };
	const struct gb_type *type;
	uint64_t dimensions;
	size_t size;

	take_text(in, tensor.name, sizeof(tensor.name));
	dimensions = take_number(in, 4);
	if (dimensions > ARRAY_SIZE(tensor.ne))
		fail(in, "tensor \"%s\" has more than 4 dimensions", tensor.name);
	for (size_t i = 0; i < dimensions && !in->failed; i++)
		tensor.ne[i] = (int64_t)take_number(in, 8);
	type = gb_type_numbered(take_number(in, 4));
	*offset = take_number(in, 8);
	size = measure(&tensor, type ? type : gb_type_named("i8"));

	if (!size || *offset > MAX_BYTES)
		fail(in, "tensor \"%s\" has an absurd shape or place", tensor.name);
	else if (!gb_ggml_items_add(tensors, &tensor, 0, 0))
		fail(in, "%s", strerror(ENOMEM));
	else if (type)
		count_tensor(in, &tensors->at[tensors->count - 1], size);
}

/* A tensor of a type that is not known has whole rows up to the next one, or to the file's end. */
static void size_by_place(struct reader *in, struct gb_ggml_item *item, size_t offset, size_t count,
			  size_t end)
{
	struct gb_ggml_tensor *t = &item->tensor;
	size_t rows = (size_t)(t->ne[1] * t->ne[2] * t->ne[3]), next = SIZE_MAX;

	for (size_t i = 0; i < count; i++)
		if (in->offsets[i] > offset)
			next = min_size(next, in->offsets[i]);
	t->nb[1] = sub_floor(next == SIZE_MAX ? end : next, offset) / rows;
	t->nb[2] = t->nb[1] * (size_t)t->ne[1];
	t->nb[3] = t->nb[2] * (size_t)t->ne[2];
	if (!t->nb[1] && next == SIZE_MAX)
		fail(in,
		     "the file is cut short before \"%s\", whose type this version does not know",
		     t->name);
	count_tensor(in, item, t->nb[1] * rows);
}

static void read_tensors(struct reader *in, size_t count)
{
	size_t first = in->model->tensors.count, before = in->model->bytes, start, end = 0;

	in->offsets = calloc(count + 1, sizeof(*in->offsets));
	if (!in->offsets) {
		fail(in, "%s", strerror(ENOMEM));
		return;
	}
	for (size_t i = 0; i < count && !in->failed; i++)
		read_tensor(in, &in->offsets[i]);
	start = round_up(in->at, max_size(in->alignment, 1));
	for (size_t i = 0; i < count && !in->failed; i++) {
		struct gb_ggml_item *item = &in->model->tensors.at[first + i];

		if (!item->size)
			size_by_place(in, item, in->offsets[i], count, sub_floor(in->size, start));
		item->file_offset = start + in->offsets[i];
		end = max_size(end, in->offsets[i] + item->size);
	}
	if (end)
		in->model->missing +=
			sub_floor(start + max_size(end, in->model->bytes - before), in->size);
	free(in->offsets);
}

static void read_magic(struct reader *in)
{
	char magic[4] = "";
	uint64_t version;

	if (in->size >= sizeof(magic))
		take(in, magic, sizeof(magic));
	if (memcmp(magic, "GGUF", sizeof(magic)) != 0)
		fail(in, "not a GGUF file");
	version = take_number(in, 4);
	if (version != 2 && version != 3)
		fail(in, "only little-endian GGUF of version 2 or 3 can be read");
}

static void read_header(struct reader *in)
{
	uint64_t tensors, keys;

	read_magic(in);
	tensors = take_number(in, 8);
	keys = take_number(in, 8);
	if (tensors > MAX_TENSORS - in->model->tensors.count || keys > MAX_KEYS)
		fail(in, "it claims %llu tensors and %llu keys, which is absurd",
		     (unsigned long long)tensors, (unsigned long long)keys);
	while (keys-- && !in->failed)
		read_pair(in);
	if (!in->failed)
		read_tensors(in, tensors);
}

/* O_NONBLOCK, or opening a pipe would wait for a writer. */
static void read_part(struct reader *in, const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
	struct stat file;

	*in = (struct reader){ in->model, in->error, .allowance = in->allowance, .path = path,
			       .alignment = FILE_ALIGNMENT };
	if (fd >= 0 && !fstat(fd, &file)) {
		in->size = (size_t)file.st_size;
		if (S_ISREG(file.st_mode))
			in->file = fdopen(fd, "r");
		else
			fail(in, "not a regular file");
	}
	if (in->file) {
		read_header(in);
		fclose(in->file);
		return;
	}
	fail(in, "%s", strerror(errno));
	if (fd >= 0)
		close(fd);
}

static void read_other_parts(struct reader *in, const char *path)
{
	size_t parts = in->parts, given = in->part;
	int stem = (int)sub_floor(strlen(path), PART_SUFFIX_LENGTH);
	char *other = gb_path("%.*s" PART_SUFFIX, stem, path, given + 1, parts);

	if (!other) {
		fail(in, "%s", strerror(ENOMEM));
		return;
	}
	if (given >= parts || strcmp(other, path) != 0)
		fail(in, "it is one of %zu parts, so its name must end in " PART_SUFFIX, parts,
		     given + 1, parts);
	for (size_t part = 0; part < parts && !in->failed; part++) {
		if (part == given)
			continue;
		snprintf(other, strlen(path) + 1, "%.*s" PART_SUFFIX, stem, path, part + 1, parts);
		read_part(in, other);
		if (in->parts != parts || in->part != part)
			fail(in, "it is not part %zu of %zu", part + 1, parts);
	}
	in->path = path;
	free(other);
}

static void read_listed_parts(struct reader *in, const char *const *paths)
{
	size_t count = 1;

	for (; !in->failed && paths[count]; count++)
		read_part(in, paths[count]);
	if (max_size(in->parts, 1) != count)
		fail(in, "it is one of %zu parts, and %zu files were found", max_size(in->parts, 1),
		     count);
}

/* Which files are read besides the first of the paths. */
enum others {
	NO_OTHERS,
	OTHERS_LISTED,
	OTHERS_BY_NAME,
};

static struct gb_gguf *read_model(const char *const *paths, enum others others,
				  char error[GB_ERROR_MAX])
{
	struct gb_gguf *model = calloc(1, sizeof(*model));
	struct reader in = { model, error, .allowance = MAX_HEADER, .path = paths[0] };

	if (!model) {
		fail(&in, "%s", strerror(ENOMEM));
		return NULL;
	}
	read_part(&in, paths[0]);
	if (others == OTHERS_LISTED)
		read_listed_parts(&in, paths);
	else if (others == OTHERS_BY_NAME && !in.failed && in.parts > 1)
		read_other_parts(&in, paths[0]);
	if (others != NO_OTHERS && (!model->layers || !model->width || !model->bytes))
		fail(&in, "not a language model: it has no layers");
	if (!in.failed)
		return model;
	gb_gguf_free(model);
	return NULL;
}

struct gb_gguf *gb_gguf_read(const char *path, char error[GB_ERROR_MAX])
{
	return read_model(GB_WORDS(path), OTHERS_BY_NAME, error);
}

struct gb_gguf *gb_gguf_read_parts(const char *const *paths, char error[GB_ERROR_MAX])
{
	return read_model(paths, OTHERS_LISTED, error);
}

struct gb_gguf *gb_gguf_read_part(const char *path, char error[GB_ERROR_MAX])
{
	return read_model(GB_WORDS(path), NO_OTHERS, error);
}

void gb_gguf_free(struct gb_gguf *model)
{
	if (model)
		gb_ggml_items_clear(&model->tensors);
	free(model);
}
