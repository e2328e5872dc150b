/* The cache of the disk, with this process in the GPU's place. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/stats.h"
#include "common/random.h"
#include "disk/pager.h"
#include "unit.h"

#define PAGES 64
#define SIZE (PAGES * GB_PAGE)
/* Nothing is there: every page is on disk. */
#define BASE (1ULL << 60)

struct rig {
	struct gb_pager *pager;
	char *memory, *truth;
};

static void set_frames(const struct rig *rig, size_t frames)
{
	gb_pager_set_memory(rig->pager, rig->memory, gb_pager_table_size(SIZE) + frames * GB_PAGE);
}

static void write_some(const struct rig *rig, size_t offset, size_t size, uint64_t *random)
{
	for (size_t i = 0; i < size; i += 61)
		rig->truth[offset + i] = (char)random_next(random);
	assert_int_equal(gb_pager_write(rig->pager, offset, rig->truth + offset, size), 0);
}

/* Beside this program, as /tmp may be RAM. Its frames are empty. */
static struct rig rig_new(size_t frames)
{
	char error[GB_ERROR_MAX], dir[PATH_MAX] = "";
	uint64_t random = 1;
	struct rig rig;

	assert_true(readlink("/proc/self/exe", dir, sizeof(dir) - 1) > 0);
	*strrchr(dir, '/') = '\0';
	rig.pager = gb_pager_new(dir, BASE, SIZE, error);
	if (!rig.pager && strstr(error, "tmpfs"))
		skip();
	assert_non_null(rig.pager);
	rig.memory = calloc(1, gb_pager_table_size(SIZE) + SIZE);
	rig.truth = calloc(1, SIZE);
	assert_int_equal(gb_pager_take(rig.pager, 0, SIZE), 0);
	write_some(&rig, 0, SIZE, &random);
	set_frames(&rig, frames);
	return rig;
}

static void rig_free(struct rig rig)
{
	gb_pager_free(rig.pager);
	free(rig.memory);
	free(rig.truth);
}

/* Checks the bytes, with the next ones being read ahead. */
static void request(const struct rig *rig, size_t offset, size_t size, bool keep, size_t ahead)
{
	struct gb_paging paging = gb_pager_paging(rig->pager);

	gb_pager_begin(rig->pager);
	gb_pager_want(rig->pager, offset, size, keep);
	gb_pager_fetch(rig->pager);
	gb_pager_want(rig->pager, offset + size, ahead, false);
	gb_pager_end(rig->pager);
	for (size_t at = offset, part; at < offset + size; at += part) {
		part = min_size(offset + size - at, GB_PAGE - at % GB_PAGE);
		assert_int_not_equal(gb_copy_in_ram(paging, BASE + at), BASE + at);
		assert_false(
			memcmp((void *)gb_copy_in_ram(paging, BASE + at), rig->truth + at, part));
	}
}

static size_t pages_read(const struct rig *rig, size_t first, size_t count, bool keep)
{
	size_t before = gb_stats.disk_read;

	for (size_t page = first; page < first + count; page++)
		request(rig, page * GB_PAGE, GB_PAGE, keep, 0);
	return (gb_stats.disk_read - before) / GB_PAGE;
}

UNIT_CASE(requests_see_every_write_whatever_the_size_of_the_cache)
{
	struct rig rig = rig_new(9);
	uint64_t random = 2;

	for (int i = 0; i < 400; i++) {
		size_t size = 1 + random_below(&random, 8 * GB_PAGE);
		size_t offset = random_below(&random, SIZE - size);

		if (i % 16 == 0)
			write_some(&rig, offset, size, &random);
		else if (i % 16 == 1)
			set_frames(&rig, 9 + random_below(&random, PAGES - 9));
		else
			request(&rig, offset, size, i % 2, random_below(&random, SIZE / 4));
	}
	rig_free(rig);
}

UNIT_CASE(the_least_recent_page_is_evicted)
{
	struct rig rig = rig_new(8);

	assert_int_equal(pages_read(&rig, 0, 8, true), 8);
	assert_int_equal(pages_read(&rig, 0, 4, true), 0);
	assert_int_equal(pages_read(&rig, 8, 4, true), 4);
	assert_int_equal(pages_read(&rig, 0, 4, true), 0);
	assert_int_equal(pages_read(&rig, 4, 4, true), 4);
	rig_free(rig);
}

