#include "cuda/past_shim.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/loader.h"

/*
 * The file names of the libraries that RTLD_DEEPBIND was asked for, and of all that they link to.
 * Names stay right whichever thread loads or unloads what. The list only grows, so it has no lock.
 */
static struct name {
	struct name *next;
	char text[];
} * _Atomic deep_names;
static atomic_bool lost_a_name, has_namespace;

bool gb_names_cuda(const char *text, size_t size, void *unused)
{
	static const char *const libraries[] = { "libcuda", "libcublas", "libcudnn" };

	(void)unused;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (memmem(text, size, libraries[i], strlen(libraries[i])))
			return true;
	return false;
}

static bool is_deep(const char *path)
{
	for (const struct name *name = deep_names; name; name = name->next)
		if (!strcmp(name->text, basename(path)))
			return true;
	return false;
}

static void count_as_deep(const char *path)
{
	size_t size = strlen(basename(path)) + 1;
	struct name *name;

	if (is_deep(path))
		return;
	name = malloc(sizeof(*name) + size);
	if (!name) {
		lost_a_name = true;
		return;
	}
	memcpy(name->text, basename(path), size);
	name->next = deep_names;
	while (!atomic_compare_exchange_weak(&deep_names, &name->next, name))
		;
}

/* A library that is loaded already keeps the bindings that it has. */
void gb_expect_deep_load(const char *path)
{
	void *loaded = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);

	if (loaded)
		dlclose(loaded);
	else
		count_as_deep(path);
}

void gb_expect_namespace(void)
{
	has_namespace = true;
}

static const void *segment_start(const struct dl_phdr_info *info, const ElfW(Phdr) * segment)
{
	return (const void *)(info->dlpi_addr + segment->p_vaddr);
}

static void count_needed_as_deep(uintptr_t base, const ElfW(Dyn) * dynamic)
{
	uintptr_t strings = 0;

	for (const ElfW(Dyn) *at = dynamic; at->d_tag != DT_NULL; at++)
		if (at->d_tag == DT_STRTAB)
			strings = at->d_un.d_ptr;
	if (!strings)
		return;
	/* The loader has added the base, unless the section is read-only. */
	if (strings < base)
		strings += base;
	for (const ElfW(Dyn) *at = dynamic; at->d_tag != DT_NULL; at++)
		if (at->d_tag == DT_NEEDED)
			count_as_deep((const char *)strings + at->d_un.d_val);
}

static int add_dependencies(struct dl_phdr_info *info, size_t size, void *unused)
{
	(void)size;
	(void)unused;
	if (!is_deep(info->dlpi_name))
		return 0;
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
		if (at->p_type == PT_DYNAMIC)
			count_needed_as_deep(info->dlpi_addr, segment_start(info, at));
	return 0;
}

/* This reads memory, because the file may be gone, or be named from another directory. */
static int is_deep_and_names_cuda(struct dl_phdr_info *info, size_t size, void *unused)
{
	(void)size;
	(void)unused;
	if (!is_deep(info->dlpi_name))
		return 0;
	for (const ElfW(Phdr) *at = info->dlpi_phdr; at < info->dlpi_phdr + info->dlpi_phnum; at++)
		if (at->p_type == PT_LOAD && (at->p_flags & PF_R) &&
		    gb_names_cuda(segment_start(info, at), at->p_filesz, NULL))
			return 1;
	return 0;
}

bool gb_has_deeply_bound_cuda(void)
{
	for (const struct name *known = NULL; known != deep_names;) {
		known = deep_names;
		dl_iterate_phdr(add_dependencies, NULL);
	}
	return lost_a_name || (deep_names && dl_iterate_phdr(is_deep_and_names_cuda, NULL));
}

/* The loader lists only the shim's namespace. Each copy of a file has one mapping at offset 0. */
bool gb_has_driver_in_namespace(void)
{
	size_t mapped = 0, capacity = 0;
	char *line = NULL;
	FILE *maps;

	if (!has_namespace)
		return false;
	maps = gb_open_text("/proc/self/maps");
	if (!maps)
		return true;
	while (getline(&line, &capacity, maps) > 0)
		mapped += strstr(line, "p 00000000 ") && strstr(line, "/" GB_DRIVER_FILE);
	free(line);
	fclose(maps);
	return mapped > gb_libraries_named(GB_DRIVER_FILE);
}
