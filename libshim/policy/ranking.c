/*
 * The tree is a treap: it is ordered by heat, and kept shallow by a priority that looks random. So
 * the recursion is a few dozen calls deep at a million pieces.
 */
#include "policy/ranking.h"

static size_t bytes_of(const struct gb_piece *tree)
{
	return tree ? tree->bytes : 0;
}

static size_t lendable_of(const struct gb_piece *tree)
{
	return tree ? tree->lendable : 0;
}

static size_t lendable_size(const struct gb_piece *piece)
{
	return piece->unlendable ? 0 : piece->size;
}

static unsigned int places_of(const struct gb_piece *tree)
{
	return tree ? tree->places : 0;
}

static struct gb_piece *summed(struct gb_piece *tree)
{
	tree->bytes = bytes_of(tree->hotter) + tree->size + bytes_of(tree->colder);
	tree->lendable =
		lendable_of(tree->hotter) + lendable_size(tree) + lendable_of(tree->colder);
	tree->places = places_of(tree->hotter) | 1U << tree->place | places_of(tree->colder);
	return tree;
}

/* Ties go to the older, so that equally hot pieces do not trade places. */
static bool is_hotter(const struct gb_piece *a, const struct gb_piece *b)
{
	if (a->rank != b->rank)
		return a->rank < b->rank;
	return a->age != b->age ? a->age < b->age : (uintptr_t)a < (uintptr_t)b;
}

static uint64_t priority(const struct gb_piece *piece)
{
	uint64_t hash = (uintptr_t)piece * 0x9e3779b97f4a7c15U;

	return (hash ^ hash >> 32) * 0xbf58476d1ce4e5b9U;
}

/* All of @hot is hotter than all of @cold. */
static struct gb_piece *join(struct gb_piece *hot, struct gb_piece *cold)
{
	if (!hot || !cold)
		return hot ? hot : cold;
	if (priority(hot) > priority(cold)) {
		hot->colder = join(hot->colder, cold);
		return summed(hot);
	}
	cold->hotter = join(hot, cold->hotter);
	return summed(cold);
}

/* Parts @tree into what is hotter than @piece and what is colder. @piece itself is in neither. */
static void split(struct gb_piece *tree, const struct gb_piece *piece, struct gb_piece **hot,
		  struct gb_piece **cold)
{
	if (!tree || tree == piece) {
		*hot = tree ? tree->hotter : NULL;
		*cold = tree ? tree->colder : NULL;
	} else if (is_hotter(tree, piece)) {
		split(tree->colder, piece, &tree->colder, cold);
		*hot = summed(tree);
	} else {
		split(tree->hotter, piece, hot, &tree->hotter);
		*cold = summed(tree);
	}
}

void gb_ranking_add(struct gb_ranking *ranking, struct gb_piece *piece)
{
	struct gb_piece *hot, *cold;

	piece->hotter = piece->colder = NULL;
	split(ranking->root, piece, &hot, &cold);
	ranking->root = join(join(hot, summed(piece)), cold);
	ranking->held[piece->place] += piece->size;
}

void gb_ranking_remove(struct gb_ranking *ranking, struct gb_piece *piece)
{
	struct gb_piece *hot, *cold;

	split(ranking->root, piece, &hot, &cold);
	ranking->root = join(hot, cold);
	ranking->held[piece->place] -= piece->size;
}

size_t gb_ranking_size(const struct gb_ranking *ranking)
{
	return bytes_of(ranking->root);
}

size_t gb_ranking_start(const struct gb_ranking *ranking, const struct gb_piece *piece)
{
	size_t start = 0;

	for (const struct gb_piece *tree = ranking->root; tree;) {
		bool passed = is_hotter(tree, piece);

		start += passed ? bytes_of(tree->hotter) + tree->size : 0;
		tree = passed ? tree->colder : tree->hotter;
	}
	return start;
}

size_t gb_ranking_start_of_rank(const struct gb_ranking *ranking, uint64_t rank)
{
	return rank ? gb_ranking_start(ranking,
				       &(struct gb_piece){ .rank = rank - 1, .age = UINT64_MAX }) :
		      0;
}

/* The piece that has the byte at @at, or NULL. Sets @start to its start, or to the size. */
static const struct gb_piece *piece_at(const struct gb_piece *tree, size_t at, size_t *start)
{
	for (*start = 0; tree;) {
		size_t here = *start + bytes_of(tree->hotter);

		if (at < here) {
			tree = tree->hotter;
		} else if (at - here < tree->size) {
			*start = here;
			break;
		} else {
			*start = here + tree->size;
			tree = tree->colder;
		}
	}
	return tree;
}

size_t gb_ranking_cut_before(const struct gb_ranking *ranking, size_t at)
{
	size_t start;
	const struct gb_piece *piece = piece_at(ranking->root, at, &start);

	return piece && piece->divisible ? at : start;
}

size_t gb_ranking_cut_after(const struct gb_ranking *ranking, size_t at)
{
	size_t start;
	const struct gb_piece *piece = piece_at(ranking->root, at, &start);

	if (!piece)
		return start;
	return piece->divisible || at == start ? at : start + piece->size;
}

/* Goes from the hot end past @count bytes, all or only the @lendable, and counts the other way. */
static size_t recount(const struct gb_piece *tree, size_t count, bool lendable)
{
	size_t other = 0;

	while (tree) {
		size_t hotter[] = { bytes_of(tree->hotter), lendable_of(tree->hotter) };
		size_t own[] = { tree->size, lendable_size(tree) };

		if (count < hotter[lendable]) {
			tree = tree->hotter;
			continue;
		}
		count -= hotter[lendable];
		other += hotter[!lendable];
		if (count < own[lendable])
			return other + min_size(count, own[!lendable]);
		count -= own[lendable];
		other += own[!lendable];
		tree = tree->colder;
	}
	return other;
}

size_t gb_ranking_lendable_before(const struct gb_ranking *ranking, size_t at)
{
	return recount(ranking->root, at, false);
}

size_t gb_ranking_after_lendable(const struct gb_ranking *ranking, size_t bytes)
{
	return recount(ranking->root, bytes, true);
}

/* @tree starts at @base. Only the paths to the two ends of the range can be followed in vain. */
static struct gb_piece *coldest_in(struct gb_piece *tree, size_t base, size_t from, size_t *end,
				   unsigned int places)
{
	struct gb_piece *found;
	size_t start;

	if (!(places_of(tree) & places) || base >= *end || base + tree->bytes <= from)
		return NULL;
	start = base + bytes_of(tree->hotter);
	found = coldest_in(tree->colder, start + tree->size, from, end, places);
	if (found)
		return found;
	if (!(places >> tree->place & 1) || start < from || start >= *end)
		return coldest_in(tree->hotter, base, from, end, places);
	*end = start;
	return tree;
}

struct gb_piece *gb_ranking_misplaced(const struct gb_ranking *ranking, size_t from, size_t *end,
				      enum gb_place place)
{
	return coldest_in(ranking->root, 0, from, end, ~(1U << GB_NOWHERE | 1U << place));
}
