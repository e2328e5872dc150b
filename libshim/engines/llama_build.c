#include "engines/llama_build.h"

#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/image.h"
#include "base/loader.h"
#include "engines/ggml/backend.h"
#include "engines/ggml/build.h"
#include "engines/ggml/dry_run.h"

struct search {
	const char *library; /* the start of its file's name */
	const char *text;
	char *path; /* whoever searches frees it */
};

static int find_library(struct dl_phdr_info *info, size_t size, void *data)
{
	struct search *search = data;

	(void)size;
	if (starts_with(basename(info->dlpi_name), search->library))
		search->path = strdup(info->dlpi_name);
	return search->path != NULL;
}

static bool holds_text(const char *bytes, size_t size, void *data)
{
	const struct search *search = data;

	return memmem(bytes, size, search->text, strlen(search->text) + 1);
}

/* A library holds the names of the functions that it calls, and of the flags that it takes. */
static bool mentions(const char *library, const char *text)
{
	struct search search = { library, text, NULL };
	bool found = dl_iterate_phdr(find_library, &search) &&
		     gb_scan_file(search.path, holds_text, &search);

	free(search.path);
	return found;
}

static bool is_static(void)
{
	return !gb_lookup(RTLD_DEFAULT, "ggml_nbytes");
}

static bool takes(const char *setting)
{
	return is_static() ? gb_file_has_constant("/proc/self/exe", setting) :
			     mentions("libllama-common.so", setting);
}

/* ik_llama.cpp has a flag of the same name as --fit, but no variable for it. */
struct gb_llama_build gb_llama_build(void)
{
	return (struct gb_llama_build){
		.hidden = is_static() && gb_linked_ggml() != GB_GGML_WATCHED,
		.foreign = gb_ggml_is_foreign(),
		.failed = gb_ggml_build_has_failed(),
		.has_fit = gb_lookup_next(NULL, GB_SIGN_OF_FIT) ||
			   (is_static() && takes("LLAMA_ARG_FIT")),
	};
}

void gb_llama_find_flags(struct gb_llama_build *build)
{
	build->has_cache = takes("--moe-cache-mib");
	build->has_load_mode = takes("--load-mode");
}

/*
 * Only a call from one library to another can be intercepted. A yes is remembered, because
 * llama.cpp asks for the size many times.
 */
bool gb_llama_shows_dry_run(void)
{
	static _Atomic bool shows;

	shows = shows || (mentions("libggml-base.so", GB_SIGN_OF_FIT) &&
			  mentions("libllama.so", GB_SIGN_OF_FIT));
	return shows;
}
