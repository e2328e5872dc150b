#include "cards.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/loader.h"
#include "engines/ollama.h"
#include "machine.h"

#define POLL_MS 2
#define DYING_MS 500

struct sizes {
	size_t totals[GB_MAX_DEVICES];
	CUdevice count;
};

/* Never blocks: a child that is stuck in the kernel's driver cannot even be killed. */
static bool has_ended(pid_t child, unsigned int milliseconds)
{
	for (unsigned int waited = 0; waited < milliseconds; waited += POLL_MS) {
		if (waitpid(child, NULL, WNOHANG))
			return true;
		gb_sleep_ms(POLL_MS);
	}
	return false;
}

/* Such a child must not hold open a pipe whose reader waits for its end. */
static void let_go(void)
{
	int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);

	for (int fd = STDIN_FILENO; nothing >= 0 && fd <= STDERR_FILENO; fd++)
		dup2(nothing, fd);
	setrlimit(RLIMIT_CORE, &(struct rlimit){ 0 });
}

enum gb_ending gb_ask_apart(void (*ask)(void *data), void *data, size_t size)
{
	/* The last byte says that it has answered. */
	char *shared =
		mmap(NULL, size + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	enum gb_ending ending = GB_CRASHED;
	pid_t child;

	if (shared == MAP_FAILED)
		return ending;
	memcpy(shared, data, size);
	child = fork();
	if (!child) {
		let_go();
		ask(shared);
		shared[size] = 1;
		_exit(0);
	}
	if (child > 0 && !has_ended(child, gb_patience_ms())) {
		kill(child, SIGKILL);
		has_ended(child, DYING_MS);
		ending = GB_HUNG;
	}
	if (shared[size])
		ending = GB_ANSWERED;
	memcpy(data, shared, size);
	munmap(shared, size + 1);
	return ending;
}

/* gb_lookup() gets past the shim, which may be preloaded into this command too. */
int gb_card_start(void)
{
	void *driver = dlopen("libcuda.so.1", RTLD_LAZY);
	CUresult (*init)(unsigned int) = driver ? gb_lookup(driver, "cuInit") : NULL;

	return init && gb_driver_bind() ? (int)init(0) : GB_NO_DRIVER;
}

CUresult gb_card_enter(CUdevice dev)
{
	CUcontext ctx;
	CUresult err;

	if (!gb_cu.cuGetProcAddress_v2)
		return CUDA_ERROR_NOT_SUPPORTED;
	err = gb_cu.cuDevicePrimaryCtxRetain(&ctx, dev);
	return err ? err : gb_cu.cuCtxPushCurrent_v2(ctx);
}

bool gb_card_name(CUdevice dev, char *name, size_t size)
{
	CUresult (*get_name)(char *name, int size, CUdevice dev) =
		gb_lookup(dlopen("libcuda.so.1", RTLD_LAZY), "cuDeviceGetName");

	return get_name && !get_name(name, (int)size - 1, dev);
}

bool gb_card_open(void)
{
	return !gb_card_start() && !gb_card_enter(0);
}

static void ask_sizes(void *data)
{
	struct sizes *sizes = data;

	if (gb_card_start())
		return;
	while (sizes->count < GB_MAX_DEVICES &&
	       !gb_cu.cuDeviceTotalMem_v2(&sizes->totals[sizes->count], sizes->count))
		sizes->count++;
}

size_t gb_card_sizes(size_t totals[GB_MAX_DEVICES])
{
	/* Starting the driver can take seconds. */
	static struct sizes sizes;

	if (!sizes.count && gb_ask_apart(ask_sizes, &sizes, sizeof(sizes)) != GB_ANSWERED)
		sizes.count = 0;
	memcpy(totals, sizes.totals, sizeof(sizes.totals));
	return (size_t)sizes.count;
}

unsigned int gb_card_context(char *const *argv, const struct gb_options *opts)
{
	size_t totals[GB_MAX_DEVICES], count;

	if (opts->enable == GB_ENABLE_OFF || opts->report == GB_REPORT_REAL ||
	    !gb_ollama_picks_context(argv))
		return 0;
	count = gb_card_sizes(totals);
	for (size_t i = 0; i < count; i++)
		totals[i] = min_size(totals[i], opts->vram);
	return count ? gb_ollama_context_for(totals, count) : 0;
}
