#include "dropin.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "../commands.h"
#include "../preload.h"
#include "engines/ollama.h"

#define COPY_DIR "/usr/local/lib/greenboost-ollama"
#define COPY COPY_DIR "/" GB_SHIM

/* Later versions must still know these lines, to remove what this one wrote. */
#define HEAD "# Written by greenboost enable ollama, and removed by greenboost disable ollama.\n"
#define ADVICE "# Put settings of your own in systemctl edit ollama, or in /etc/greenboost.conf.\n"
#define MADE_DIR "# Its directory was made for it.\n"
#define SECTION "[Service]\n"
#define PRELOAD "Environment=\"LD_PRELOAD="
#define CONTEXT "Environment=\"" GB_OLLAMA_CONTEXT "="

/* What neither the loader nor systemd gives a meaning to. */
#define PLAIN "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._+-"

static bool cannot(const char *action, const char *path)
{
	return gb_fail(false, "cannot %s %s: %s", action, path, strerror(errno));
}

static bool is_ours(const char *text)
{
	static const char *const starts[] = { HEAD, ADVICE, MADE_DIR, SECTION, PRELOAD, (CONTEXT) };
	bool known = starts_with(text, HEAD);

	for (; known && *text; text = strchrnul(text, '\n'), text += !!*text) {
		known = false;
		for (size_t i = 0; i < ARRAY_SIZE(starts); i++)
			known |= starts_with(text, starts[i]);
	}
	return known;
}

bool gb_dropin_read(struct gb_dropin *dropin)
{
	FILE *file = fopen(GB_ROOTED(GB_DROPIN), "re");
	size_t length;

	*dropin = (struct gb_dropin){ 0 };
	if (!file)
		return errno == ENOENT || cannot("read", GB_ROOTED(GB_DROPIN));
	length = fread(dropin->text, 1, sizeof(dropin->text) - 1, file);
	fclose(file);
	return (length + 1 < sizeof(dropin->text) && is_ours(dropin->text)) ||
	       gb_fail(false,
		       "%s is not as greenboost wrote it, and is left alone; move your own lines to "
		       "systemctl edit ollama, or delete the file",
		       GB_ROOTED(GB_DROPIN));
}

/*
 * Whether it may be gone tomorrow. uvx and pipx delete their environments as they see fit, and an
 * unpacked tarball is named after its version, so an upgrade lands somewhere else.
 */
static bool is_short_lived(const char *shim)
{
	struct gb_path directory = gb_under("", shim);

	*strrchr(directory.text, '/') = '\0';
	return strstr(shim, "/greenboost-" GB_VERSION) ||
	       !access(gb_under(directory.text, "/__main__.py").text, F_OK);
}

/*
 * Whether any service can read it where it is, and only root can change it. A unit's ProtectHome
 * and PrivateTmp hide some directories whatever their modes.
 */
static bool can_stay(const char *shim)
{
	static const char *const hidden[] = { "/home/", "/root/", "/run/", "/tmp/", "/var/tmp/" };
	size_t top = starts_with(shim, gb_root()) ? strlen(gb_root()) : 0;
	struct gb_path path = gb_under("", shim);
	struct stat root, file;

	for (size_t i = 0; i < ARRAY_SIZE(hidden); i++)
		if (starts_with(shim + top, hidden[i]))
			return false;
	if (shim[strspn(shim, PLAIN)] || stat(GB_ROOTED("/"), &root))
		return false;
	for (; path.text[top]; *strrchr(path.text, '/') = '\0')
		if (stat(path.text, &file) || file.st_uid != root.st_uid ||
		    (file.st_mode & (S_IWGRP | S_IWOTH)) ||
		    !(file.st_mode & (S_ISDIR(file.st_mode) ? S_IXOTH : S_IROTH)))
			return false;
	return true;
}

