#include "base/loader.h"

#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

/* The shim and the CUDA runtime each take a handful. */
#define MOST_FRAMES 32

gb_dlsym_fn gb_real_dlsym(void)
{
	/* dlsym moved into libc in 2.34; the others are the oldest of x86-64 and of arm64. */
	static const char *const versions[] = { "GLIBC_2.34", "GLIBC_2.2.5", "GLIBC_2.17" };
	static _Atomic gb_dlsym_fn cached;
	gb_dlsym_fn fn = cached;

	if (fn)
		return fn;
	for (size_t i = 0; !fn && i < ARRAY_SIZE(versions); i++)
		fn = (gb_dlsym_fn)dlvsym(RTLD_NEXT, "dlsym", versions[i]);
	/* libc came first in the search order. The shim's own export has no version to match. */
	for (size_t i = 0; !fn && i < ARRAY_SIZE(versions); i++)
		fn = (gb_dlsym_fn)dlvsym(RTLD_DEFAULT, "dlsym", versions[i]);
	if (!fn) {
		fputs("greenboost: this C library has no dlsym that the shim knows\n", stderr);
		abort();
	}
	cached = fn;
	return fn;
}

void *gb_lookup(void *handle, const char *name)
{
	void *symbol = gb_real_dlsym()(handle, name);

	if (!symbol)
		dlerror();
	return symbol;
}

static void *lookup_in(const char *path, const char *name)
{
	void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	void *symbol;

	if (!handle) {
		dlerror();
		return NULL;
	}
	symbol = gb_lookup(handle, name);
	dlclose(handle);
	return symbol;
}

void *gb_lookup_near(const void *addr, const char *name)
{
	Dl_info info;

	return dladdr(addr, &info) ? lookup_in(info.dli_fname, name) : NULL;
}

/* Drops the shim's own export, to which a search can lead back. */
static void *foreign(void *symbol)
{
	Dl_info found, self;

	if (!symbol || !dladdr(symbol, &found) || !dladdr((void *)foreign, &self))
		return symbol;
	return found.dli_fbase == self.dli_fbase ? NULL : symbol;
}

/* If libc came first in the search order, nothing follows the shim. */
void *gb_lookup_hidden(const char *name)
{
	void *symbol = gb_lookup(RTLD_NEXT, name);

	return symbol ? symbol : foreign(gb_lookup(RTLD_DEFAULT, name));
}

struct nth_object {
	size_t skip;
	char *path; /* the caller frees it */
};

static int copy_nth_path(struct dl_phdr_info *info, size_t size, void *data)
{
	struct nth_object *nth = data;

	(void)size;
	if (nth->skip--)
		return 0;
	nth->path = strdup(info->dlpi_name);
	return 1;
}

void *gb_lookup_next(const void *caller, const char *name)
{
	void *symbol = gb_lookup(RTLD_NEXT, name);

	if (!symbol)
		symbol = foreign(gb_lookup_near(caller, name));

	/*
	 * A tail call or an FFI hides the caller. One object is taken per walk, because dlopen
	 * inside the callback would take the loader's locks in the wrong order.
	 */
	for (size_t i = 1; !symbol; i++) {
		struct nth_object nth = { .skip = i };

		if (!dl_iterate_phdr(copy_nth_path, &nth))
			break;
		symbol = nth.path ? foreign(lookup_in(nth.path, name)) : NULL;
		free(nth.path);
	}
	return symbol;
}

void *gb_lookup_linked(const void *caller, const char *name)
{
	void *symbol = foreign(gb_lookup_near(caller, name));

	return symbol ? symbol : gb_lookup_next(caller, name);
}

static int count_changes(struct dl_phdr_info *info, size_t size, void *data)
{
	(void)size;
	*(unsigned long long *)data = info->dlpi_adds + info->dlpi_subs;
	return 1;
}

unsigned long long gb_loader_generation(void)
{
	unsigned long long changes = 0;

	dl_iterate_phdr(count_changes, &changes);
	return changes + 1;
}

struct library {
	const char *name;
	struct gb_range range;
};

static int measure_library(struct dl_phdr_info *info, size_t size, void *data)
{
	struct library *library = data;

	(void)size;
	if (strcmp(basename(info->dlpi_name), library->name) != 0)
		return 0;
	library->range.start = info->dlpi_addr;
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
		if (at->p_type == PT_LOAD)
			library->range.size =
				max_size(library->range.size, at->p_vaddr + at->p_memsz);
	return 1;
}

struct gb_range gb_library_range(const char *name)
{
	struct library library = { .name = name };

	dl_iterate_phdr(measure_library, &library);
	return library.range;
}

struct frame {
	uintptr_t code;
	const char *library;
};

static int has_frame(struct dl_phdr_info *info, size_t size, void *data)
{
	const struct frame *frame = data;

	(void)size;
	if (!starts_with(basename(info->dlpi_name), frame->library))
		return 0;
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
		if (at->p_type == PT_LOAD &&
		    frame->code - info->dlpi_addr - at->p_vaddr < at->p_memsz)
			return 1;
	return 0;
}

/* dladdr would search all of the library's symbols, and take the lock that constructors hold. */
static bool is_in(const void *code, const char *library)
{
	return dl_iterate_phdr(has_frame, &(struct frame){ (uintptr_t)code, library });
}

bool gb_called_through(const void *caller, const char *const *route)
{
	void *frames[MOST_FRAMES];
	int count = backtrace(frames, MOST_FRAMES), at = 0;

	while (at < count && frames[at] != caller)
		at++;
	for (; *route; route++) {
		int first = at;

		while (at < count && is_in(frames[at], *route))
			at++;
		if (at == first)
			return false;
	}
	return true;
}

void gb_prepare_unwinding(void)
{
	static atomic_bool prepared;
	void *frame;

	if (prepared)
		return;
	backtrace(&frame, 1);
	prepared = true;
}

struct tally {
	const char *prefix;
	size_t count;
};

static int count_library(struct dl_phdr_info *info, size_t size, void *data)
{
	struct tally *tally = data;

	(void)size;
	tally->count += starts_with(basename(info->dlpi_name), tally->prefix);
	return 0;
}

size_t gb_libraries_named(const char *prefix)
{
	struct tally tally = { .prefix = prefix };

	dl_iterate_phdr(count_library, &tally);
	return tally.count;
}
