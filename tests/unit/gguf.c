/* The GGUF reader against damaged files, and the cost model on whatever it lets through. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/random.h"
#include "cost/estimate.h"
#include "cost/header.h"
#include "unit/files.h"

#define PATH "model.gguf"
#define DATA (8 * MiB)
#define U32 4
#define STRING 8
#define ARRAY 9

struct header {
	unsigned char bytes[2048];
	size_t size;
	/* Where each number is, for the fuzzer. */
	struct {
		size_t at, size;
	} numbers[256];
	size_t count;
};

static char error[GB_ERROR_MAX];

static void put(struct header *header, uint64_t number, size_t size)
{
	header->numbers[header->count].at = header->size;
	header->numbers[header->count++].size = size;
	memcpy(header->bytes + header->size, &number, size);
	header->size += size;
}

static void put_text(struct header *header, const char *text)
{
	put(header, strlen(text), 8);
	memcpy(header->bytes + header->size, text, strlen(text));
	header->size += strlen(text);
}

static void put_key(struct header *header, const char *key, uint64_t value)
{
	put_text(header, key);
	put(header, U32, 4);
	put(header, value, 4);
}

static void put_array(struct header *header, const char *key, uint64_t kind, uint64_t count)
{
	put_text(header, key);
	put(header, ARRAY, 4);
	put(header, kind, 4);
	put(header, count, 8);
}

/* Of q8_0, in rows of 256. */
static void put_tensor(struct header *header, const char *name, size_t rows, size_t experts)
{
	put_text(header, name);
	put(header, 3, 4);
	put(header, 256, 8);
	put(header, rows, 8);
	put(header, experts, 8);
	put(header, 8, 4);
	put(header, 0, 8);
}

static struct header start(uint64_t tensors, uint64_t keys)
{
	struct header header = { "GGUF", .size = 4 };

	put(&header, 3, 4);
	put(&header, tensors, 8);
	put(&header, keys, 8);
	return header;
}

static struct header valid(void)
{
	struct header header = start(4, 14);

	put_text(&header, "general.architecture");
	put(&header, STRING, 4);
	put_text(&header, "a\"b\n");
	put_key(&header, "general.alignment", 32);
	put_key(&header, "split.count", 1);
	put_key(&header, "a.block_count", 2);
	put_key(&header, "a.vision.block_count", 7);
	put_key(&header, "a.embedding_length", 256);
	put_key(&header, "a.context_length", 65536);
	put_key(&header, "a.expert_count", 16);
	put_key(&header, "a.expert_used_count", 2);
	put_key(&header, "a.attention.head_count", 4);
	put_key(&header, "a.attention.sliding_window", 128);
	put_key(&header, "a.attention.sliding_window_pattern", 2);
	put_array(&header, "a.attention.head_count_kv", U32, 2);
	put(&header, 1, 4);
	put(&header, 2, 4);
	put_array(&header, "tokenizer.ggml.tokens", STRING, 2);
	put_text(&header, "one");
	put_text(&header, "");
	put_tensor(&header, "token_embd.weight", 64, 1);
	put_tensor(&header, "blk.0.attn_output.weight", 256, 1);
	put_tensor(&header, "blk.1.attn_output.weight", 256, 1);
	put_tensor(&header, "blk.1.ffn_up_exps.weight", 1024, 16);
	return header;
}

/* In a file of @size bytes, the rest of which is a hole. */
static struct gb_gguf *read_header(const struct header *header, size_t size)
{
	struct gb_gguf *model;

	/* Some file systems write out a file that is truncated and filled again. */
	unlink(PATH);
	write_bytes(PATH, header->bytes, header->size);
	assert_int_equal(truncate(PATH, (off_t)size), 0);
	error[0] = '\0';
	model = gb_gguf_read(PATH, error);
	assert_true(model || (starts_with(error, PATH ": ") && !strchr(error, '\n')));
	return model;
}

static void refuse(const struct header *header, size_t size, const char *cause)
{
	assert_null(read_header(header, size));
	if (!strstr(error, cause))
		fail_msg("\"%s\" does not say \"%s\"", error, cause);
}

UNIT_CASE(a_valid_header_is_read)
{
	struct header header = valid();
	struct gb_gguf *model = read_header(&header, DATA);
	struct gb_use use = gb_usual_use();
	struct gb_needs needs;

	assert_non_null(model);
	assert_string_equal(model->architecture, "a?b?");
	assert_int_equal(model->layers, 2);
	assert_int_equal(model->bytes, (64 + 2 * 256 + 1024 * 16) * 8 * 34);

	assert_true(gb_needs_of(model, &use, &needs));
	assert_int_equal(needs.weights.size, model->bytes);
	assert_int_equal(needs.experts, 1024 * 16 * 8 * 34);
	/* A window and a micro-batch for one head, and the context for two. */
	assert_int_equal(needs.kv, (768 + 2 * 4096) * 2 * 64 * 2);
	free(needs.weights.layout);
	gb_gguf_free(model);
}