/* The unit's own libraries stay, and come first as under run. Another copy of the shim goes. */
static void put_others(FILE *text, const char *preload)
{
	for (size_t length; *(preload += strspn(preload, " :")); preload += length) {
		size_t name = strlen(GB_SHIM);

		length = strcspn(preload, " :");
		if (length >= name && starts_with(preload + length - name, GB_SHIM))
			continue;
		for (const char *c = preload; c < preload + length; c++)
			fprintf(text, "%s%c", *c == '%' ? "%" : strchr("\"\\", *c) ? "\\" : "", *c);
		fputc(':', text);
	}
}

bool gb_dropin_compose(struct gb_dropin *dropin, const char *shim, const char *preload,
		       unsigned int context)
{
	FILE *text = fmemopen(dropin->text, sizeof(dropin->text), "w");

	if (!text)
		return cannot("compose", GB_ROOTED(GB_DROPIN));
	dropin->copied = is_short_lived(shim) || !can_stay(shim);
	dropin->library = dropin->copied ? gb_under(gb_root(), COPY) : gb_under("", shim);
	fprintf(text, HEAD ADVICE "%s" SECTION PRELOAD,
		access(GB_ROOTED(GB_DROPIN_DIR), F_OK) ? MADE_DIR : "");
	put_others(text, preload ? preload : "");
	fprintf(text, "%s\"\n", dropin->library.text);
	if (context)
		fprintf(text, CONTEXT "%u\"\n", context);
	return (!fclose(text) && strlen(dropin->text) + 1 < sizeof(dropin->text)) ||
	       gb_fail(false, "the service's LD_PRELOAD is too long");
}

static bool copy_into(int fd, const char *source)
{
	int from = open(source, O_RDONLY | O_CLOEXEC);
	ssize_t sent = -1;

	if (from < 0)
		return false;
	while ((sent = sendfile(fd, from, NULL, GiB)) > 0)
		;
	close(from);
	return !sent;
}

/* Of @text, or else of the file @source. By renaming, so that nothing ever reads half of it. */
static bool make_file(const char *dir, const char *path, const char *text, const char *source)
{
	struct gb_path fresh = gb_under(path, ".XXXXXX");
	mode_t mask = umask(022);
	bool done = !mkdir(dir, 0755) || errno == EEXIST;
	int fd;

	umask(mask);
	if (!done)
		return cannot("make", dir);
	fd = mkostemp(fresh.text, O_CLOEXEC);
	if (fd < 0)
		return cannot("write", path);
	done = text ? dprintf(fd, "%s", text) == (int)strlen(text) : copy_into(fd, source);
	done = (done && !fchmod(fd, 0644) && !fsync(fd) && !rename(fresh.text, path)) ||
	       cannot("write", path);
	close(fd);
	if (!done)
		unlink(fresh.text);
	return done;
}

bool gb_dropin_write(const struct gb_dropin *dropin, const char *shim)
{
	return (!dropin->copied || make_file(GB_ROOTED(COPY_DIR), GB_ROOTED(COPY), NULL, shim)) &&
	       make_file(GB_ROOTED(GB_DROPIN_DIR), GB_ROOTED(GB_DROPIN), dropin->text, NULL);
}

static bool remove_file(const char *path)
{
	return !unlink(path) || errno == ENOENT || errno == ENOTDIR || cannot("remove", path);
}

/* A directory stays if someone has put another file into it. */
bool gb_dropin_withdraw(const struct gb_dropin *dropin)
{
	if (!remove_file(GB_ROOTED(GB_DROPIN)))
		return false;
	if (strstr(dropin->text, MADE_DIR))
		rmdir(GB_ROOTED(GB_DROPIN_DIR));
	return true;
}

bool gb_dropin_remove(const struct gb_dropin *dropin)
{
	if (!gb_dropin_withdraw(dropin))
		return false;
	if (!strstr(dropin->text, COPY))
		return true;
	if (!remove_file(GB_ROOTED(COPY)))
		return false;
	rmdir(GB_ROOTED(COPY_DIR));
	return true;
}
