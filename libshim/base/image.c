#include "base/image.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"

#define PAGE 4096
#define PAGES_AT_ONCE 16
#define PIECE ((size_t)PAGES_AT_ONCE * PAGE)

/* Bits of an entry in /proc/self/pagemap. */
#define PRESENT (1ULL << 63)
#define SWAPPED (1ULL << 62)
#define OF_FILE (1ULL << 61)

static const ElfW(Phdr) * segment_at(const struct gb_image *image, uintptr_t addr)
{
	for (const ElfW(Phdr) *at = image->segments; at < image->segments + image->count; at++)
		if (at->p_type == PT_LOAD && addr - image->base - at->p_vaddr < at->p_memsz)
			return at;
	return NULL;
}

struct wanted {
	uintptr_t addr;
	struct gb_image image;
};

static int take_image(struct dl_phdr_info *info, size_t size, void *data)
{
	struct gb_image image = { info->dlpi_addr, info->dlpi_phdr, info->dlpi_phnum };
	struct wanted *wanted = data;

	(void)size;
	if (wanted->addr && !segment_at(&image, wanted->addr))
		return 0;
	wanted->image = image;
	return 1;
}

struct gb_image gb_image_of(const void *addr)
{
	struct wanted wanted = { .addr = (uintptr_t)addr };

	dl_iterate_phdr(take_image, &wanted);
	return wanted.image;
}

bool gb_image_is_code(const struct gb_image *image, uintptr_t addr)
{
	const ElfW(Phdr) *segment = segment_at(image, addr);

	return segment && (segment->p_flags & PF_X);
}

/* What is no string may run into the gap that a sanitizer leaves after each constant. */
__attribute__((no_sanitize("address"))) bool gb_image_text(const struct gb_image *image,
							   uintptr_t addr, char *text, size_t size)
{
	const ElfW(Phdr) *segment = segment_at(image, addr);

	if (!segment || (segment->p_flags & (PF_R | PF_W)) != PF_R)
		return false;
	size = min_size(size, image->base + segment->p_vaddr + segment->p_memsz - addr);
	for (size_t i = 0; i < size; i++) {
		text[i] = ((const char *)addr)[i];
		if (!text[i])
			return true;
	}
	return false;
}

static bool read_whole(void *to, uintptr_t from, size_t size)
{
	struct iovec local = { to, size }, remote = { (void *)from, size };
	int before = errno;
	bool whole = process_vm_readv(getpid(), &local, 1, &remote, 1, 0) == (ssize_t)size;

	errno = before;
	return whole;
}

bool gb_peek(void *to, uintptr_t from, size_t size)
{
	if (read_whole(to, from, size))
		return true;
	for (size_t done = 0, part; done < size; done += part) {
		part = min_size(size - done, PAGE - (from + done) % PAGE);
		if (!read_whole((char *)to + done, from + done, part))
			memset((char *)to + done, 0, part);
	}
	return false;
}

/* True too if @pagemap does not say. */
static bool was_written(int pagemap, uintptr_t piece)
{
	uint64_t pages[PAGES_AT_ONCE];

	if (pread(pagemap, pages, sizeof(pages), (off_t)(piece / PAGE * sizeof(*pages))) !=
	    sizeof(pages))
		return true;
	for (size_t i = 0; i < PAGES_AT_ONCE; i++)
		if ((pages[i] & (PRESENT | SWAPPED)) && !(pages[i] & OF_FILE))
			return true;
	return false;
}

struct search {
	const struct gb_image *image;
	gb_match_fn matches;
	int pagemap;
	uintptr_t words[PIECE / sizeof(uintptr_t) + GB_IMAGE_WINDOW];
};

/* A copy is searched, because other threads write the variables, and may have protected some. */
static uintptr_t search_between(struct search *search, uintptr_t start, uintptr_t end)
{
	uintptr_t *words = search->words;

	for (uintptr_t at = round_up(start, sizeof(at)), next; at < end; at = next) {
		size_t count, more;

		next = round_up(at + 1, PIECE);
		count = (min_size(next, end) - at) / sizeof(at);
		if (!was_written(search->pagemap, next - PIECE))
			continue;
		/* Merely reading a page of zeros would make it look written. */
		memset(words + count, 0, GB_IMAGE_WINDOW * sizeof(at));
		more = was_written(search->pagemap, next) ? GB_IMAGE_WINDOW : 0;
		gb_peek(words, at, (count + more) * sizeof(at));
		for (size_t i = 0; i < count; i++)
			if (words[i] &&
			    search->matches(search->image, &words[i], at + i * sizeof(at)))
				return at + i * sizeof(at);
	}
	return 0;
}

/*
 * cuBLAS, if it is linked in, has 200 MB of variables, most of which are never touched. The loader
 * writes every table of pointers, unless the program is at a fixed address.
 */
uintptr_t gb_image_search(const struct gb_image *image, enum gb_sought sought, gb_match_fn matches)
{
	struct search *search = calloc(1, sizeof(*search));
	bool written = image->base || sought == GB_VARIABLES;
	uintptr_t found = 0;
	int before = errno;

	if (!search)
		return 0;
	search->image = image;
	search->matches = matches;
	search->pagemap = written ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
	for (size_t i = 0; !found && i < image->count; i++) {
		const ElfW(Phdr) *segment = &image->segments[i];
		uintptr_t start = image->base + segment->p_vaddr;
		size_t size = sought == GB_TABLES ? segment->p_filesz : segment->p_memsz;

		if (segment->p_type == PT_LOAD &&
		    (written ? segment->p_flags & PF_W : !(segment->p_flags & PF_X)))
			found = search_between(search, start, start + size);
	}
	if (search->pagemap >= 0)
		close(search->pagemap);
	free(search);
	errno = before;
	return found;
}

struct file {
	const char *bytes;
	size_t size;
};

/* The loader ignores sections, so those of a program that runs can still be nonsense. */
static const void *part_of(struct file file, size_t offset, size_t size)
{
	if (offset > file.size || size > file.size - offset)
		return NULL;
	return file.bytes + offset;
}

/* Only that section is read, as most of a program with CUDA's libraries in it is kernels. */
static bool has_constant(const char *bytes, size_t size, void *text)
{
	static const char wanted[] = ".rodata";
	struct file file = { bytes, size };
	const ElfW(Ehdr) *head = part_of(file, 0, sizeof(*head));
	const ElfW(Shdr) * sections;

	if (!head || head->e_shoff % _Alignof(ElfW(Shdr)) || head->e_shstrndx >= head->e_shnum)
		return false;
	sections = part_of(file, head->e_shoff, head->e_shnum * sizeof(*sections));
	for (const ElfW(Shdr) *at = sections; sections && at < sections + head->e_shnum; at++) {
		const char *name = part_of(file, sections[head->e_shstrndx].sh_offset + at->sh_name,
					   sizeof(wanted));
		const char *constants = part_of(file, at->sh_offset, at->sh_size);

		if (name && constants && !memcmp(name, wanted, sizeof(wanted)))
			return memmem(constants, at->sh_size, text, strlen(text) + 1);
	}
	return false;
}

bool gb_file_has_constant(const char *path, const char *text)
{
	return gb_scan_file(path, has_constant, (void *)text);
}
