/*
 * How greenboost plan and compare ask the engine. They start it with a variable that names a file.
 * Where the shim would decide, it writes its case there instead and ends the process, which has
 * then loaded no weights.
 */
#ifndef GB_INQUIRY_H
#define GB_INQUIRY_H

#include "engines/case.h"

#define GB_INQUIRY "GREENBOOST_INQUIRY"

/* The file holds one of these, and then the layout. The writer and the reader are of one build. */
struct gb_answer {
	char version[32];
	size_t size;		/* of this struct */
	bool generates, served; /* the program is one that --report auto weighs, on such a GPU */
	struct gb_case found;	/* with the speeds, as far as they could be measured */
};

/* Whether this process has been started for that. */
bool gb_is_inquiry(void);

/* @found is NULL if the GPU is not served, or if the program is not one that @generates. */
_Noreturn void gb_inquiry_answer(const struct gb_case *found, bool generates);

/* False if the file is no whole answer. Otherwise the caller frees the layout. */
bool gb_inquiry_read(const char *path, struct gb_answer *answer);

#endif
