#include "opaque.h"

#include <elf.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "host/handover.h"

/* The name of the note that Go's linker leaves, with its type before it. */
#define GO_NOTE "\4\0\0\0Go\0\0"

/* As execvp finds it. Returns -1 if it is not there, or cannot be read. */
static int open_program(const char *program)
{
	struct gb_handover next = { .path = program, .searched = true };
	char path[PATH_MAX];

	return gb_locate(next, path, sizeof(path)) ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) :
						     -1;
}

static bool has_go_note(int fd, const Elf64_Phdr *segment)
{
	char notes[1024];
	ssize_t size = pread(fd, notes, min_size(sizeof(notes), segment->p_filesz),
			     (off_t)segment->p_offset);

	return size > 0 && memmem(notes, (size_t)size, GO_NOTE, sizeof(GO_NOTE) - 1);
}

/* NULL for a usual program, and for a script or whatever else is no 64-bit ELF file. */
static const char *kind_of(int fd)
{
	bool dynamic = false;
	Elf64_Phdr segment;
	Elf64_Ehdr header;

	if (pread(fd, &header, sizeof(header), 0) != sizeof(header) ||
	    memcmp(header.e_ident, ELFMAG, SELFMAG) != 0 || header.e_ident[EI_CLASS] != ELFCLASS64)
		return NULL;
	for (size_t i = 0; i < header.e_phnum; i++) {
		if (pread(fd, &segment, sizeof(segment),
			  (off_t)(header.e_phoff + i * sizeof(segment))) != sizeof(segment))
			return NULL;
		if (segment.p_type == PT_NOTE && has_go_note(fd, &segment))
			return "written in Go";
		dynamic |= segment.p_type == PT_INTERP;
	}
	return dynamic ? NULL : "statically linked";
}

/* ollama is written in Go, and is known to pass the shim on to its runners. */
void gb_warn_if_opaque(const char *program)
{
	int fd = strcmp(basename(program), "ollama") != 0 ? open_program(program) : -1;
	const char *kind = fd >= 0 ? kind_of(fd) : NULL;

	if (fd >= 0)
		close(fd);
	if (kind)
		gb_log(GB_LOG_NOTICE,
		       "%.200s is %s, so it could drop GreenBoost unseen from what it starts; if that "
		       "does not spill, put greenboost run directly before it",
		       program, kind);
}
