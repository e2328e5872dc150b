#include "host/handover.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/log.h"

/* For a path on a stack that may be small. A program with a longer one is not examined. */
#define LONGEST_PATH 512

/* @prefix is a name and its equals sign. As in the loader, the last counts. */
static const char *value_in(char *const *envp, const char *prefix)
{
	const char *value = "";

	for (; envp && *envp; envp++)
		if (starts_with(*envp, prefix))
			value = *envp + strlen(prefix);
	return value;
}

/* Where its directory has a space, LD_PRELOAD has only the shim's name. */
static const char *lost_variable(const char *shim, char *const *envp)
{
	const char *name = basename(shim), *preload = value_in(envp, "LD_PRELOAD=");
	const char *entry = strstr(preload, name), *path = value_in(envp, "LD_LIBRARY_PATH=");

	if (!entry)
		return "LD_PRELOAD";
	if ((entry > preload && entry[-1] == '/') || name == shim ||
	    memmem(path, strlen(path), shim, (size_t)(name - 1 - shim)))
		return NULL;
	return "LD_LIBRARY_PATH";
}

/* The loader ignores LD_PRELOAD for a program that gains rights. */
static bool gains_rights(const char *path)
{
	struct stat file;

	if (stat(path, &file))
		return false;
	return (file.st_mode & S_ISUID && file.st_uid != getuid()) ||
	       (file.st_mode & S_ISGID && file.st_mode & S_IXGRP && file.st_gid != getgid()) ||
	       (getuid() && getxattr(path, "security.capability", NULL, 0) > 0);
}

bool gb_locate(struct gb_handover next, char *path, size_t room)
{
	const char *dir = getenv("PATH");

	if (!next.searched || strchr(next.path, '/')) {
		snprintf(path, room, "%s", next.path);
		return !access(next.path, X_OK);
	}
	for (dir = dir ? dir : "/bin:/usr/bin";; dir++) {
		int length = (int)strcspn(dir, ":");

		snprintf(path, room, "%.*s%s%s", length, dir, length ? "/" : "", next.path);
		if (!access(path, X_OK))
			return true;
		dir += length;
		if (!*dir)
			return false;
	}
}

void gb_handover_check(const char *shim, struct gb_handover next)
{
	const char *variable = lost_variable(shim, next.envp);
	char path[LONGEST_PATH] = "";

	/* A launcher that searches PATH itself tries one directory after another. */
	if (next.path && !gb_locate(next, path, sizeof(path)))
		return;
	if (variable)
		gb_log_ratelimited(
			GB_LOG_NOTICE,
			"%.200s starts without GreenBoost, because %s was changed; if it "
			"is to spill, put greenboost run directly before it",
			next.path ? next.path : "a program", variable);
	else if (gains_rights(path))
		gb_log_ratelimited(
			GB_LOG_NOTICE,
			"%.200s starts without GreenBoost, because it is set-user-ID, "
			"set-group-ID or has capabilities; neither it nor what it starts "
			"can spill",
			next.path);
}