UNIT_CASE(a_scan_does_not_flush_what_is_kept)
{
	struct rig rig = rig_new(8);

	assert_int_equal(pages_read(&rig, 0, 7, true), 7);
	assert_int_equal(pages_read(&rig, 0, PAGES, false), PAGES - 7);
	assert_int_equal(pages_read(&rig, 0, 7, true), 0);
	rig_free(rig);
}

UNIT_CASE(what_was_read_ahead_is_not_read_again)
{
	struct rig rig = rig_new(4);
	size_t before = gb_stats.disk_read;

	for (size_t at = 0; at < SIZE; at += 2 * GB_PAGE)
		request(&rig, at, 2 * GB_PAGE, false, 2 * GB_PAGE);
	assert_int_equal(gb_stats.disk_read - before, SIZE);
	rig_free(rig);
}

UNIT_CASE(a_request_between_evicts_what_is_spent_and_not_what_was_read_ahead)
{
	struct rig rig = rig_new(16);
	size_t before = gb_stats.disk_read;

	request(&rig, 0, 8 * GB_PAGE, false, 8 * GB_PAGE);
	request(&rig, 32 * GB_PAGE, 8 * GB_PAGE, true, 0);
	request(&rig, 8 * GB_PAGE, 8 * GB_PAGE, false, 0);
	assert_int_equal(gb_stats.disk_read - before, 24 * GB_PAGE);
	rig_free(rig);
}

/* With no write between, which would wait for the readers. */
UNIT_CASE(wrong_read_aheads_are_evicted_while_they_are_in_flight)
{
	struct rig rig = rig_new(12);
	uint64_t random = 3;

	for (int i = 0; i < 1000; i++) {
		size_t size = 1 + random_below(&random, 8 * GB_PAGE);

		request(&rig, random_below(&random, SIZE - size), size, false, SIZE);
	}
	rig_free(rig);
}

/* An expert that starts and ends inside a page, and has three whole ones. */
#define EXPERT (4 * GB_PAGE)

static size_t expert_at(size_t expert)
{
	return GB_PAGE / 2 + expert * EXPERT;
}

/* Begins the request in which VRAM's cache gets @wanted, and evicts @evicted. */
static bool ask_to_exchange(const struct rig *rig, size_t wanted, size_t evicted)
{
	bool returns;

	gb_pager_begin(rig->pager);
	gb_pager_want(rig->pager, expert_at(wanted), EXPERT, true);
	gb_pager_hand_over(rig->pager, expert_at(wanted), EXPERT);
	gb_pager_fetch(rig->pager);
	returns = gb_pager_take_back(rig->pager, expert_at(evicted), EXPERT);
	gb_pager_end(rig->pager);
	return returns;
}

/* As the kernel does, from a slot that holds @bytes. */
static void give_back(const struct rig *rig, size_t expert, const char *bytes)
{
	struct gb_paging paging = gb_pager_paging(rig->pager);
	size_t start = expert_at(expert);

	for (size_t at = round_up(start, GB_PAGE); at + GB_PAGE <= start + EXPERT; at += GB_PAGE)
		memcpy((void *)gb_copy_in_ram(paging, BASE + at), bytes + (at - start), GB_PAGE);
	*gb_pager_receipt(rig->pager) = 1;
}

/* Five experts take turns in two slots of VRAM. RAM is three pages short of holding them all. */
UNIT_CASE(ram_and_vram_add_up)
{
	struct rig rig = rig_new(5 * 4 + 1 - 3);
	size_t before = 0;

	for (size_t turn = 2; turn < 30; turn++) {
		size_t evicted = (turn - 2) % 5;

		if (turn == 15)
			before = gb_stats.disk_read;
		if (ask_to_exchange(&rig, turn % 5, evicted))
			give_back(&rig, evicted, rig.truth + expert_at(evicted));
	}
	assert_int_equal(gb_stats.disk_read, before);
	request(&rig, 0, 18 * GB_PAGE, true, 0);
	rig_free(rig);
}

