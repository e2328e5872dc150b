#undef GB_CHECK_LOCKS
#define GB_CHECK_LOCKS 1

#include "base/lock.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "unit/unit.h"

static struct gb_lock first = GB_LOCK_INIT(GB_RANK_CORE), second = GB_LOCK_INIT(GB_RANK_LEAF),
		      another_second = GB_LOCK_INIT(GB_RANK_LEAF);

/* Takes the locks, which end with NULL, and then asserts that it holds the rank of @first. */
static bool aborts(struct gb_lock *const *locks)
{
	pid_t child = fork();
	int status;

	if (!child) {
		prctl(PR_SET_DUMPABLE, 0);
		close(STDERR_FILENO);
		for (; *locks; locks++)
			gb_lock(*locks);
		gb_assert_held(GB_RANK_CORE);
		_exit(0);
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

#define LOCKS(...) ((struct gb_lock *const[]){ __VA_ARGS__, NULL })

UNIT_CASE(only_the_right_order_passes)
{
	assert_false(aborts(LOCKS(&first, &second)));
	assert_true(aborts(LOCKS(&second, &first)));
	assert_true(aborts(LOCKS(&first, &second, &another_second)));
}

UNIT_CASE(a_lock_that_is_missing_is_noticed)
{
	gb_lock(&first);
	gb_unlock(&first);
	assert_true(aborts(LOCKS(&second)));
}

static const struct CMUnitTest cases[] = {
	cmocka_unit_test(only_the_right_order_passes),
	cmocka_unit_test(a_lock_that_is_missing_is_noticed),
};

UNIT_MAIN(cases)
