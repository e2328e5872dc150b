/*
 * A device's movable memory, from the hottest piece to the coldest. Think of the pieces as laid end
 * to end in that order: a position is a number of bytes from the hot end, and a plan is a few
 * positions at which to cut.
 *
 * It is a balanced tree whose nodes know the bytes and the places below them, so every function
 * takes logarithmic time, however many allocations the program has. It calls no driver.
 */
#ifndef GB_RANKING_H
#define GB_RANKING_H

#include "base/util.h"

/* Where a piece is, or is to go. */
enum gb_place {
	GB_NOWHERE,
	GB_VRAM,
	GB_RAM,
	GB_LENDER, /* plus the ordinal of the GPU whose VRAM it is */
	GB_PLACES = GB_LENDER + GB_MAX_DEVICES,
};

/* The caller owns it, and changes nothing while it is in a ranking. */
struct gb_piece {
	size_t size;
	uint64_t rank;
	uint64_t age; /* below UINT64_MAX; of equal ranks, the lower age or address is hotter */
	enum gb_place place;
	bool divisible;	 /* it stands for memory with no extents yet, so a cut can go through */
	bool unlendable; /* outside VRAM, it can only be in RAM */

	struct gb_piece *hotter, *colder;
	size_t bytes, lendable; /* of this subtree */
	unsigned int places;	/* a bit for each that this subtree has a piece in */
};

/* All zeros is empty. */
struct gb_ranking {
	struct gb_piece *root;
	size_t held[GB_PLACES];
};

void gb_ranking_add(struct gb_ranking *ranking, struct gb_piece *piece);
void gb_ranking_remove(struct gb_ranking *ranking, struct gb_piece *piece);

size_t gb_ranking_size(const struct gb_ranking *ranking);

/* The position at which a piece of the ranking starts, and that at which a rank would. */
size_t gb_ranking_start(const struct gb_ranking *ranking, const struct gb_piece *piece);
size_t gb_ranking_start_of_rank(const struct gb_ranking *ranking, uint64_t rank);

/* The nearest positions to @at where a cut can go. Both are at most the ranking's size. */
size_t gb_ranking_cut_before(const struct gb_ranking *ranking, size_t at);
size_t gb_ranking_cut_after(const struct gb_ranking *ranking, size_t at);

/* The bytes before @at that a lender could hold, and the last position with at most @bytes such. */
size_t gb_ranking_lendable_before(const struct gb_ranking *ranking, size_t at);
size_t gb_ranking_after_lendable(const struct gb_ranking *ranking, size_t bytes);

/*
 * The coldest piece that starts at or after @from and before *@end, and that is somewhere other
 * than @place; or NULL. It sets *@end to the piece's start, so that the next call finds the next.
 */
struct gb_piece *gb_ranking_misplaced(const struct gb_ranking *ranking, size_t from, size_t *end,
				      enum gb_place place);

#endif
