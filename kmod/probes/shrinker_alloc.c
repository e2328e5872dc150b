// SPDX-License-Identifier: GPL-2.0
/* Since 6.7. */
#include <linux/mm.h>
#include <linux/shrinker.h>

static inline struct shrinker *probe(void)
{
	return shrinker_alloc(0, "probe");
}