UNIT_CASE(a_cut_header_is_refused_and_missing_data_are_counted)
{
	struct header header = valid();
	struct gb_gguf *model = read_header(&header, DATA);
	size_t whole = round_up(header.size, 32) + model->bytes;

	gb_gguf_free(model);
	for (size_t size = 0; size < header.size; size++)
		refuse(&header, size, size < 4 ? "not a GGUF file" : "cut short");
	for (size_t missing = 0; missing <= 1; missing++) {
		model = read_header(&header, whole - missing);
		assert_non_null(model);
		assert_int_equal(model->missing, missing);
		gb_gguf_free(model);
	}
}

UNIT_CASE(absurd_counts_are_refused_in_a_file_that_could_hold_them)
{
	struct header header = start(1 << 20, 0);

	refuse(&header, 64 * GiB, "absurd");
	header = start(0, 1 << 20);
	refuse(&header, 64 * GiB, "absurd");
	header = start(0, 1);
	put_array(&header, "numbers", U32, 1 << 30);
	refuse(&header, 64 * GiB, "larger than 128");
	header = start(0, 1);
	put_array(&header, "strings", STRING, 1 << 30);
	refuse(&header, 64 * GiB, "larger than 128");
	header = start(0, 1);
	put_array(&header, "arrays", ARRAY, 1);
	refuse(&header, 64 * GiB, "no known kind");
	header = start(1, 0);
	put_tensor(&header, "wraps", (size_t)1 << 32, (size_t)1 << 32);
	refuse(&header, 64 * GiB, "absurd shape");
}

static void damage(struct header *header, uint64_t *seed)
{
	size_t field = random_below(seed, header->count);
	/* Near a power of two, where sums and products wrap. */
	uint64_t number = ((uint64_t)1 << random_below(seed, 8 * header->numbers[field].size)) +
			  random_below(seed, 3) - 1;
	const uint64_t choices[] = { number, -number, random_below(seed, 48), 0 };

	if (random_below(seed, 4))
		memcpy(header->bytes + header->numbers[field].at,
		       &choices[random_below(seed, ARRAY_SIZE(choices))],
		       header->numbers[field].size);
	else
		header->bytes[random_below(seed, header->size)] = (unsigned char)random_next(seed);
}

static size_t any_up_to(uint64_t *seed, int bits)
{
	return random_below(seed, (size_t)1 << random_below(seed, (size_t)bits + 1));
}

static void check_sides(const struct gb_sides *sides, const struct gb_room *room)
{
	assert_true(isfinite(sides->engine_speed) && isfinite(sides->tuned_speed));
	assert_int_equal(sides->engine_speed > 0, sides->engine.fits);
	if (!sides->ours.fits)
		return;
	assert_true(gb_split_vram(&sides->ours) <= room->vram);
	assert_true(gb_split_ram(&sides->ours) <= room->ram);
	assert_true(sides->speed[GB_HITS_LOW] > 0 && isfinite(sides->speed[GB_HITS_HIGH]));
	assert_true(sides->speed[GB_HITS_LOW] <= sides->speed[GB_HITS_EXPECTED] &&
		    sides->speed[GB_HITS_EXPECTED] <= sides->speed[GB_HITS_HIGH]);
}

static void check_estimate(const struct gb_gguf *model, uint64_t *seed)
{
	struct gb_premises given = { .speeds = { 12000000000, 11000000000, 45000000000,
						 GB_USUAL_VRAM_SPEED },
				     .room.vram = any_up_to(seed, 40) / 2 + 32 * MiB };
	struct gb_use use = gb_usual_use();
	struct gb_estimate found;

	given.room.engine_vram = given.room.vram;
	given.room.engine_ram = given.room.ram = any_up_to(seed, 50);
	given.room.fast_path = random_below(seed, 4);
	use.context = any_up_to(seed, 20) + 1;
	given.work.sequences = use.sequences = any_up_to(seed, 8) + 1;
	given.work.least_context = any_up_to(seed, 12);
	given.work.drafted = any_up_to(seed, 2);
	assert_true(gb_needs_of(model, &use, &given.needs));
	assert_true(gb_estimate(&given, &found));
	assert_int_equal(found.choice == GB_CHOICE_TOO_LARGE, !found.at[GB_EMPTY].ours.fits);
	for (int fill = 0; fill < GB_FILLS; fill++)
		check_sides(&found.at[fill], &given.room);
	free(given.needs.weights.layout);
}

UNIT_CASE(fuzz)
{
	const char *given = getenv("FUZZ_ROUNDS");
	size_t rounds = given ? strtoul(given, NULL, 10) : 3000, accepted = 0;

	for (uint64_t round = 0; round < rounds; round++) {
		struct header header = valid();
		struct gb_gguf *model;
		uint64_t seed = round;

		for (size_t i = random_below(&seed, 3); i < 3; i++)
			damage(&header, &seed);
		model = read_header(&header, DATA << random_below(&seed, 6));
		if (model)
			check_estimate(model, &seed);
		accepted += model != NULL;
		gb_gguf_free(model);
	}
	assert_in_range(accepted, rounds / 20, rounds - rounds / 20);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(a_valid_header_is_read),
	cmocka_unit_test(a_cut_header_is_refused_and_missing_data_are_counted),
	cmocka_unit_test(absurd_counts_are_refused_in_a_file_that_could_hold_them),
	cmocka_unit_test(fuzz),
};

UNIT_MAIN(cases)
