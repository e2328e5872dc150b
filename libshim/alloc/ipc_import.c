#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "alloc/ipc.h"
#include "balance/holdings.h"
#include "base/log.h"
#include "base/size.h"
#include "budget/budget.h"
#include "memory/vmm_mappings.h"

/* Seconds. The other process answers between its pauses, of which the longest take half of this. */
#define PATIENCE 60

struct import {
	LIST_ENTRY(import) link;
	struct gb_vmm_mapping mapping;
	struct gb_ticket ticket;
	size_t mapped;
	CUcontext ctx;
	unsigned int opens;
	struct gb_garbage garbage;
};

/* Under gb_core_lock. */
static LIST_HEAD(, import) imports;

static int dial(uint64_t server)
{
	struct timeval patience = { .tv_sec = PATIENCE };
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	/* Binding to no name has the kernel choose one, to which the answers can come. */
	if (fd < 0 || (!bind(fd, (struct sockaddr *)&name, sizeof(name.sun_family)) &&
		       !setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) &&
		       !setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) &&
		       !connect(fd, (struct sockaddr *)&name, gb_ipc_name(&name, server))))
		return fd;
	close(fd);
	return -1;
}

/* The descriptor of the next extent, or -1. */
static int ask(int line, const struct import *import, struct gb_ipc_reply *reply)
{
	const struct gb_ticket *ticket = &import->ticket;
	struct gb_ipc_request request = { GB_IPC_MAGIC,
					  ticket->password,
					  { ticket->key[0], ticket->key[1] },
					  ticket->base,
					  import->mapped };
	union gb_one_descriptor control = { 0 };
	struct iovec part = { reply, sizeof(*reply) };
	struct msghdr message = { .msg_iov = &part,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	int fd;

	*reply = (struct gb_ipc_reply){ 0 };
	if (TEMP_FAILURE_RETRY(send(line, &request, sizeof(request), MSG_NOSIGNAL)) < 0 ||
	    TEMP_FAILURE_RETRY(recvmsg(line, &message, MSG_CMSG_CLOEXEC)) < 0 ||
	    control.header.cmsg_len != CMSG_LEN(sizeof(fd)) ||
	    control.header.cmsg_type != SCM_RIGHTS)
		return -1;
	memcpy(&fd, CMSG_DATA(&control.header), sizeof(fd));
	return fd;
}

static CUresult map_next(int line, struct import *import, unsigned int peers)
{
	struct gb_backing backing = { .dev = import->mapping.dev, .peers = peers };
	struct gb_ipc_reply reply;
	int fd = ask(line, import, &reply);
	CUresult err = CUDA_ERROR_INVALID_HANDLE;

	if (fd < 0)
		return err;
	backing.size = reply.size;
	if (reply.proof == import->ticket.proof && reply.size &&
	    reply.size <= import->ticket.size - import->mapped)
		err = gb_cu.cuMemImportFromShareableHandle(
			&backing.handle, (void *)(uintptr_t)fd,
			CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
	close(fd);
	if (err)
		return err;
	err = gb_tier_vram.map(&backing, import->mapping.range.start + import->mapped);
	gb_tier_vram.destroy(&backing);
	import->mapped += err ? 0 : reply.size;
	return err;
}

static void discard(struct import *import)
{
	if (import->mapped)
		gb_cu.cuMemUnmap(import->mapping.range.start, import->mapped);
	if (import->mapping.range.start)
		gb_cu.cuMemAddressFree(import->mapping.range.start, import->ticket.size);
	free(import);
}

/* With no lock held, because it waits for another process. */
static CUresult map_all(struct import *import, size_t granule, unsigned int peers)
{
	CUdeviceptr addr;
	CUresult err = gb_cu.cuMemAddressReserve(&addr, import->ticket.size, granule, 0, 0);
	int line;

	if (err)
		return err;
	import->mapping.range = (struct gb_range){ addr, import->ticket.size };
	line = dial(import->ticket.server);
	err = line < 0 ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
	while (!err && import->mapped < import->ticket.size)
		err = map_next(line, import, peers);
	if (line >= 0)
		close(line);
	if (err == CUDA_ERROR_INVALID_HANDLE)
		gb_error("cannot open %s of another process's GPU memory: that has freed it, has "
			 "ended, or is in another network namespace and needs --report real",
			 GB_SIZE(import->ticket.size));
	return err;
}

/* As with the driver, a context that opens a handle again gets the same address. */
static bool reopen(CUdeviceptr *addr, const struct gb_ticket *ticket)
{
	struct import *import;

	LIST_FOREACH(import, &imports, link) {
		if (import->ctx == gb_current_context() &&
		    !memcmp(&import->ticket, ticket, sizeof(*ticket))) {
			import->opens++;
			*addr = import->mapping.range.start;
			return true;
		}
	}
	return false;
}

static CUresult open_anew(CUdeviceptr *addr, const struct gb_ticket *ticket, struct gb_device *dev)
{
	struct import *import = malloc(sizeof(*import));
	unsigned int peers = gb_peer_mask(dev);
	CUresult err;

	if (!import)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*import = (struct import){ .mapping.dev = dev->ordinal,
				   .ticket = *ticket,
				   .ctx = gb_current_context(),
				   .opens = 1 };
	gb_unlock(&gb_core_lock);
	err = map_all(import, dev->granule, peers);
	gb_lock(&gb_core_lock);
	if (!err && !gb_vmm_mapping_add(&import->mapping))
		err = CUDA_ERROR_OUT_OF_MEMORY;
	if (err) {
		discard(import);
		return err;
	}
	LIST_INSERT_HEAD(&imports, import, link);
	*addr = import->mapping.range.start;
	return CUDA_SUCCESS;
}

CUresult gb_ipc_open(CUdeviceptr *addr, CUipcMemHandle handle, unsigned int flags)
{
	CUresult err = CUDA_SUCCESS;
	struct gb_ticket ticket;
	struct gb_device *dev;

	memcpy(&ticket, &handle, sizeof(ticket));
	if (ticket.magic != GB_IPC_MAGIC || !addr)
		return gb_cu.cuIpcOpenMemHandle_v2(addr, handle, flags);
	gb_lock(&gb_core_lock);
	dev = gb_device_current();
	if (!dev)
		err = CUDA_ERROR_INVALID_CONTEXT;
	else if (!reopen(addr, &ticket))
		err = open_anew(addr, &ticket, dev);
	gb_unlock(&gb_core_lock);
	return err;
}

static void unlist(struct import *import)
{
	LIST_REMOVE(import, link);
	gb_vmm_mapping_remove(&import->mapping);
}

/* Work that was queued before the close may still use it, so it is unmapped in a pause. */
static void release(struct gb_garbage *garbage, bool alive)
{
	(void)alive;
	discard(container_of(garbage, struct import, garbage));
}

CUresult gb_ipc_close(CUdeviceptr addr)
{
	CUresult err = CUDA_SUCCESS;
	struct import *import;
	bool ours;

	gb_lock(&gb_core_lock);
	LIST_FOREACH(import, &imports, link)
		if (import->mapping.range.start == addr)
			break;
	ours = import;
	if (ours && !--import->opens) {
		unlist(import);
		import->garbage = (struct gb_garbage){ .ctx = import->ctx, .release = release };
		err = gb_discard(&gb_devices[import->mapping.dev], &import->garbage, NULL,
				 GB_BRIEFLY);
		if (err)
			free(import);
	}
	gb_unlock(&gb_core_lock);
	return ours ? err : gb_cu.cuIpcCloseMemHandle(addr);
}

void gb_ipc_forget(CUcontext ctx)
{
	gb_lock(&gb_core_lock);
	for (struct import *import = LIST_FIRST(&imports), *next; import; import = next) {
		next = LIST_NEXT(import, link);
		if (import->ctx == ctx) {
			unlist(import);
			discard(import);
		}
	}
	gb_unlock(&gb_core_lock);
}
