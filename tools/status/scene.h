/* All that greenboost status shows, as of one moment. */
#ifndef GB_SCENE_H
#define GB_SCENE_H

#include <limits.h>

#include "host/record.h"

struct gb_process {
	/* Cleaned: its texts are printable ASCII with an end, and its sizes can be added up. */
	struct gb_record record;
	uid_t owner;
	char user[40];
	bool has_record; /* or it was found in /proc, and holds nothing */
	bool elsewhere;	 /* in another pid namespace, where that is its pid */

	char script[64];  /* cleaned too; empty unless the program is an interpreter */
	size_t worker_of; /* the pid of an ancestor with a record, if it has none itself; or 0 */
	size_t workers;
};

struct gb_gpu {
	unsigned int index; /* as nvidia-smi counts */
	size_t total, used;
	bool link_known;
	size_t to_gpu, from_gpu; /* in bytes a second */
};

struct gb_scene {
	struct gb_gpu gpus[GB_MAX_DEVICES];
	size_t gpu_count;
	size_t ram_total, ram_used;
	bool pool_loaded;
	size_t pool_total, pool_used;

	struct gb_process *processes; /* the largest first; the caller frees them */
	size_t count, room;
};

/* Adds the processes that have a record beside @ledger. False, having said why, if it cannot. */
bool gb_find_records(struct gb_scene *scene, const char *ledger);

/* Adds those without one that have the shim loaded, as far as /proc shows them to this user. */
void gb_find_bystanders(struct gb_scene *scene);

/* Fills in the scripts and the workers, once all processes have been added. */
void gb_find_relatives(struct gb_scene *scene);

void gb_find_machine(struct gb_scene *scene);

size_t gb_process_bytes(const struct gb_process *process);

/* There have been lookups. */
static inline double gb_hit_rate(const struct gb_figures *figures)
{
	return 1 - (double)figures->misses / (double)figures->lookups;
}

/* For the ledger that greenboost run would use. False, having said why, for a bad setting. */
bool gb_find_ledger(char ledger[PATH_MAX]);

void gb_print_scene(const struct gb_scene *scene, bool in_colour);
void gb_print_scene_json(const struct gb_scene *scene);

#endif
