/*
 * cuIpcGetMemHandle and its relatives, for paged regions. The driver has such handles only for its
 * own allocations, so the shim makes up one that names a socket of this process. A shim in another
 * process asks there for a descriptor of each extent, and maps them side by side.
 *
 * These functions take gb_core_lock themselves, but for the first.
 */
#ifndef GB_IPC_H
#define GB_IPC_H

#include <stddef.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "memory/region.h"

/* Fixes a paged region where it can be exported from, and says why if it cannot. */
CUresult gb_share(struct gb_region *region);

CUresult gb_ipc_export(CUipcMemHandle *handle, CUdeviceptr addr);
CUresult gb_ipc_open(CUdeviceptr *addr, CUipcMemHandle handle, unsigned int flags);
CUresult gb_ipc_close(CUdeviceptr addr);

/* Closes all that was opened in @ctx, which has been destroyed. */
void gb_ipc_forget(CUcontext ctx);

/* The rest is the protocol. This is "gb-ipc-1", and another layout gets another number. */
#define GB_IPC_MAGIC 0x312d6370692d6267ULL

/*
 * What a handle holds. Any user can write to an abstract socket, and can take its name once it has
 * been closed. So each side shows the other a secret that only handles contain.
 */
struct gb_ticket {
	uint64_t magic;
	uint64_t server;	  /* the end of its socket's name */
	uint64_t password, proof; /* the process's */
	uint64_t key[2];	  /* the region's */
	uint64_t base, size;
};

_Static_assert(sizeof(struct gb_ticket) == sizeof(CUipcMemHandle), "a ticket fills a handle");

struct gb_ipc_request {
	uint64_t magic, password, key[2], base;
	uint64_t offset;
};

/* Unless its @size is 0, it comes with a descriptor. */
struct gb_ipc_reply {
	uint64_t size, proof;
};

union gb_one_descriptor {
	struct cmsghdr header;
	char room[CMSG_SPACE(sizeof(int))];
};

/* Returns the length of @name. */
socklen_t gb_ipc_name(struct sockaddr_un *name, uint64_t server);

#endif
