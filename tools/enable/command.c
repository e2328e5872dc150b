/* greenboost enable and disable: the shim in ollama's service, through a drop-in. */
#include <errno.h>
#include <pwd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../cards.h"
#include "../commands.h"
#include "../flags.h"
#include "../preload.h"
#include "../system.h"
#include "base/config.h"
#include "dropin.h"
#include "engines/ollama.h"

static int help(bool enabling)
{
	if (enabling)
		puts("usage: greenboost enable [--dry-run] ollama\n\n"
		     "Makes ollama's systemd service use GreenBoost. It prints a drop-in, writes it,\n"
		     "restarts the service if that is running, and checks the result. If the check\n"
		     "fails, the drop-in is removed. It needs root. Options for the service go into\n" GB_SYSTEM_CONFIG
		     ".\n\n"
		     "  --dry-run   Only print the drop-in.");
	else
		puts("usage: greenboost disable ollama\n\n"
		     "Removes all that greenboost enable made, and restarts the service if that is\n"
		     "running. It needs root.");
	return gb_finish_output();
}

/* @dry_run is NULL for disable. */
static int take_arguments(int argc, char **argv, bool *dry_run)
{
	bool named = false;

	for (int at = 1; at < argc; at++) {
		if (gb_is_help(argv[at]))
			return help(dry_run);
		if (dry_run && !strcmp(argv[at], "--dry-run"))
			*dry_run = true;
		else if (argv[at][0] == '-')
			return gb_unknown("option", argv[at],
					  GB_WORDS("--help", dry_run ? "--dry-run" : NULL),
					  argv[0]);
		else if (!strcmp(argv[at], "ollama") || !strcmp(argv[at], GB_UNIT))
			named = true;
		else
			return gb_unknown("service", argv[at], GB_WORDS("ollama"), argv[0]);
	}
	return named ? GB_CONTINUE :
		       gb_fail(EXIT_USAGE, "name the service: greenboost %s ollama", argv[0]);
}

/* A closed pipe must not end the command half way. */
static bool may_change(const char *verb)
{
	char self[PATH_MAX];

	signal(SIGPIPE, SIG_IGN);
	if (!access(GB_ROOTED(GB_UNIT_DIR), W_OK))
		return true;
	/* The whole path is given, because sudo's PATH has neither pipx's directory nor uvx. */
	if (errno == EACCES && realpath("/proc/self/exe", self))
		return gb_fail(false, "cannot write in %s: use sudo '%s' %s ollama",
			       GB_ROOTED(GB_UNIT_DIR), self, verb);
	return gb_fail(false, "cannot write in %s: %s", GB_ROOTED(GB_UNIT_DIR), strerror(errno));
}

static bool find_service(struct gb_service *service)
{
	return (gb_service_ask(service) && service->exists) ||
	       gb_fail(false, "systemd has no usable " GB_UNIT
			      " here; without one, use greenboost run -- ollama serve");
}

static bool affects_context(const char *entry)
{
	return starts_with(entry, "GREENBOOST_") || starts_with(entry, "OLLAMA_") ||
	       starts_with(entry, "CUDA_VISIBLE_DEVICES=") ||
	       starts_with(entry, "CUDA_DEVICE_ORDER=") || starts_with(entry, "HOME=") ||
	       starts_with(entry, "XDG_CONFIG_HOME=");
}

/* Takes on the service's variables in place of the caller's. @service must outlive them. */
static void impersonate(struct gb_service *service)
{
	const struct passwd *user = service->user[0] ? getpwnam(service->user) : NULL;
	char **kept = environ;

	for (char **entry = environ; *entry; entry++)
		if (!affects_context(*entry))
			*kept++ = *entry;
	*kept = NULL;
	if (user)
		setenv("HOME", user->pw_dir, 1);
	for (char *entry = service->environment; *entry; entry += strlen(entry) + 1)
		if (affects_context(entry))
			putenv(entry);
}

static bool announce(const struct gb_dropin *dropin, const char *shim)
{
	printf("%s:\n\n%s\n", GB_ROOTED(GB_DROPIN), dropin->text);
	if (dropin->copied)
		printf("The service gets a copy of %s, because that file may be removed, be "
		       "hidden from the service, or be changed by others than root.\nRun this again after an upgrade.\n",
		       shim);
	return gb_finish_output() == EXIT_SUCCESS;
}

