#include "host/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/random.h"
#include "unit/files.h"

#define PATH "ledger"
#define HOLDERS 20

/* A process that has set its figure to @first and then to @bytes. */
static pid_t holder(size_t first, size_t bytes)
{
	int ready[2];
	pid_t pid;
	char byte;

	assert_int_equal(pipe(ready), 0);
	pid = fork();
	if (!pid) {
		alarm(60);
		if (!gb_ledger_set(PATH, first) && !gb_ledger_set(PATH, bytes) &&
		    write(ready[1], "", 1) == 1)
			pause();
		_exit(1);
	}
	close(ready[1]);
	assert_int_equal(read(ready[0], &byte, 1), 1);
	close(ready[0]);
	return pid;
}

/* In a child, which then leaves no trace in this process's ledger. */
static size_t others_in_mib(void)
{
	pid_t pid = fork();
	int status;

	if (!pid)
		_exit((int)min_size(gb_ledger_others(PATH) / MiB, 255));
	assert_int_equal(waitpid(pid, &status, 0), pid);
	return (size_t)WEXITSTATUS(status);
}

static void stop(pid_t pid)
{
	assert_true(!kill(pid, SIGKILL) && waitpid(pid, NULL, 0) == pid);
}

UNIT_CASE(asking_makes_no_file)
{
	assert_int_equal(gb_ledger_others("unmade"), 0);
	assert_int_equal(gb_ledger_set("unmade", 0), 0);
	assert_int_equal(access("unmade", F_OK), -1);
}

UNIT_CASE(the_sum_follows_processes_as_they_come_and_go)
{
	size_t figures[HOLDERS], sum = 0;
	pid_t pids[HOLDERS];
	uint64_t random = 1;
	struct stat file;

	umask(0);
	for (size_t i = 0; i < HOLDERS; i++) {
		figures[i] = random_below(&random, 12);
		pids[i] = holder((1 + random_below(&random, 100)) * GiB, figures[i] * MiB);
		assert_int_equal(others_in_mib(), sum += figures[i]);
	}
	for (size_t i = 0; i < HOLDERS; i++) {
		stop(pids[i * 7 % HOLDERS]);
		assert_int_equal(others_in_mib(), sum -= figures[i * 7 % HOLDERS]);
	}
	assert_true(!stat(PATH, &file) && (file.st_mode & 0777) == 0400 && !file.st_size);
}

UNIT_CASE(a_figure_outlasts_a_closed_fd_and_a_removed_file)
{
	int fd = open("/dev/null", O_RDONLY);

	close(fd);
	assert_int_equal(gb_ledger_set(PATH, 5 * MiB), 0);
	assert_int_equal(gb_ledger_others(PATH), 0);
	assert_int_equal(others_in_mib(), 5);

	/* The program closes the ledger's fd, and gets that number for a file of its own. */
	assert_int_equal(close(fd), 0);
	assert_int_equal(open("/dev/null", O_RDONLY), fd);
	gb_ledger_others(PATH);
	assert_int_equal(others_in_mib(), 5);
	assert_int_equal(close(fd), 0);

	assert_int_equal(unlink(PATH), 0);
	gb_ledger_others(PATH);
	assert_int_equal(others_in_mib(), 5);
	assert_int_equal(gb_ledger_set(PATH, 0), 0);
	assert_int_equal(others_in_mib(), 0);
}

UNIT_CASE(what_is_not_a_plain_file_is_refused)
{
	assert_true(!mkfifo("fifo", 0600) && !symlink("target", "link") && !mkdir("dir", 0700));
	assert_int_equal(gb_ledger_set("fifo", MiB), EINVAL);
	assert_int_equal(gb_ledger_set("link", 2 * MiB), EINVAL);
	assert_int_equal(gb_ledger_set("dir", 3 * MiB), EINVAL);
	assert_int_equal(gb_ledger_set("missing/ledger", 4 * MiB), ENOENT);
	assert_int_equal(access("target", F_OK), -1);

	write_text("data", "the program's own");
	write_text("empty", "");
	assert_int_equal(link("empty", "alias"), 0);
	assert_int_equal(gb_ledger_set("data", 5 * MiB), EINVAL);
	assert_int_equal(gb_ledger_set("alias", 6 * MiB), EINVAL);
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(asking_makes_no_file),
	cmocka_unit_test(the_sum_follows_processes_as_they_come_and_go),
	cmocka_unit_test(a_figure_outlasts_a_closed_fd_and_a_removed_file),
	cmocka_unit_test(what_is_not_a_plain_file_is_refused),
};

UNIT_MAIN(cases)
