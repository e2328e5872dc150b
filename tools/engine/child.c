#include "child.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../commands.h"
#include "../machine.h"
#include "../preload.h"
#include "base/clock.h"
#include "engines/llama_server.h"
#include "http.h"

/* A socket's path has at most 107 bytes. */
#define PATH_SIZE 108
#define LONGEST_TMPDIR 64
#define MAX_OWN_WORDS 48
#define POLL_MS 20
/* Unpinning a large model takes a while. */
#define DYING_SECONDS 60
#define END_BYTES 2048
#define END_LINES 8
#define EXIT_CANNOT_RUN 127

static char directory[LONGEST_TMPDIR + 24], paths[GB_CHILD_FILES][PATH_SIZE];
/* It leads a process group, because it may be a script that starts the server and waits. */
static volatile pid_t child;

static void remove_files(void)
{
	for (int i = 0; i < GB_CHILD_FILES; i++)
		unlink(paths[i]);
}

static void clean_up(void)
{
	remove_files();
	rmdir(directory);
}

/* Whether all of the group have ended. Until they are reaped here, its number is not used again. */
static bool reap(int options)
{
	pid_t pid;

	do
		pid = waitpid(-child, NULL, options);
	while (pid > 0);
	if (pid)
		child = 0;
	return pid;
}

static void kill_group(void)
{
	kill(-child, SIGKILL);
	reap(0);
}

/* The handler has been reset, so the signal then ends this command. */
static void interrupted(int number)
{
	if (child > 0)
		kill_group();
	clean_up();
	raise(number);
}

static void catch_signals(void)
{
	static const int signals[] = { SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM };
	struct sigaction action = { .sa_handler = interrupted, .sa_flags = SA_RESETHAND }, before;

	for (size_t i = 0; i < ARRAY_SIZE(signals); i++)
		if (!sigaction(signals[i], NULL, &before) && before.sa_handler != SIG_IGN)
			sigaction(signals[i], &action, NULL);
	/* If that is ignored, no child can be waited for. */
	signal(SIGCHLD, SIG_DFL);
}

bool gb_child_prepare(void)
{
	static const char *const names[] = { "server.sock", "log", "answer", "stats.json" };
	const char *top = getenv("TMPDIR");
	char shim[PATH_MAX];

	/* llama-server splits its list of addresses at commas. */
	if (!top || *top != '/' || strlen(top) > LONGEST_TMPDIR || strpbrk(top, ",\""))
		top = "/tmp";
	snprintf(directory, sizeof(directory), "%s/greenboost-XXXXXX", top);
	if (!mkdtemp(directory))
		return gb_fail(false, "cannot make a directory in %s: %s", top, strerror(errno));
	for (int i = 0; i < GB_CHILD_FILES; i++)
		snprintf(paths[i], PATH_SIZE, "%s/%s", directory, names[i]);
	atexit(clean_up);
	catch_signals();
	/* A server whose script has ended then becomes this command's child. */
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	return gb_preload_shim(shim);
}

const char *gb_child_path(enum gb_child_file file)
{
	return paths[file];
}

/* Moves the server to the socket, and undoes the settings that would keep a plain client out. */
static const char **add_server_words(char *const *argv, const char **word)
{
	static const char *const undone[][2] = { { "LLAMA_ARG_API_PREFIX", "--api-prefix" },
						 { "LLAMA_ARG_SSL_KEY_FILE", "--ssl-key-file" },
						 { "LLAMA_ARG_SSL_CERT_FILE", "--ssl-cert-file" } };
	struct gb_settings settings = gb_settings_open(argv);

	*word++ = "--host";
	*word++ = paths[GB_CHILD_SOCKET];
	*word++ = "--api-key";
	*word++ = GB_CHILD_KEY;
	for (size_t i = 0; i < ARRAY_SIZE(undone); i++) {
		if (gb_flag_value(&settings, undone[i][0], GB_WORDS(undone[i][1]))) {
			*word++ = undone[i][1];
			*word++ = "";
		}
	}
	gb_settings_close(&settings);
	return word;
}

