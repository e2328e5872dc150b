/* What --report auto makes of a case. greenboost plan and compare ask this too. Pure. */
#ifndef GB_VERDICT_H
#define GB_VERDICT_H

#include "cost/paging.h"
#include "engines/case.h"

#define GB_REASON_MAX 256

/* The memory that the program is told of. */
enum gb_told {
	GB_TOLD_ALL,
	GB_TOLD_REAL,
	GB_TOLD_OFFER, /* the estimate's, because llama.cpp would fill all with a context */
};

struct gb_verdict {
	enum gb_told told;
	char reason[GB_REASON_MAX]; /* may be empty, unless it stands aside */
	int level;		    /* at which the log gives that */
	bool wants_speeds;	    /* it depends on them, and the case has none */
	bool wants_disk;	    /* the same of the disk's speed */
	bool from_file;		    /* weights are to stay in the model's file */

	bool estimated; /* or else the rest is zeros */
	struct gb_estimate estimate;
	struct gb_paged_estimate paged; /* only if that finds the model too large */
	/* Those with which llama.cpp alone should clearly beat what the verdict gives; or empty. */
	char flags[GB_REASON_MAX / 2];
};

void gb_judge(const struct gb_case *found, struct gb_verdict *verdict);

/* Why the fast path will not work with this build; NULL if it should, as with any new release. */
const char *gb_slow_path_cause(const struct gb_llama_build *build);

/* The flags for llama.cpp's own expert cache, with the size of @split. */
void gb_cache_flags(const struct gb_split *split, double cpu_share, char flags[GB_REASON_MAX / 2]);

#endif