UNIT_CASE(of_what_vram_has_ram_keeps_the_newest)
{
	struct rig rig = rig_new(10);

	for (size_t page = 0; page < 11; page++) {
		gb_pager_begin(rig.pager);
		gb_pager_want(rig.pager, page * GB_PAGE, GB_PAGE, true);
		if (page > 1)
			gb_pager_hand_over(rig.pager, page * GB_PAGE, GB_PAGE);
		gb_pager_fetch(rig.pager);
		gb_pager_end(rig.pager);
	}
	assert_int_equal(pages_read(&rig, 0, 2, true) + pages_read(&rig, 3, 8, true), 0);
	rig_free(rig);
}

/* As gb_speculate does, while the readers go on. Returns how many pages it may read. */
static size_t check_ready_pages(const struct rig *rig)
{
	struct gb_paging paging = gb_pager_paging(rig->pager);
	size_t count = 0;

	for (size_t at = 0; at < SIZE; at += GB_PAGE) {
		if (gb_shift_at(paging, BASE + at) & GB_UNREADY)
			continue;
		assert_false(memcmp((void *)gb_copy_in_ram(paging, BASE + at), rig->truth + at,
				    GB_PAGE));
		count++;
	}
	return count;
}

UNIT_CASE(a_page_is_ready_only_when_it_is_true)
{
	struct rig rig = rig_new(24);
	size_t ready = check_ready_pages(&rig), before = gb_stats.disk_read_ahead;
	uint64_t random = 5;

	assert_int_equal(ready, 0);
	for (int i = 0; i < 300; i++) {
		size_t evicted = random_below(&random, 15);
		bool returns;

		gb_pager_begin(rig.pager);
		gb_pager_want(rig.pager, expert_at(random_below(&random, 15)), EXPERT, true);
		gb_pager_fetch(rig.pager);
		returns = gb_pager_take_back(rig.pager, expert_at(evicted), EXPERT);
		gb_pager_guess(rig.pager, expert_at(random_below(&random, 15)), EXPERT);
		gb_pager_end(rig.pager);
		ready += check_ready_pages(&rig);
		if (returns && i % 4)
			give_back(&rig, evicted, rig.truth + expert_at(evicted));
	}
	assert_true(ready > 300 && gb_stats.disk_read_ahead > before);
	rig_free(rig);
}

UNIT_CASE(what_is_uploaded_in_order_is_not_read)
{
	struct rig rig = rig_new(PAGES / 2);
	uint64_t random = 6;

	assert_int_equal(gb_pager_lacks(rig.pager, SIZE), SIZE / 2);
	for (size_t at = 0, size; at < SIZE; at += size) {
		size = min_size(1 + random_below(&random, 2 * GB_PAGE), SIZE - at);
		write_some(&rig, at, size, &random);
	}
	assert_int_equal(pages_read(&rig, 0, PAGES / 2, true), 0);
	assert_int_equal(pages_read(&rig, PAGES / 2, PAGES / 2, true), PAGES / 2);
	assert_int_equal(gb_pager_lacks(rig.pager, SIZE), 0);
	rig_free(rig);
}

UNIT_CASE(uploads_in_any_order_leave_no_page_half_true)
{
	uint64_t random = 7;

	for (int round = 0; round < 20; round++) {
		struct rig rig = rig_new(PAGES);

		for (size_t i = 0, at = 0, size; i < 40; i++, at += size) {
			if (random_below(&random, 2) || at == SIZE)
				at = random_below(&random, SIZE / KiB) * KiB;
			size = min_size((1 + random_below(&random, 128)) * KiB, SIZE - at);
			write_some(&rig, at, size, &random);
			if (i % 8 == 7)
				set_frames(&rig, 1 + random_below(&random, PAGES));
			check_ready_pages(&rig);
		}
		assert_true(pages_read(&rig, 0, PAGES, true));
		rig_free(rig);
	}
}