/* @flags is cut into its words. */
static const char **command_of(char *const *argv, char *flags)
{
	const char **words, **word;
	size_t count = 0;
	char *flag;

	while (argv[count])
		count++;
	words = calloc(count + MAX_OWN_WORDS + strlen(flags), sizeof(*words));
	if (!words || !count)
		_exit(EXIT_CANNOT_RUN);
	word = mempcpy(words, argv, count * sizeof(*words));
	if (gb_is_llama_server(argv))
		word = add_server_words(argv, word);
	while ((flag = strsep(&flags, " ")))
		if (*flag)
			*word++ = flag;
	return words;
}

/* It is offline, because a download would take an hour with nothing to see. */
static _Noreturn void become(char *const *argv, const char *flags, const char *const *variables,
			     int log)
{
	const char **words = command_of(argv, strdupa(flags));

	setpgid(0, 0);
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	dup2(log, STDOUT_FILENO);
	dup2(log, STDERR_FILENO);
	dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
	setenv("LLAMA_ARG_OFFLINE", "1", 1);
	setenv("LLAMA_OFFLINE", "1", 1);
	setenv("GREENBOOST_STATS", paths[GB_CHILD_STATS], 1);
	for (; *variables; variables += 2)
		setenv(variables[0], variables[1], 1);
	execvp(argv[0], (char *const *)words);
	dprintf(STDERR_FILENO, "cannot run %s: %s\n", argv[0], strerror(errno));
	_exit(EXIT_CANNOT_RUN);
}

bool gb_child_start(char *const *argv, const char *flags, const char *const *variables)
{
	int log, err;

	remove_files();
	log = open(paths[GB_CHILD_LOG], O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
	if (log < 0)
		return gb_fail(false, "cannot write %s: %s", paths[GB_CHILD_LOG], strerror(errno));
	child = fork();
	err = errno;
	if (!child)
		become(argv, flags, variables, log);
	/* Here too, as either process may run first. */
	if (child > 0)
		setpgid(child, child);
	close(log);
	return child > 0 || gb_fail(false, "cannot run %s: %s", argv[0], strerror(err));
}

static bool has_ended(void)
{
	siginfo_t info = { 0 };

	return child <= 0 || waitid(P_PID, (id_t)child, &info, WEXITED | WNOHANG | WNOWAIT) ||
	       info.si_pid;
}

enum gb_child_state gb_child_wait(unsigned int seconds)
{
	for (uint64_t limit = gb_now() + (uint64_t)seconds * GB_SECOND; gb_now() < limit;
	     gb_sleep_ms(POLL_MS)) {
		char *health;

		if (has_ended())
			return GB_CHILD_ENDED;
		health = gb_http_receive(
			gb_http_send(paths[GB_CHILD_SOCKET], GB_CHILD_KEY, "/health", NULL), 1);
		if (health) {
			free(health);
			return GB_CHILD_SERVES;
		}
	}
	return GB_CHILD_LATE;
}

void gb_child_stop(void)
{
	uint64_t limit = gb_now() + (uint64_t)DYING_SECONDS * GB_SECOND;

	if (child <= 0)
		return;
	kill(-child, SIGTERM);
	while (!reap(WNOHANG) && gb_now() < limit)
		gb_sleep_ms(POLL_MS);
	if (child > 0)
		kill_group();
}

void gb_child_show_end(void)
{
	FILE *log = fopen(paths[GB_CHILD_LOG], "re");
	char text[END_BYTES], *start;
	size_t length;

	if (!log)
		return;
	if (fseek(log, -(long)sizeof(text), SEEK_END))
		rewind(log);
	length = fread(text, 1, sizeof(text), log);
	fclose(log);
	start = text + length;
	for (int lines = 0; start > text && (start[-1] != '\n' || lines++ < END_LINES);)
		start--;
	fwrite(start, 1, (size_t)(text + length - start), stderr);
	if (length && text[length - 1] != '\n')
		fputc('\n', stderr);
}
