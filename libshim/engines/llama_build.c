#include "engines/llama_build.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/loader.h"
#include "base/symtab.h"
#include "engines/ggml/build.h"
#include "engines/ggml/dry_run.h"

struct search {
	const char *library; /* the start of its file's name */
	int fd;
};

static int open_library(struct dl_phdr_info *info, size_t size, void *data)
{
	struct search *search = data;

	(void)size;
	if (starts_with(basename(info->dlpi_name), search->library))
		search->fd = open(info->dlpi_name, O_RDONLY | O_CLOEXEC);
	return search->fd >= 0;
}

/* A library holds the names of the functions that it calls, and of the flags that it takes. */
static bool mentions(const char *library, const char *text)
{
	struct search search = { library, -1 };
	void *bytes = MAP_FAILED;
	struct stat file;
	bool found;

	if (!dl_iterate_phdr(open_library, &search))
		return false;
	if (!fstat(search.fd, &file))
		bytes = mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, search.fd, 0);
	close(search.fd);
	if (bytes == MAP_FAILED)
		return false;
	found = memmem(bytes, (size_t)file.st_size, text, strlen(text) + 1);
	munmap(bytes, (size_t)file.st_size);
	return found;
}

static bool ggml_has(const char *name)
{
	return gb_lookup_next(NULL, name) || gb_program_symbol(name);
}

struct gb_llama_build gb_llama_build(void)
{
	bool hidden = !gb_lookup(RTLD_DEFAULT, "ggml_nbytes") && !gb_program_symbol("ggml_nbytes");

	return (struct gb_llama_build){
		.hidden = hidden,
		.failed = gb_ggml_build_has_failed(),
		.has_fit = hidden || ggml_has(GB_SIGN_OF_FIT),
		.has_cache = mentions("libllama-common.so", "--moe-cache-mib"),
		.has_load_mode = mentions("libllama-common.so", "--load-mode"),
	};
}

/* Only a call from one library to another can be intercepted. */
bool gb_llama_shows_dry_run(void)
{
	return mentions("libggml-base.so", GB_SIGN_OF_FIT) &&
	       mentions("libllama.so", GB_SIGN_OF_FIT);
}