static bool prepare(struct gb_service *service, struct gb_dropin *dropin, const char *shim)
{
	char *const argv[] = { "ollama", "serve", NULL };
	size_t totals[GB_MAX_DEVICES];
	char error[GB_ERROR_MAX];
	struct gb_options opts;

	impersonate(service);
	if (!gb_config_load_for(argv, &opts, GB_ROOTED(GB_SYSTEM_CONFIG), error))
		return gb_fail(false, "%s", error);
	/* The driver would make its cache there as root, and the service could never write it. */
	unsetenv("HOME");
	setenv("CUDA_CACHE_DISABLE", "1", 1);
	if (!gb_card_sizes(totals))
		return gb_fail(false, "there is no NVIDIA GPU for ollama; see greenboost doctor");
	if (opts.enable == GB_ENABLE_OFF)
		gb_fail(0,
			"the service's options say enable = off, so the library will do nothing");
	return gb_dropin_compose(dropin, shim, gb_service_variable(service, "LD_PRELOAD"),
				 gb_card_context(argv, &opts)) &&
	       announce(dropin, shim);
}

/* Drop-ins apply in the order of their names, so override.conf beats this one. */
static bool is_in_force(const struct gb_dropin *dropin)
{
	struct gb_service service;
	const char *preload;

	if (!gb_service_reload() || !gb_service_ask(&service))
		return false;
	preload = gb_service_variable(&service, "LD_PRELOAD");
	return (preload && strstr(preload, dropin->library.text)) ||
	       gb_fail(false,
		       "another drop-in overrides LD_PRELOAD; systemctl cat ollama shows "
		       "which. Move that line to one whose name sorts before greenboost.conf");
}

static bool restart(void)
{
	puts("Restarting " GB_UNIT ".");
	fflush(stdout);
	return gb_service_restart();
}

static int apply(const struct gb_dropin *dropin, const char *shim, bool running)
{
	bool written = gb_dropin_write(dropin, shim) && is_in_force(dropin);
	unsigned long pid = 0;

	if (written && !running) {
		puts("ollama is not running, so only its settings were checked. It will use "
		     "GreenBoost when it starts.");
		return gb_finish_output();
	}
	if (written && restart())
		pid = gb_service_await(dropin->library.text);
	if (pid) {
		printf("ollama (pid %lu) has loaded GreenBoost. greenboost status shows its models.\n",
		       pid);
		return gb_finish_output();
	}
	if (gb_dropin_remove(dropin) && gb_service_reload() && (!written || restart()))
		gb_fail(0, "the drop-in has been removed again");
	return EXIT_FAILURE;
}

/* The old drop-in hides what the unit sets itself. If no new one can be made, it comes back. */
static bool prepare_again(struct gb_service *service, struct gb_dropin *dropin, const char *shim)
{
	struct gb_dropin old = *dropin;

	if (!gb_dropin_withdraw(&old))
		return false;
	if (gb_service_reload() && find_service(service) && prepare(service, dropin, shim))
		return gb_dropin_remove(&old);
	if (gb_dropin_write(&old, NULL))
		gb_service_reload();
	return false;
}

int gb_enable(int argc, char **argv)
{
	static struct gb_service service;
	struct gb_dropin dropin;
	char shim[PATH_MAX];
	bool dry_run = false;
	int status = take_arguments(argc, argv, &dry_run);

	if (status != GB_CONTINUE)
		return status;
	if (!gb_find_library(GB_SHIM, "", shim) || !find_service(&service) ||
	    !gb_dropin_read(&dropin) || (!dry_run && !may_change(argv[0])))
		return EXIT_FAILURE;
	if (dropin.text[0] && dry_run) {
		puts("It is enabled already.");
		return announce(&dropin, shim) ? EXIT_SUCCESS : EXIT_FAILURE;
	}
	if (dropin.text[0] ? !prepare_again(&service, &dropin, shim) :
			     !prepare(&service, &dropin, shim))
		return EXIT_FAILURE;
	return dry_run ? EXIT_SUCCESS : apply(&dropin, shim, service.running);
}

/* The files go even if ollama has been uninstalled. */
int gb_disable(int argc, char **argv)
{
	int status = take_arguments(argc, argv, NULL);
	struct gb_service service;
	struct gb_dropin dropin;

	if (status != GB_CONTINUE)
		return status;
	if (!gb_dropin_read(&dropin))
		return EXIT_FAILURE;
	if (!dropin.text[0]) {
		puts("GreenBoost is not enabled for ollama.");
		return gb_finish_output();
	}
	if (!may_change(argv[0]) || !gb_dropin_remove(&dropin))
		return EXIT_FAILURE;
	printf("Removed %s.\n", GB_ROOTED(GB_DROPIN));
	if (!gb_service_reload() || !gb_service_ask(&service) ||
	    (service.exists && service.running && (!restart() || !gb_service_await(NULL))))
		return EXIT_FAILURE;
	return gb_finish_output();
}
