#include "service.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../commands.h"
#include "../machine.h"
#include "../system.h"
#include "base/file.h"

#define POLL_MS 250
/* A server that dies at its start does so within this many polls. */
#define STEADY_POLLS 4
/* A unit may start ollama through a script, but hardly through more than this. */
#define MAX_DEPTH 4

static char output[16 * KiB];

static bool systemctl(const char *const argv[])
{
	if (!gb_run_tool(argv, output, sizeof(output)))
		return gb_fail(false, "systemctl %s failed: %s", argv[1], output);
	return strlen(output) + 2 < sizeof(output) ||
	       gb_fail(false, "systemctl %s printed more than can be read", argv[1]);
}

/* Words as systemctl quotes them for a shell. @to has room for @from, and two bytes more. */
static void split_words(char *to, const char *from)
{
	char quote = 0;

	for (from += strspn(from, " "); *from; from++) {
		if (*from == '\\' && from[1] && quote != '\'')
			*to++ = *++from;
		else if (quote ? *from == quote : *from == '"' || *from == '\'')
			quote = (char)(quote ? 0 : *from);
		else
			*to++ = (char)(*from == ' ' && !quote ? 0 : *from);
	}
	to[0] = to[1] = '\0';
}

static const char *after(const char *line, const char *key)
{
	return starts_with(line, key) ? line + strlen(key) : NULL;
}

bool gb_service_ask(struct gb_service *service)
{
	char *rest = output;
	const char *value;

	*service = (struct gb_service){ 0 };
	if (!systemctl((const char *[]){
		    "systemctl", "show",
		    "--property=LoadState,ActiveState,MainPID,User,Environment", GB_UNIT, NULL }))
		return false;
	for (const char *line; (line = strsep(&rest, "\n"));) {
		service->exists |= !strcmp(line, "LoadState=loaded");
		service->running |= !strcmp(line, "ActiveState=active") ||
				    !strcmp(line, "ActiveState=activating");
		if ((value = after(line, "MainPID=")))
			service->pid = strtoul(value, NULL, 10);
		if ((value = after(line, "User=")))
			snprintf(service->user, sizeof(service->user), "%s", value);
		if ((value = after(line, "Environment=")))
			split_words(service->environment, value);
	}
	return true;
}

const char *gb_service_variable(const struct gb_service *service, const char *name)
{
	const char *found = NULL, *rest;

	for (const char *entry = service->environment; *entry; entry += strlen(entry) + 1)
		if ((rest = after(entry, name)) && *rest == '=')
			found = rest + 1;
	return found;
}

bool gb_service_reload(void)
{
	return systemctl((const char *[]){ "systemctl", "daemon-reload", NULL });
}

bool gb_service_restart(void)
{
	return systemctl((const char *[]){ "systemctl", "restart", GB_UNIT, NULL });
}

/* @pid or a descendant, or 0. In a unit that runs a container, the server is neither. */
static unsigned long find_server(unsigned long pid, int depth)
{
	char path[64], line[256], *at = line;
	unsigned long found = 0;

	snprintf(path, sizeof(path), "/proc/%lu/cmdline", pid);
	if (gb_read_line(path, 0, line, sizeof(line)) && !strcmp(basename(line), "ollama"))
		return pid;
	snprintf(path, sizeof(path), "/proc/%lu/task/%lu/children", pid, pid);
	if (depth < MAX_DEPTH && gb_read_line(path, 0, line, sizeof(line)))
		while (!found && (pid = strtoul(at, &at, 10)))
			found = find_server(pid, depth + 1);
	return found;
}

/* By the file's name, because a link on the way to it changes the rest. */
static bool has_loaded(unsigned long pid, const char *library)
{
	char path[64], line[PATH_MAX + 128];
	bool found = false;
	FILE *maps;

	snprintf(path, sizeof(path), "/proc/%lu/maps", pid);
	maps = fopen(path, "re");
	while (maps && !found && fgets(line, sizeof(line), maps))
		found = strstr(line, strrchr(library, '/'));
	if (maps)
		fclose(maps);
	return found;
}

unsigned long gb_service_await(const char *library)
{
	unsigned long server = 0, last;
	struct gb_service service;
	unsigned int steady = 0;

	for (unsigned int waited = 0; steady < STEADY_POLLS; waited += POLL_MS) {
		if (waited > gb_patience_ms())
			return gb_fail(0, "ollama does not stay running in " GB_UNIT
					  "; journalctl -u ollama says why");
		gb_sleep_ms(POLL_MS);
		if (!gb_service_ask(&service))
			return 0;
		last = server;
		server = service.running && service.pid ? find_server(service.pid, 0) : 0;
		steady = server && server == last ? steady + 1 : 0;
	}
	if (library && !has_loaded(server, library))
		return gb_fail(0,
			       "ollama has started without the library. An EnvironmentFile may set "
			       "LD_PRELOAD, or ollama may have capabilities or be confined; see "
			       "journalctl -u ollama");
	return server;
}
