#include "policy/backoff.h"

#include "common/random.h"
#include "unit/unit.h"

#define CARD (12 * GiB)
#define HEADROOM GiB
#define SLACK (128 * MiB)
#define SECOND GB_LOOKS_A_SECOND
#define MINUTE (60 * SECOND)
#define MOST 4

/* It would use any amount of VRAM. */
struct process {
	struct gb_backoff backoff;
	size_t held, fixed, headroom;
};

struct card {
	struct process processes[MOST];
	size_t count, rival;
	unsigned int rebalances;
};

static size_t free_on(const struct card *card)
{
	size_t used = card->rival;

	for (size_t i = 0; i < card->count; i++)
		used += card->processes[i].held;
	return sub_floor(CARD, used);
}

static size_t budget_of(const struct process *process, size_t avail)
{
	return sub_floor(process->held + avail, process->headroom);
}

static void rebalance(struct card *card, struct process *process, size_t budget)
{
	size_t planned = max_size(sub_floor(budget, SLACK), process->fixed);

	process->held = min_size(planned, process->held + free_on(card));
	gb_backoff_rebalanced(&process->backoff, process->held, budget);
	card->rebalances++;
}

/* The worst case: all look at the same instant, and each acts on what it saw. */
static unsigned int pass(struct card *card, unsigned int looks)
{
	card->rebalances = 0;
	while (looks--) {
		size_t avail = free_on(card);

		for (struct process *p = card->processes; p < card->processes + card->count; p++)
			if (gb_backoff_look(&p->backoff, p->held, budget_of(p, avail), SLACK) !=
			    GB_STAY)
				rebalance(card, p, budget_of(p, avail));
	}
	return card->rebalances;
}

static struct card card_with(size_t count, unsigned int seed)
{
	struct card card = { .count = count };

	for (unsigned int i = 0; i < count; i++) {
		struct process *process = &card.processes[i];

		*process =
			(struct process){ .backoff.seed = seed * MOST + i, .headroom = HEADROOM };
		rebalance(&card, process, (CARD - HEADROOM - SLACK) / count + SLACK);
	}
	return card;
}

UNIT_CASE(it_gives_at_once_and_grows_after_a_calm)
{
	struct card card = card_with(1, 1);
	size_t before = card.processes[0].held;

	card.rival = SLACK;
	assert_int_equal(pass(&card, MINUTE), 0);
	card.rival = GiB;
	assert_int_equal(pass(&card, 1), 1);
	assert_int_equal(free_on(&card), HEADROOM + SLACK);
	assert_int_equal(pass(&card, MINUTE), 0);

	card.rival = 0;
	assert_int_equal(pass(&card, SECOND), 0);
	assert_int_equal(pass(&card, SECOND + 1), 1);
	assert_int_equal(card.processes[0].held, before);
}

UNIT_CASE(it_does_not_grow_while_another_program_is_loading)
{
	struct card card = card_with(1, 1);

	card.rival = 8 * GiB;
	pass(&card, SECOND);
	for (card.rival = 0; card.rival < 7 * GiB; card.rival += SLACK)
		assert_int_equal(pass(&card, SECOND / 2), 0);
}

UNIT_CASE(a_program_that_comes_and_goes_is_not_fought_with)
{
	struct card card = card_with(1, 1);
	unsigned int rebalances = 0;

	for (int i = 0; i < 200; i++) {
		card.rival = i % 2 ? 0 : GiB;
		rebalances += pass(&card, 5 * SECOND);
	}
	assert_in_range(rebalances, 3, 7);
	assert_int_equal(pass(&card, 3 * MINUTE), 1);
}

UNIT_CASE(what_cannot_be_given_is_tried_seldom)
{
	struct card card = card_with(1, 1);

	card.processes[0].fixed = card.processes[0].held;
	card.rival = GiB / 2;
	assert_int_equal(pass(&card, MINUTE), 7);
	card.rival = GiB;
	assert_int_equal(pass(&card, SECOND), 1);
}

UNIT_CASE(processes_that_share_a_card_come_to_rest)
{
	for (unsigned int seed = 1; seed <= 200; seed++) {
		struct card card = card_with(2 + seed % (MOST - 1), seed);
		uint64_t random = seed;

		if (seed % 4 == 0)
			card.processes[0].headroom /= 2;
		for (int change = 0; change < 6; change++) {
			card.rival = random_below(&random, card.rival + free_on(&card));
			assert_in_range(pass(&card, 5 * MINUTE), 0, seed % 4 ? 24 : 64);
			assert_int_equal(pass(&card, MINUTE), 0);
			assert_in_range(free_on(&card), HEADROOM / 2, HEADROOM + 2 * SLACK);
		}
	}
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(it_gives_at_once_and_grows_after_a_calm),
	cmocka_unit_test(it_does_not_grow_while_another_program_is_loading),
	cmocka_unit_test(a_program_that_comes_and_goes_is_not_fought_with),
	cmocka_unit_test(what_cannot_be_given_is_tried_seldom),
	cmocka_unit_test(processes_that_share_a_card_come_to_rest),
};

UNIT_MAIN(cases)
