/*
 * What a process shows of itself to greenboost status: a small file beside the ledger, which
 * anyone can read and only its owner can write. The process maps it, and holds a write lock on it
 * for as long as it lives. The shim acts on no record but its own.
 */
#ifndef GB_RECORD_H
#define GB_RECORD_H

#include <sys/stat.h>

#include "base/util.h"

/* "gbrecrd2". Another layout gets another number. */
#define GB_RECORD_MAGIC 0x3264726365726267ULL

/* In seconds: a day. */
#define GB_LONGEST_RELEASE 86400

enum gb_holding {
	GB_IN_VRAM,
	GB_IN_PEER,
	GB_IN_RAM,
	GB_IN_DISK,
	GB_HOLDINGS
};

/* A reader may see some fields of one update with some of the next. */
struct gb_figures {
	uint64_t bytes[GB_HOLDINGS];
	uint64_t cache, movable; /* parts of the VRAM */
	uint64_t told;		 /* the size of the GPUs in use, as reported; 0 if never asked */
	uint64_t lookups, misses;
	uint64_t link_bytes, link_rate; /* that the shim has counted: in all, and in a second */
	uint32_t short_of_ram;
	uint32_t link_bound; /* most of its time goes to the link */
	char backend[32];
	char why[256]; /* nothing has spilled */
};

/* In the order in which greenboost release and then the process write them. */
struct gb_mailbox {
	uint64_t bytes, seconds;
	uint64_t asked; /* any new number */
	uint64_t given;
	uint64_t answered; /* that number */
};

/* Bytes of weights. Both are 0 unless a load is under way. */
struct gb_progress {
	uint64_t done, total;
};

struct gb_record {
	uint64_t magic;
	uint64_t id; /* the end of the file's name */
	uint64_t pid, pid_space;
	char program[32];
	struct gb_figures figures;
	struct gb_mailbox mailbox;
	struct gb_progress load;
};

/* Makes this process's record, after removing those that its user's dead processes have left. */
struct gb_record *gb_record_create(const char *ledger);

/* False once somebody has removed the file. */
bool gb_record_is_listed(const struct gb_record *record, const char *ledger);

/* Removes the file. The record stays mapped until it is dropped. */
void gb_record_unlist(const struct gb_record *record, const char *ledger);
void gb_record_drop(struct gb_record *record);

/* Identifies the caller's pid namespace; 0 if /proc does not say. */
uint64_t gb_pid_space(void);

/* A copy of a live process's record. Its owner could have written anything in it. */
struct gb_sighting {
	struct gb_record record;
	uid_t owner; /* by the kernel's word */
};

/* Calls @seen for each live process. Returns 0, or an errno for a directory that cannot be read. */
int gb_records_list(const char *ledger, void (*seen)(const struct gb_sighting *, void *),
		    void *data);

/* Opens the record @id with the access mode @mode, and reads it. An fd, or -1 and errno. */
int gb_record_open(const char *ledger, uint64_t id, int mode, struct gb_sighting *sighting);

/* Whether the process of an open record is still there. */
bool gb_record_is_live(int fd);

#endif
