/* Tensors that are shared as torch.multiprocessing shares them. The child is this program again. */
#include <inttypes.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "alloc/ipc.h"
#include "torch/framework.h"

#define SHARED (3 * UNIT)
#define WEIGHTS 40
#define PARENTS 1000
#define CHILDS 1001

static struct tensor weights[WEIGHTS];

static void run_child(const char *name, CUipcMemHandle handle)
{
	char text[2 * sizeof(handle) + 1];
	char *argv[] = { "ipc", (char *)name, "native", text, NULL };
	pid_t child;
	int status;

	for (size_t i = 0; i < sizeof(handle); i++)
		snprintf(text + 2 * i, 3, "%02x", (unsigned char)handle.reserved[i]);
	CHECK(!posix_spawn(&child, "/proc/self/exe", NULL, NULL, argv, environ));
	CHECK_EQ(waitpid(child, &status, 0), child);
	CHECK_EQ(status, 0);
}

static CUipcMemHandle given_handle(void)
{
	CUipcMemHandle handle;

	for (size_t i = 0; i < sizeof(handle); i++) {
		char digits[] = { case_arg(1)[2 * i], case_arg(1)[2 * i + 1], 0 };

		handle.reserved[i] = (char)strtoul(digits, NULL, 16);
	}
	return handle;
}

static void child_writes(void)
{
	CUdeviceptr addr, again, base;
	size_t size, files;

	gpu = gpu_open(0);
	files = open_files();
	CU(cuIpcOpenMemHandle_v2(&addr, given_handle(), 1));
	CU(cuIpcOpenMemHandle_v2(&again, given_handle(), 1));
	CU(cuMemGetAddressRange_v2(&base, &size, addr + SHARED - 1));
	CHECK(again == addr && base == addr && size == SHARED);
	CU(cuIpcCloseMemHandle(again));
	gpu_compare(&gpu, addr, SHARED, PARENTS);
	gpu_fill(&gpu, addr, SHARED, CHILDS);
	CU(cuIpcCloseMemHandle(addr));
	CHECK(gpu_verdict(&gpu));
	CHECK(cuIpcCloseMemHandle(addr));
	CHECK(!on_simulator() || open_files() == files);
}

static void child_is_refused(void)
{
	CUdeviceptr addr;

	gpu = gpu_open(0);
	CHECK(cuIpcOpenMemHandle_v2(&addr, given_handle(), 1));
}

static void share(struct tensor tensor, CUipcMemHandle handle)
{
	gpu_fill(&gpu, tensor.addr, SHARED, PARENTS);
	CU(cuCtxSynchronize());
	run_child("child_writes", handle);
	CHECK(gpu_holds(&gpu, tensor.addr, SHARED, CHILDS));
}

/* One is shared before the card fills, and the other after it has spilled. */
static void shared(void)
{
	struct tensor early, late;
	CUipcMemHandle handles[2], again;

	framework_start();
	early = tensor_new(SHARED);
	late = tensor_new(SHARED);
	CU(cuIpcGetMemHandle(&handles[0], early.addr));
	load(weights, WEIGHTS);
	CHECK_EQ(tensor_in_ram(late), SHARED);
	CU(cuIpcGetMemHandle(&handles[1], late.addr));
	CU(cuIpcGetMemHandle(&again, late.addr));
	CHECK(!memcmp(&again, &handles[1], sizeof(again)));
	run(POINTWISE, &early, NULL);
	run(POINTWISE, &late, NULL);
	forward(weights, WEIGHTS);
	forward(weights, WEIGHTS);
	CHECK_EQ(tensor_in_ram(early) + tensor_in_ram(late), 0);
	share(early, handles[0]);
	share(late, handles[1]);
	framework_stop();
}

static void freed(void)
{
	CUipcMemHandle handle;
	CUdeviceptr addr;

	framework_start();
	addr = gpu_alloc(SHARED);
	CU(cuIpcGetMemHandle(&handle, addr));
	CU(cuMemFree_v2(addr));
	/* It probably gets the same address. */
	CU(cuIpcGetMemHandle(&(CUipcMemHandle){ 0 }, gpu_alloc(SHARED)));
	run_child("child_is_refused", handle);
}

/* To the child, this process then looks like one that has taken over the socket's name. */
static void wrong_proof(void)
{
	CUipcMemHandle handle;

	framework_start();
	CU(cuIpcGetMemHandle(&handle, gpu_alloc(SHARED)));
	handle.reserved[offsetof(struct gb_ticket, proof)] ^= 1;
	run_child("child_is_refused", handle);
}

/* Requests are served in order, so the child's success shows that the first has been seen. */
static void wrong_password(void)
{
	struct gb_ipc_request request = { .magic = GB_IPC_MAGIC };
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int line = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), length;
	struct gb_ticket ticket;
	CUipcMemHandle handle;
	struct tensor tensor;

	framework_start();
	tensor = tensor_new(SHARED);
	CU(cuIpcGetMemHandle(&handle, tensor.addr));
	memcpy(&ticket, &handle, sizeof(ticket));
	CHECK(line >= 0 && !bind(line, (struct sockaddr *)&name, sizeof(name.sun_family)));
	length = snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "greenboost-%016" PRIx64,
			  ticket.server);
	CHECK_EQ(sendto(line, &request, sizeof(request), 0, (struct sockaddr *)&name,
			offsetof(struct sockaddr_un, sun_path) + 1 + length),
		 sizeof(request));
	share(tensor, handle);
	CHECK(recv(line, &request, sizeof(request), MSG_DONTWAIT) < 0);
	close(line);
}

static void opened_outside_the_shim(void)
{
	CUipcMemHandle handle;

	framework_start();
	CU(cuIpcGetMemHandle(&handle, gpu_alloc(SHARED)));
	unsetenv("LD_PRELOAD");
	run_child("child_is_refused", handle);
}

static const struct test_case cases[] = {
	CASE(shared),
	CASE(freed),
	CASE(opened_outside_the_shim),
	CASE(child_writes),
	CASE(child_is_refused),
	CASE(wrong_proof),
	CASE(wrong_password),
};

TEST_MAIN(cases)
