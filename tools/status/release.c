/*
 * greenboost release. The request goes into each process's record, so the kernel decides who may
 * ask: the process's own user, and root.
 */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../flags.h"
#include "../machine.h"
#include "base/options.h"
#include "base/size.h"
#include "scene.h"

#define USUAL_SECONDS 60
/* Long enough to move a large card's worth into the driver's RAM. */
#define ANSWER_SECONDS 60
#define POLLS_A_SECOND 20

#define AT(field) ((off_t)offsetof(struct gb_record, mailbox.field))

struct request {
	size_t size; /* GB_UNSET for all */
	size_t seconds;
};

static int help(void)
{
	puts("usage: greenboost release [--for SECONDS] [SIZE]\n\n"
	     "Has programs under GreenBoost move SIZE out of VRAM; by default all that can move.\n"
	     "Another user's programs, such as a service, need sudo.\n\n"
	     "  --for SECONDS   How long they wait before they may take it back. Default: 60.");
	return gb_finish_output();
}

static bool put(int fd, off_t at, uint64_t value)
{
	return pwrite(fd, &value, sizeof(value), at) == sizeof(value);
}

/* NULL, or why there is no answer. */
static const char *await_answer(int fd, uint64_t number, size_t *given)
{
	uint64_t answered, bytes;

	for (int polls = 0; polls < ANSWER_SECONDS * POLLS_A_SECOND; polls++) {
		if (!gb_record_is_live(fd) ||
		    pread(fd, &answered, sizeof(answered), AT(answered)) != sizeof(answered))
			return "has ended";
		if (answered == number &&
		    pread(fd, &bytes, sizeof(bytes), AT(given)) == sizeof(bytes)) {
			*given = bytes;
			return NULL;
		}
		gb_sleep_ms(1000 / POLLS_A_SECOND);
	}
	return "has not answered in a minute; it may be stopped, or capturing a graph";
}

/* NULL, or what went wrong. */
static const char *ask(const struct gb_process *process, const char *ledger, struct request request,
		       size_t *given)
{
	struct gb_sighting now;
	int fd = gb_record_open(ledger, process->record.id, O_RDWR, &now);
	const char *problem = "cannot be written to";
	uint64_t number;

	if (fd < 0)
		return errno == EACCES ? "is another user's: use sudo" : "cannot be reached";
	number = now.record.mailbox.asked + 1;
	if (put(fd, AT(bytes), request.size) && put(fd, AT(seconds), request.seconds) &&
	    put(fd, AT(asked), number))
		problem = await_answer(fd, number, given);
	close(fd);
	*given = min_size(*given, process->record.figures.bytes[GB_IN_VRAM]);
	return problem;
}

/* The largest first, and the next only for what is still missing. */
static int release(const struct gb_scene *scene, const char *ledger, struct request request)
{
	size_t wanted = request.size, total = 0, asked = 0;
	bool trouble = false;

	for (size_t i = 0; i < scene->count && total < wanted; i++) {
		const struct gb_process *process = &scene->processes[i];
		const struct gb_record *record = &process->record;
		const char *problem;
		size_t given = 0;

		if (!record->figures.movable)
			continue;
		asked++;
		request.size = wanted - total;
		problem = ask(process, ledger, request, &given);
		trouble = trouble || problem;
		total += given;
		if (problem)
			gb_fail(0, "%s (pid %" PRIu64 ") %s", record->program, record->pid,
				problem);
		else
			printf("%s (pid %" PRIu64 ") gave back %s, and holds %s of VRAM\n",
			       record->program, record->pid, GB_SIZE(given),
			       GB_SIZE(record->figures.bytes[GB_IN_VRAM] - given));
		fflush(stdout);
	}
	if (!asked)
		puts("No program under GreenBoost holds VRAM that can move.");
	if (wanted == GB_UNSET)
		return trouble ? EXIT_FAILURE : gb_finish_output();
	if (total < wanted)
		return gb_fail(EXIT_FAILURE, "only %s of %s was given back%s", GB_SIZE(total),
			       GB_SIZE(wanted),
			       trouble ? "" : ": the rest cannot move, or RAM has no room for it");
	return gb_finish_output();
}

static bool take_seconds(const char *text, size_t *seconds)
{
	char *end;

	*seconds = strtoul(text, &end, 10);
	return (*text >= '0' && *text <= '9' && !*end && *seconds <= GB_LONGEST_RELEASE) ||
	       gb_fail(false, "--for: bad value \"%s\": expected seconds, from 0 to %d", text,
		       GB_LONGEST_RELEASE);
}

/* Takes the word at argv[*at], and leaves @at on the last that it used. */
static bool take_word(char **argv, int *at, struct request *request)
{
	const char *word = argv[*at];

	if (starts_with(word, "--")) {
		struct gb_flag flag = gb_flag_take(argv, at);

		if (strcmp(flag.name, "--for") != 0)
			return !gb_unknown("option", word, GB_WORDS("--for", "--help"), "release");
		return take_seconds(flag.value ? flag.value : "", &request->seconds);
	}
	if (word[0] == '-' || request->size != GB_UNSET)
		return gb_fail(false, "unexpected \"%s\"; release takes --for SECONDS and one SIZE",
			       word);
	return (gb_parse_size(word, &request->size) && request->size) ||
	       gb_fail(false, "bad size \"%s\": expected one with a unit, such as 2G", word);
}

int gb_release(int argc, char **argv)
{
	struct request request = { GB_UNSET, USUAL_SECONDS };
	struct gb_scene scene = { 0 };
	char ledger[PATH_MAX];
	int status;

	for (int at = 1; at < argc; at++) {
		if (gb_is_help(argv[at]))
			return help();
		if (!take_word(argv, &at, &request))
			return EXIT_USAGE;
	}
	if (!gb_find_ledger(ledger))
		return EXIT_USAGE;
	if (!gb_find_records(&scene, ledger))
		return EXIT_FAILURE;
	status = release(&scene, ledger, request);
	free(scene.processes);
	return status;
}