static size_t pages_guessed(const struct rig *rig)
{
	size_t before = gb_stats.disk_read_ahead;
	char byte;

	gb_pager_begin(rig->pager);
	gb_pager_fetch(rig->pager);
	gb_pager_guess(rig->pager, 0, SIZE);
	gb_pager_end(rig->pager);
	/* This waits for the readers. */
	gb_pager_read(rig->pager, 0, &byte, 1);
	return (gb_stats.disk_read_ahead - before) / GB_PAGE;
}

UNIT_CASE(guesses_grow_while_the_disk_keeps_up)
{
	struct rig rig = rig_new(PAGES);
	size_t first = pages_guessed(&rig);

	for (int i = 0; i < 4; i++)
		pages_guessed(&rig);
	assert_true(first && pages_guessed(&rig) > 2 * first);
	rig_free(rig);
}

UNIT_CASE(what_vram_gives_back_is_not_read_again)
{
	struct rig rig = rig_new(16);

	assert_true(ask_to_exchange(&rig, 0, 5));
	give_back(&rig, 5, rig.truth + expert_at(5));
	assert_int_equal(pages_read(&rig, 5 * 4 + 1, 3, true), 0);
	assert_false(ask_to_exchange(&rig, 1, 5));
	rig_free(rig);
}

UNIT_CASE(without_the_receipt_it_is)
{
	struct rig rig = rig_new(16);

	assert_true(ask_to_exchange(&rig, 0, 5));
	give_back(&rig, 5, rig.truth + expert_at(5));
	assert_true(ask_to_exchange(&rig, 1, 7));
	assert_int_equal(pages_read(&rig, 7 * 4 + 1, 3, true), 3);
	rig_free(rig);
}

/* The write comes between the request and its kernel, whose slot still has the old bytes. */
UNIT_CASE(what_vram_gives_back_never_undoes_a_write)
{
	struct rig rig = rig_new(16);
	char *slot = malloc(EXPERT);
	uint64_t random = 4;

	memcpy(slot, rig.truth + expert_at(5), EXPERT);
	assert_true(ask_to_exchange(&rig, 0, 5));
	write_some(&rig, expert_at(5), EXPERT, &random);
	give_back(&rig, 5, slot);
	request(&rig, expert_at(5), EXPERT, true, 0);
	assert_false(ask_to_exchange(&rig, 1, 7));
	free(slot);
	rig_free(rig);
}

UNIT_CASE(it_is_not_taken_back_without_room_or_from_memory)
{
	struct rig rig = rig_new(7);

	assert_false(ask_to_exchange(&rig, 0, 5));
	set_frames(&rig, 16);
	gb_pager_give_up(rig.pager, (5 * 4 + 2) * GB_PAGE, GB_PAGE);
	assert_false(ask_to_exchange(&rig, 0, 5));
	assert_true(ask_to_exchange(&rig, 0, 7));
	rig_free(rig);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(requests_see_every_write_whatever_the_size_of_the_cache),
	cmocka_unit_test(the_least_recent_page_is_evicted),
	cmocka_unit_test(a_scan_does_not_flush_what_is_kept),
	cmocka_unit_test(what_was_read_ahead_is_not_read_again),
	cmocka_unit_test(a_request_between_evicts_what_is_spent_and_not_what_was_read_ahead),
	cmocka_unit_test(wrong_read_aheads_are_evicted_while_they_are_in_flight),
	cmocka_unit_test(ram_and_vram_add_up),
	cmocka_unit_test(of_what_vram_has_ram_keeps_the_newest),
	cmocka_unit_test(a_page_is_ready_only_when_it_is_true),
	cmocka_unit_test(what_is_uploaded_in_order_is_not_read),
	cmocka_unit_test(uploads_in_any_order_leave_no_page_half_true),
	cmocka_unit_test(guesses_grow_while_the_disk_keeps_up),
	cmocka_unit_test(what_vram_gives_back_is_not_read_again),
	cmocka_unit_test(without_the_receipt_it_is),
	cmocka_unit_test(what_vram_gives_back_never_undoes_a_write),
	cmocka_unit_test(it_is_not_taken_back_without_room_or_from_memory),
};

UNIT_MAIN(cases)
