/* Starts a shell in each way that the C library has. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scenarios/card.h"

#define SHELL "/bin/sh"

static bool way_is(const char *name)
{
	return !strcmp(case_arg(0), name);
}

/* Returns only if the way is none of these. */
static void become_shell(char *const argv[], char *const envp[])
{
	if (way_is("execve"))
		execve(SHELL, argv, envp);
	else if (way_is("execvpe"))
		execvpe("sh", argv, envp);
	else if (way_is("fexecve"))
		fexecve(open(SHELL, O_RDONLY), argv, envp);
	else if (way_is("execle"))
		execle(SHELL, argv[0], argv[1], argv[2], NULL, envp);
#if __GLIBC_PREREQ(2, 34)
	else if (way_is("execveat"))
		execveat(AT_FDCWD, SHELL, argv, envp, 0);
#else
	else if (way_is("execveat"))
		skip_case("this C library has no execveat");
#endif
	environ = (char **)envp;
	if (way_is("execv"))
		execv(SHELL, argv);
	else if (way_is("execvp"))
		execvp("sh", argv);
	else if (way_is("execl"))
		execl(SHELL, argv[0], argv[1], argv[2], NULL);
	else if (way_is("execlp"))
		execlp("sh", argv[0], argv[1], argv[2], NULL);
}

/* As Python's subprocess does it. */
static pid_t start_by_vfork(char *const argv[], char *const envp[])
{
	pid_t child = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */

	if (!child) {
		execve(SHELL, argv, envp);
		_exit(EXIT_FAILURE);
	}
	return child;
}

static void run_shell(char *script, char *const envp[])
{
	char *const argv[] = { "sh", "-c", script, NULL };
	int status = -1;
	pid_t child = 0;

	become_shell(argv, envp);
	if (way_is("system"))
		status = system(script); /* NOLINT(cert-env33-c) */
	else if (way_is("popen"))
		status = pclose(popen(script, "w")); /* NOLINT(cert-env33-c) */
	else if (way_is("posix_spawn"))
		CHECK(!posix_spawn(&child, SHELL, NULL, NULL, argv, envp));
	else if (way_is("posix_spawnp"))
		CHECK(!posix_spawnp(&child, "sh", NULL, NULL, argv, envp));
	else if (way_is("vfork"))
		child = start_by_vfork(argv, envp);
	CHECK(!child || waitpid(child, &status, 0) == child);
	CHECK_EQ(status, 0);
}

static void print_score(void)
{
	FILE *file = fopen("/proc/self/oom_score_adj", "re");
	char text[16];

	CHECK(file && fgets(text, sizeof(text), file) && !fclose(file));
	CHECK(fputs(text, stdout) >= 0 && !fflush(stdout));
}

/* Prints oom_score_adj: at first, after a spill and a failed exec, the shell's, and at the end. */
static void scores(void)
{
	print_score();
	gpu_open(0);
	gpu_alloc(BIG);
	CHECK(execl("/absent", "absent", NULL) && errno == ENOENT);
	print_score();
	run_shell("cat /proc/self/oom_score_adj", environ);
	print_score();
}

static void with_a_new_environment(void)
{
	run_shell("exit 0", (char *[]){ "LD_PRELOAD=", NULL });
}

static void with_the_same_environment(void)
{
	run_shell("exit 0", environ);
}

static const struct test_case cases[] = {
	CASE(scores),
	CASE(with_a_new_environment),
	CASE(with_the_same_environment),
};

TEST_MAIN(cases)
