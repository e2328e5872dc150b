#include "engines/origins.h"

#include <stdio.h>

#include "cost/gguf.h"
#include "engines/ggml/model_files.h"
#include "memory/disk.h"

static void match(struct gb_layout *layout, const struct gb_ggml_item *item,
		  struct gb_origin origin)
{
	uint64_t name = gb_ggml_name_digest(&item->tensor);

	for (struct gb_tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
		if (t->name == name && t->size == item->size && !t->origin.at)
			t->origin = origin;
}

static void find_in(const char *path, int fd, struct gb_layout *layout)
{
	char error[GB_ERROR_MAX];
	struct gb_gguf *part = gb_gguf_read_part(path, error);

	for (size_t i = 0; part && !part->missing && i < part->tensors.count; i++)
		match(layout, &part->tensors.at[i],
		      (struct gb_origin){ fd, part->tensors.at[i].file_offset });
	gb_gguf_free(part);
}

bool gb_files_hold(const char *const *paths, struct gb_layout *layout)
{
	for (; *paths; paths++)
		find_in(*paths, -1, layout);
	for (const struct gb_tensor *t = layout->tensors; t < layout->tensors + layout->count; t++)
		if (!t->origin.at && (t->role == GB_ROLE_MATRIX || t->role == GB_ROLE_EXPERTS))
			return false;
	return true;
}

static void find_in_open_files(struct gb_layout *layout)
{
	for (int fd = 0; (fd = gb_next_model_file(fd)) >= 0; fd++) {
		char link[32];

		snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
		find_in(link, fd, layout);
	}
}

__attribute__((constructor)) static void tell_disk_tier(void)
{
	gb_find_origins = find_in_open_files;
}
