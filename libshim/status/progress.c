#include "status/progress.h"

#include <stdatomic.h>

static atomic_size_t done, total;

struct gb_progress gb_progress_now(void)
{
	struct gb_progress now = { done, total };

	return now.done < now.total ? now : (struct gb_progress){ 0 };
}

void gb_progress_expect(size_t bytes)
{
	if (!gb_progress_now().total) {
		total = 0;
		done = 0;
	}
	total += bytes;
}

void gb_progress_advance(size_t bytes)
{
	done += bytes;
}

void gb_progress_end(void)
{
	total = 0;
}
