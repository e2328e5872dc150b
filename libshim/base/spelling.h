/* Which known word a mistyped one was meant to be. */
#ifndef GB_SPELLING_H
#define GB_SPELLING_H

#include <string.h>

#include "base/util.h"

#define GB_WORD_MAX 32

/* Set @typed, and then offer each known word. */
struct gb_spelling {
	const char *typed;
	const char *meant; /* the first of the nearest; NULL if none is near */
	size_t slips;
};

/* Letters added, dropped, changed or swapped with the next. Case does not count. */
static inline size_t gb_slips(const char *a, size_t a_length, const char *b, size_t b_length)
{
	unsigned char table[GB_WORD_MAX + 1][GB_WORD_MAX + 1] = { 0 };

	for (size_t i = 0; i <= a_length; i++) {
		for (size_t j = 0; j <= b_length; j++) {
			size_t best = i + j;

			if (i && j)
				best = min_size(min_size(table[i - 1][j], table[i][j - 1]) + 1,
						table[i - 1][j - 1] +
							!same_letters(a + i - 1, b + j - 1, 1));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				best = min_size(best, table[i - 2][j - 2] + 1);
			table[i][j] = (unsigned char)best;
		}
	}
	return table[a_length][b_length];
}

/* Leading dashes do not count. Near is a slip in three letters, or the start of the word. */
static inline void gb_spelling_offer(struct gb_spelling *spelling, const char *known)
{
	const char *a = spelling->typed + strspn(spelling->typed, "-");
	const char *b = known + strspn(known, "-");
	size_t a_length = strcspn(a, "="), b_length = strlen(b), slips;

	if (a_length < 2 || a_length > GB_WORD_MAX || b_length > GB_WORD_MAX)
		return;
	slips = gb_slips(a, a_length, b, b_length);
	if (slips > max_size(b_length / 3, 1) && (a_length < 3 || !same_letters(a, b, a_length)))
		return;
	if (!spelling->meant || slips < spelling->slips) {
		spelling->meant = known;
		spelling->slips = slips;
	}
}

#endif
