#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "alloc/alloc.h"
#include "alloc/ipc.h"
#include "balance/holdings.h"
#include "balance/rebalance.h"
#include "balance/reserve.h"
#include "base/log.h"
#include "base/thread.h"
#include "cuda/unseen.h"
#include "memory/extent.h"
#include "memory/sharing.h"

/* Seconds after which a handle that nobody has opened is worth a line. */
#define PATIENCE 60

/* They are set before the thread starts. */
static uint64_t server, password, proof;
static int server_fd = -1;
static atomic_bool exported, opened;

socklen_t gb_ipc_name(struct sockaddr_un *name, uint64_t id)
{
	int length;

	*name = (struct sockaddr_un){ .sun_family = AF_UNIX };
	length = snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1, "greenboost-%016" PRIx64,
			  id);
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* A process outside the shim gets only the driver's "invalid argument", so this one explains. */
__attribute__((destructor)) static void warn_if_unopened(void)
{
	if (exported && !opened && !gb_devices_inherited)
		gb_notice_once(
			"this program has shared GPU memory, which no process has opened; one "
			"that does not run under GreenBoost can do so only with --report real");
}

static struct gb_ipc_reply look_up(const struct gb_ipc_request *request, int *fd)
{
	const struct gb_region *region = gb_exiting ? NULL : gb_region_find(request->base);
	const struct gb_extent *extent;

	if (!region || !region->held || region->freed ||
	    ((region->key[0] ^ request->key[0]) | (region->key[1] ^ request->key[1])))
		return (struct gb_ipc_reply){ 0 };
	opened = true;
	extent = gb_extent_at(region, request->offset);
	if (extent->offset != request->offset ||
	    gb_cu.cuMemExportToShareableHandle(fd, extent->backing.handle,
					       CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0))
		return (struct gb_ipc_reply){ 0 };
	return (struct gb_ipc_reply){ extent->size, proof };
}

/* It never waits for the asker. */
static void answer(const struct gb_ipc_request *request, struct sockaddr_un *asker,
		   socklen_t length)
{
	union gb_one_descriptor control = {
		.header = { .cmsg_len = CMSG_LEN(sizeof(int)),
			    .cmsg_level = SOL_SOCKET,
			    .cmsg_type = SCM_RIGHTS },
	};
	struct gb_ipc_reply reply;
	struct iovec part = { &reply, sizeof(reply) };
	struct msghdr message = {
		.msg_name = asker, .msg_namelen = length, .msg_iov = &part, .msg_iovlen = 1
	};
	int fd = -1;

	gb_lock(&gb_core_lock);
	reply = look_up(request, &fd);
	gb_unlock(&gb_core_lock);
	if (reply.size) {
		memcpy(CMSG_DATA(&control.header), &fd, sizeof(fd));
		message.msg_control = &control;
		message.msg_controllen = sizeof(control);
	}
	sendmsg(server_fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
	if (reply.size)
		close(fd);
}

static void *serve(void *unused)
{
	pthread_setname_np(pthread_self(), "greenboost-ipc");
	gb_relax_capture_mode();
	for (;;) {
		struct gb_ipc_request request;
		struct sockaddr_un asker;
		socklen_t length = sizeof(asker);
		ssize_t got = recvfrom(server_fd, &request, sizeof(request), MSG_TRUNC,
				       (struct sockaddr *)&asker, &length);

		/* Answers that a stranger left unread would fill the socket's buffer. */
		if (got == sizeof(request) && request.magic == GB_IPC_MAGIC &&
		    request.password == password)
			answer(&request, &asker, length);
		else if (got < 0 && errno == EAGAIN)
			warn_if_unopened();
		else if (got < 0 && errno != EINTR)
			return unused;
	}
}

static bool fill_randomly(void *bytes, size_t size)
{
	return getrandom(bytes, size, 0) == (ssize_t)size;
}

/* Returns 0 or an errno. */
static int start_server(void)
{
	struct timeval patience = { .tv_sec = PATIENCE };
	struct sockaddr_un name;
	pthread_t thread;
	int err;

	if (server_fd >= 0)
		return 0;
	server_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	if (server_fd < 0)
		return errno;
	if (!fill_randomly(&server, sizeof(server)) ||
	    !fill_randomly(&password, sizeof(password)) || !fill_randomly(&proof, sizeof(proof)) ||
	    bind(server_fd, (struct sockaddr *)&name, gb_ipc_name(&name, server)) ||
	    setsockopt(server_fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)))
		err = errno;
	else if (!(err = gb_spawn(&thread, serve, NULL)))
		return pthread_detach(thread);
	close(server_fd);
	server_fd = -1;
	return err;
}

/* One extent at a time is there twice. */
static size_t vram_needed(struct gb_region *region)
{
	size_t size = region->extents[0].size;

	gb_for_each_extent(extent, region)
		size += extent->backing.tier != &gb_tier_vram ? extent->size : 0;
	return min_size(size, region->dev->budget / 2);
}

static CUresult make_exportable(struct gb_region *region)
{
	struct gb_need need = { .place = GB_VRAM, .size = vram_needed(region), .use_slack = true };
	CUresult err = gb_unseen_worker() ? CUDA_ERROR_NOT_READY : gb_region_enter(region);

	if (err)
		return err;
	gb_reserve(region->dev, need);
	err = gb_pause(region->dev, GB_AT_LENGTH);
	if (!err) {
		err = gb_region_make_exportable(region);
		gb_unpause();
	}
	gb_pop_context();
	return err;
}

CUresult gb_share(struct gb_region *region)
{
	CUresult err;

	if (region->held)
		return CUDA_SUCCESS;
	gb_region_hold(region, true);
	err = fill_randomly(region->key, sizeof(region->key)) ? make_exportable(region) :
								CUDA_ERROR_NOT_SUPPORTED;
	if (err) {
		gb_region_hold(region, false);
		gb_error(
			"the memory at %#llx cannot be shared with another process, because %s; use "
			"--report real",
			(CUdeviceptr)region->range.start,
			err == CUDA_ERROR_NOT_READY ? "the GPU cannot be brought to rest" :
						      "the driver has no shareable memory for it");
	}
	gb_holdings_changed(region->dev);
	return err == CUDA_ERROR_NOT_READY ? CUDA_ERROR_NOT_SUPPORTED : err;
}

static CUresult export_region(CUipcMemHandle *handle, struct gb_region *region)
{
	int problem = start_server();
	CUresult err = problem ? CUDA_ERROR_NOT_SUPPORTED : gb_share(region);
	struct gb_ticket ticket = { GB_IPC_MAGIC,
				    server,
				    password,
				    proof,
				    { region->key[0], region->key[1] },
				    region->range.start,
				    region->range.size };

	if (problem)
		gb_error(
			"cannot listen for other processes (%s), so memory can be shared only with "
			"--report real",
			strerror(problem));
	if (err)
		return err;
	memcpy(handle, &ticket, sizeof(ticket));
	exported = true;
	return CUDA_SUCCESS;
}

CUresult gb_ipc_export(CUipcMemHandle *handle, CUdeviceptr addr)
{
	CUresult err = CUDA_SUCCESS;
	struct gb_region *region;
	bool paged;

	gb_lock(&gb_core_lock);
	region = gb_region_find(addr);
	paged = region && region->paged && !region->outlives;
	if (paged)
		err = handle && !region->freed ? export_region(handle, region) :
						 CUDA_ERROR_INVALID_VALUE;
	gb_unlock(&gb_core_lock);
	if (paged)
		return err;
	err = gb_check_shareable(addr);
	return err ? err : gb_cu.cuIpcGetMemHandle(handle, addr);
}
