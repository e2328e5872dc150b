/*
 * The calls that start another program, which must not inherit the shim's oom_score_adj, and which
 * may lose the shim itself. The C library's forms do not call each other by their exported names,
 * so each has a hook. They may run after vfork or in a signal handler, and so allocate nothing and
 * take no lock.
 */
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/loader.h"
#include "host/handover.h"
#include "host/oom.h"

#define SHELL "/bin/sh"

#define SPAWN_PARAMS                                                               \
	(pid_t * pid, const char *path, const posix_spawn_file_actions_t *actions, \
	 const posix_spawnattr_t *attr, char *const argv[], char *const envp[])

/*
 * X(result, name, what it returns if libc lacks it, the program's path, whether that is looked for
 * in PATH, its environment, parameters, arguments)
 */
/* clang-format off */
#define STARTERS(X) \
	X(int, execve, -1, path, false, envp, \
	  (const char *path, char *const argv[], char *const envp[]), (path, argv, envp)) \
	X(int, execvpe, -1, path, true, envp, \
	  (const char *path, char *const argv[], char *const envp[]), (path, argv, envp)) \
	X(int, execv, -1, path, false, environ, (const char *path, char *const argv[]), (path, argv)) \
	X(int, execvp, -1, path, true, environ, (const char *path, char *const argv[]), (path, argv)) \
	X(int, fexecve, -1, NULL, false, envp, (int fd, char *const argv[], char *const envp[]), \
	  (fd, argv, envp)) \
	X(int, execveat, -1, NULL, false, envp, \
	  (int dir, const char *path, char *const argv[], char *const envp[], int flags), \
	  (dir, path, argv, envp, flags)) \
	X(int, posix_spawn, ENOSYS, path, false, envp, SPAWN_PARAMS, \
	  (pid, path, actions, attr, argv, envp)) \
	X(int, posix_spawnp, ENOSYS, path, true, envp, SPAWN_PARAMS, \
	  (pid, path, actions, attr, argv, envp)) \
	X(int, system, -1, SHELL, false, environ, (const char *command), (command)) \
	X(FILE *, popen, NULL, SHELL, false, environ, (const char *command, const char *mode), \
	  (command, mode))
/* clang-format on */

#define POINTER(type, name, ...) static void *_Atomic real_##name;
#define FIND(type, name, ...) real_##name = gb_lookup_hidden(#name);

STARTERS(POINTER)

/* Now, because the loader cannot be asked in a forked child of a program with threads. */
__attribute__((constructor)) static void find_starters(void)
{
	STARTERS(FIND)
}

/* A copy, made before the program can change its environment. NULL unless run has started it. */
static char *shim_path;

__attribute__((constructor)) static void remember_shim(void)
{
	const char *path = secure_getenv(GB_PRELOADED);

	if (path)
		shim_path = strdup(path);
}

/* Returns what to give to finish(). */
static bool prepare(struct gb_handover next)
{
	/* Another library's constructor may have come first. */
	if (!real_execve)
		find_starters();
	if (shim_path)
		gb_handover_check(shim_path, next);
	return gb_oom_lower();
}

static void finish(bool lowered)
{
	int saved_errno = errno;

	if (lowered)
		gb_oom_raise_again();
	errno = saved_errno;
}

#define HOOK(type, name, failure, program, searched, envp, params, args)                 \
	GB_EXPORT type name params                                                       \
	{                                                                                \
		bool lowered = prepare((struct gb_handover){ program, searched, envp }); \
		typeof(&(name)) real = real_##name;                                      \
		type result = failure;                                                   \
                                                                                         \
		if (real)                                                                \
			result = real args;                                              \
		else                                                                     \
			errno = ENOSYS;                                                  \
		finish(lowered);                                                         \
		return result;                                                           \
	}

STARTERS(HOOK)

/* Volatile, because libc declares that @first is not NULL, and yet accepts an empty list. */
static size_t count_arguments(const char *volatile first, va_list rest)
{
	size_t count = 0;
	va_list copy;

	va_copy(copy, rest);
	for (const char *word = first; word; word = va_arg(copy, const char *))
		count++;
	va_end(copy);
	return count;
}

/* Gathers a list of arguments for @start. The environment follows the list if it @has_envp. */
static int start_listed(typeof(&execve) start, const char *path, const char *first, va_list rest,
			bool has_envp)
{
	size_t count = count_arguments(first, rest);
	char *argv[count + 1];

	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(rest, char *);
	return start(path, argv, has_envp ? va_arg(rest, char *const *) : environ);
}

#define LISTED_HOOK(name, start, has_envp)                                 \
	GB_EXPORT int name(const char *path, const char *first, ...)       \
	{                                                                  \
		va_list rest;                                              \
		int result;                                                \
                                                                           \
		va_start(rest, first);                                     \
		result = start_listed(start, path, first, rest, has_envp); \
		va_end(rest);                                              \
		return result;                                             \
	}

LISTED_HOOK(execl, execve, false)
LISTED_HOOK(execle, execve, true)
LISTED_HOOK(execlp, execvpe, false)
