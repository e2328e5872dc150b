/* How much RAM the host can spare. */
#ifndef GB_HOSTMEM_H
#define GB_HOSTMEM_H

#include "base/util.h"

/*
 * What can still be pinned without leaving the machine or any enclosing cgroup short; 0 if
 * /proc does not say. What ZFS and the driver would give up counts. The driver's pages escape
 * cgroup accounting, so the caller passes what it has @pinned already. @root prefixes /proc and
 * /sys, and is "" outside tests.
 */
size_t gb_host_spare(const char *root, size_t pinned);

/* The same for a program whose own memory will grow by as much as @later. */
size_t gb_host_spare_leaving(const char *root, size_t pinned, size_t later);

/* Whether the machine or a cgroup has used more than half of the reserve that those leave. */
bool gb_host_is_short(const char *root, size_t pinned);

/* What that reserve lacks. Only what goes beyond a quarter of it is @pressing. */
size_t gb_host_deficit(const char *root, size_t pinned, bool pressing);

/*
 * Whether the process's private pages count against a limit that the driver's do not: RLIMIT_DATA,
 * or the machine's commit limit. Linux itself then says no, and to the program's malloc as well.
 */
bool gb_host_limits_private_pages(const char *root);

struct gb_cgroup {
	size_t limit;  /* or SIZE_MAX */
	size_t usable; /* that, less the reserve */
	uint64_t id;   /* the same in every namespace; 0 if there is no limit */
};

/* Of the enclosing cgroups, the outermost that has the tightest limit. */
struct gb_cgroup gb_host_cgroup(const char *root);

/* A figure of /proc/meminfo, such as "MemTotal:", in bytes; 0 if it is not there. */
size_t gb_host_meminfo(const char *root, const char *key);

#endif
