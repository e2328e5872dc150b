#include "engines/inquiry.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Far more than any model has. */
#define MAX_TENSORS (1 << 20)

bool gb_is_inquiry(void)
{
	return secure_getenv(GB_INQUIRY);
}

/* It never replaces a file, whatever the variable names. */
void gb_inquiry_answer(const struct gb_case *found, bool generates)
{
	static struct gb_answer answer = { GB_VERSION, sizeof(answer), false, false, { 0 } };
	const struct gb_layout *layout = found ? found->given.needs.weights.layout : NULL;
	const char *path = secure_getenv(GB_INQUIRY);
	FILE *file = path ? fopen(path, "wxe") : NULL;

	if (!file)
		_exit(EXIT_FAILURE);
	answer.generates = generates;
	answer.served = found;
	if (found)
		answer.found = *found;
	fwrite(&answer, sizeof(answer), 1, file);
	if (layout)
		fwrite(layout, sizeof(*layout) + layout->count * sizeof(layout->tensors[0]), 1,
		       file);
	_exit(fclose(file) ? EXIT_FAILURE : EXIT_SUCCESS);
}

static struct gb_layout *read_layout(FILE *file)
{
	struct gb_layout head, *layout;

	if (!fread(&head, sizeof(head), 1, file) || head.count > MAX_TENSORS)
		return NULL;
	layout = malloc(sizeof(head) + head.count * sizeof(head.tensors[0]));
	if (layout &&
	    fread(layout->tensors, sizeof(head.tensors[0]), head.count, file) == head.count) {
		layout->count = head.count;
		return layout;
	}
	free(layout);
	return NULL;
}

bool gb_inquiry_read(const char *path, struct gb_answer *answer)
{
	struct gb_hint *weights = &answer->found.given.needs.weights;
	FILE *file = fopen(path, "re");
	bool whole = file && fread(answer, sizeof(*answer), 1, file) &&
		     answer->size == sizeof(*answer) &&
		     !strncmp(answer->version, GB_VERSION, sizeof(answer->version));

	weights->layout = NULL;
	if (whole && answer->found.sizes != GB_SIZES_UNKNOWN) {
		weights->layout = read_layout(file);
		whole = weights->layout;
	}
	if (file)
		fclose(file);
	return whole;
}
