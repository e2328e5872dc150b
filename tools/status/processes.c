/* Finds the processes. Any user can make a record or a name, so nothing in one is believed. */
#include <dirent.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../commands.h"
#include "../preload.h"
#include "base/config.h"
#include "base/file.h"
#include "base/program.h"
#include "base/size.h"
#include "host/ledger.h"
#include "scene.h"

/* So that a thousand times it, as for a share of a bar, still fits. */
#define LARGEST GB_SIZE_LIMIT
/* What any reader of JSON can hold exactly. */
#define LARGEST_COUNT ((size_t)1 << 53)
/* Pids are reused while /proc is read, so a line of parents need not end. */
#define MOST_ANCESTORS 32

bool gb_find_ledger(char ledger[PATH_MAX])
{
	char error[GB_ERROR_MAX];
	struct gb_options opts;

	if (!gb_config_load(&opts, GB_SYSTEM_CONFIG, error))
		return gb_fail(false, "%s", error);
	snprintf(ledger, PATH_MAX, "%s", gb_ledger_path(&opts));
	return true;
}

size_t gb_process_bytes(const struct gb_process *process)
{
	size_t bytes = 0;

	for (int i = 0; i < GB_HOLDINGS; i++)
		bytes += process->record.figures.bytes[i];
	return bytes;
}

/* A control character could forge a line, or give the terminal orders. */
static void clean_text(char *text, size_t size)
{
	text[size - 1] = '\0';
	for (; *text; text++)
		if (*text < ' ' || *text > '~')
			*text = '?';
}

static void clean(struct gb_record *record)
{
	struct gb_figures *figures = &record->figures;

	clean_text(record->program, sizeof(record->program));
	clean_text(figures->backend, sizeof(figures->backend));
	clean_text(figures->why, sizeof(figures->why));
	record->pid = min_size(record->pid, INT_MAX);
	for (int i = 0; i < GB_HOLDINGS; i++)
		figures->bytes[i] = min_size(figures->bytes[i], LARGEST);
	figures->cache = min_size(figures->cache, figures->bytes[GB_IN_VRAM]);
	figures->movable = min_size(figures->movable, figures->bytes[GB_IN_VRAM]);
	figures->told = min_size(figures->told, LARGEST);
	figures->lookups = min_size(figures->lookups, LARGEST_COUNT);
	figures->misses = min_size(figures->misses, figures->lookups);
	figures->link_bytes = min_size(figures->link_bytes, LARGEST_COUNT);
	figures->link_rate = min_size(figures->link_rate, LARGEST);
	record->load.total = min_size(record->load.total, LARGEST);
	record->load.done = min_size(record->load.done, record->load.total);
}

static struct gb_process *add(struct gb_scene *scene, const struct gb_record *record, uid_t owner)
{
	const struct passwd *user = getpwuid(owner);
	struct gb_process *process;

	if (scene->count == scene->room) {
		scene->room = 2 * scene->room + 8;
		scene->processes = reallocarray(scene->processes, scene->room, sizeof(*process));
		if (!scene->processes)
			exit(gb_fail(EXIT_FAILURE, "out of memory"));
	}
	process = &scene->processes[scene->count++];
	*process = (struct gb_process){ .record = *record, .owner = owner };
	clean(&process->record);
	if (user)
		snprintf(process->user, sizeof(process->user), "%s", user->pw_name);
	else
		snprintf(process->user, sizeof(process->user), "%u", owner);
	clean_text(process->user, sizeof(process->user));
	return process;
}

static void add_sighting(const struct gb_sighting *sighting, void *scene)
{
	struct gb_process *process = add(scene, &sighting->record, sighting->owner);

	process->has_record = true;
	process->elsewhere = sighting->record.pid_space != gb_pid_space();
}

static int larger_first(const void *left, const void *right)
{
	const struct gb_process *a = left, *b = right;

	if (gb_process_bytes(a) != gb_process_bytes(b))
		return gb_process_bytes(a) > gb_process_bytes(b) ? -1 : 1;
	return (a->record.pid > b->record.pid) - (a->record.pid < b->record.pid);
}

bool gb_find_records(struct gb_scene *scene, const char *ledger)
{
	int err = gb_records_list(ledger, add_sighting, scene);

	if (err)
		return gb_fail(false, "cannot read the directory of %s: %s", ledger, strerror(err));
	if (scene->count)
		qsort(scene->processes, scene->count, sizeof(*scene->processes), larger_first);
	return true;
}

static struct gb_process *listed(const struct gb_scene *scene, size_t pid, uid_t owner)
{
	for (struct gb_process *p = scene->processes; p < scene->processes + scene->count; p++)
		if (p->record.pid == pid && p->owner == owner && !p->elsewhere)
			return p;
	return NULL;
}

/* Why it holds nothing, or NULL if it does not have the shim. */
static const char *account_of(size_t pid)
{
	bool shim = false, cuda = false;
	char line[PATH_MAX + 128];
	FILE *maps;

	snprintf(line, sizeof(line), "/proc/%zu/maps", pid);
	maps = fopen(line, "re");
	if (!maps)
		return NULL;
	while (fgets(line, sizeof(line), maps)) {
		shim = shim || strstr(line, "/" GB_SHIM);
		cuda = cuda || strstr(line, "/libcuda.so");
	}
	fclose(maps);
	if (!shim)
		return NULL;
	return cuda ? "it has allocated nothing through GreenBoost, or has another --ledger" :
		      "it is not using CUDA";
}

static void add_bystander(struct gb_scene *scene, size_t pid)
{
	struct gb_record record = { .pid = pid, .figures.backend = "none" };
	struct stat entry;
	const char *why;
	char path[64];

	snprintf(path, sizeof(path), "/proc/%zu/comm", pid);
	if (stat(path, &entry) || listed(scene, pid, entry.st_uid))
		return;
	why = account_of(pid);
	if (!why || !gb_read_line(path, 0, record.program, sizeof(record.program)))
		return;
	snprintf(record.figures.why, sizeof(record.figures.why), "%s", why);
	add(scene, &record, entry.st_uid);
}

void gb_find_bystanders(struct gb_scene *scene)
{
	DIR *proc = opendir("/proc");

	if (!proc)
		return;
	for (struct dirent *entry; (entry = readdir(proc));) {
		size_t pid = strtoul(entry->d_name, NULL, 10);

		if (pid && pid != (size_t)getpid())
			add_bystander(scene, pid);
	}
	closedir(proc);
}

/* A data loader's processes, or a compiler's, inherit the shim and never use it. */
static void find_employer(struct gb_scene *scene, struct gb_process *process)
{
	size_t pid = process->record.pid;

	for (int depth = 0; depth < MOST_ANCESTORS && (pid = gb_process_parent(pid)); depth++) {
		struct gb_process *ancestor = listed(scene, pid, process->owner);

		if (ancestor && ancestor->has_record) {
			process->worker_of = pid;
			ancestor->workers++;
			return;
		}
	}
}

void gb_find_relatives(struct gb_scene *scene)
{
	for (struct gb_process *p = scene->processes; p < scene->processes + scene->count; p++) {
		if (p->elsewhere)
			continue;
		gb_process_script(p->record.pid, p->script, sizeof(p->script));
		clean_text(p->script, sizeof(p->script));
		if (!p->has_record)
			find_employer(scene, p);
	}
}
