#include "base/symtab.h"

#include <link.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"

struct image {
	const char *bytes;
	size_t size;
};

/* The loader ignores sections, so those of a program that runs can still be nonsense. */
static const void *table_at(struct image image, size_t offset, size_t size)
{
	if (offset > image.size || size > image.size - offset)
		return NULL;
	return image.bytes + offset;
}

static ElfW(Addr) search(struct image image, const ElfW(Shdr) * table, const ElfW(Shdr) * names,
			 const char *name)
{
	const ElfW(Sym) *symbols = table_at(image, table->sh_offset, table->sh_size);
	const char *strings = table_at(image, names->sh_offset, names->sh_size);
	size_t length = strlen(name) + 1;
	ElfW(Addr) found = 0;

	if (!symbols || !strings || table->sh_offset % _Alignof(ElfW(Sym)))
		return 0;
	for (size_t i = 0; i < table->sh_size / sizeof(*symbols); i++) {
		if (symbols[i].st_shndx == SHN_UNDEF ||
		    symbols[i].st_name + length > names->sh_size ||
		    memcmp(strings + symbols[i].st_name, name, length) != 0)
			continue;
		if (found)
			return 0;
		found = symbols[i].st_value;
	}
	return found;
}

/* @program must be this very file, which it is not if the loader was run as a command. */
static ElfW(Addr) value_of(struct image image, const struct dl_phdr_info *program, const char *name)
{
	const ElfW(Ehdr) *head = table_at(image, 0, sizeof(*head));
	size_t size = program->dlpi_phnum * sizeof(*program->dlpi_phdr);
	const void *segments = head ? table_at(image, head->e_phoff, size) : NULL;
	const ElfW(Shdr) * sections;

	if (!segments || memcmp(segments, program->dlpi_phdr, size) != 0 ||
	    head->e_shoff % _Alignof(ElfW(Shdr)))
		return 0;
	sections = table_at(image, head->e_shoff, head->e_shnum * sizeof(*sections));
	for (size_t i = 0; sections && i < head->e_shnum; i++)
		if (sections[i].sh_type == SHT_SYMTAB && sections[i].sh_link < head->e_shnum)
			return search(image, &sections[i], &sections[sections[i].sh_link], name);
	return 0;
}

static int copy_first(struct dl_phdr_info *info, size_t size, void *data)
{
	memcpy(data, info, min_size(size, sizeof(*info)));
	return 1;
}

struct lookup {
	const char *name;
	void *found;
};

static bool look_up(const char *bytes, size_t size, void *data)
{
	struct dl_phdr_info program = { 0 };
	struct lookup *lookup = data;
	ElfW(Addr) value;

	dl_iterate_phdr(copy_first, &program);
	value = value_of((struct image){ bytes, size }, &program, lookup->name);
	lookup->found = (void *)(program.dlpi_addr + value);
	return value;
}

void *gb_program_symbol(const char *name)
{
	struct lookup lookup = { name, NULL };

	return gb_scan_file("/proc/self/exe", look_up, &lookup) ? lookup.found : NULL;
}
