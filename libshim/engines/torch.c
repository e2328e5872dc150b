/*
 * PyTorch gives freed blocks back only when an allocation fails, so with RAM behind the card they
 * would pile up and push live tensors out. Failing once on purpose is not safe: inside a private
 * pool, as torch.compile uses one, PyTorch does not retry. So Python is asked to empty the cache,
 * between two bytecodes of its main thread, as it would run a signal handler.
 */
#include "engines/torch.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/loader.h"
#include "base/log.h"
#include "budget/accounts.h"
#include "budget/spares.h"
#include "cuda/captures.h"

/* Freed blocks may add this fraction of the VRAM to the most that has been live. */
#define GROWTH_SHARE 16
/* So much costs less to keep than to allocate in every step. */
#define SURPLUS_SHARE 8

/* As if the card were this large: the cache is emptied when more is held. */
static atomic_size_t ceiling;
static atomic_bool pending;
static atomic_bool grew_aside; /* in another thread than the main one, since that last looked */
/* What its tensors have held at once, since the last model was unloaded. */
static atomic_size_t most_live;
/* What its allocator holds beyond that, by its last report. */
static atomic_size_t surplus = SIZE_MAX;

static struct gb_range allocator(void)
{
	static _Thread_local unsigned long long seen;
	static _Thread_local struct gb_range range;
	unsigned long long generation = gb_loader_generation();

	if (seen != generation)
		range = gb_library_range("libc10_cuda.so");
	seen = generation;
	return range;
}

bool gb_torch_loaded(void)
{
	return allocator().size;
}

bool gb_torch_allocator_has(const void *code)
{
	return gb_range_has(allocator(), (uintptr_t)code);
}

static size_t held(void)
{
	return sub_floor(gb_accounts.vram.now + gb_accounts.ram.now + gb_accounts.peer.now,
			 gb_spare_ram);
}

/* All of Python's stable ABI. False if the call raised, as it does inside a private pool. */
static bool call_empty_cache(void)
{
	void *(*modules)(void) = gb_lookup(RTLD_DEFAULT, "PyImport_GetModuleDict");
	void *(*find)(void *, const char *) = gb_lookup(RTLD_DEFAULT, "PyDict_GetItemString");
	void *(*call)(void *, const char *, const char *, ...) =
		gb_lookup(RTLD_DEFAULT, "PyObject_CallMethod");
	void (*drop)(void *) = gb_lookup(RTLD_DEFAULT, "Py_DecRef");
	void (*clear_error)(void) = gb_lookup(RTLD_DEFAULT, "PyErr_Clear");
	void *module, *result;

	if (!modules || !find || !call || !drop || !clear_error)
		return false;
	module = find(modules(), "torch._C");
	/* A builtin: in a Python frame the program's KeyboardInterrupt could be lost. */
	result = module ? call(module, "_cuda_emptyCache", NULL) : NULL;
	if (result)
		drop(result);
	else
		clear_error();
	return result;
}

/*
 * Python's main thread is blocked during a backward pass, so it never sees the peak of a step of
 * training. The cache would be emptied after each, and filled again in the next.
 */
static bool is_worth_keeping(void)
{
	return atomic_exchange(&grew_aside, false) &&
	       surplus <= gb_accounts.vram.peak / SURPLUS_SHARE;
}

/* Runs in Python's main thread, with the GIL. */
static int empty_cache(void *unused)
{
	(void)unused;
	if (!gb_any_capture_open()) {
		if (!is_worth_keeping() && !call_empty_cache())
			gb_debug("PyTorch did not empty its cache");
		ceiling = max_size(ceiling, held() + gb_accounts.vram.peak / GROWTH_SHARE);
	}
	pending = false;
	return 0;
}

void gb_torch_holds(size_t live, size_t reserved)
{
	if (live > most_live || reserved < most_live / GROWTH_SHARE)
		most_live = live;
	surplus = sub_floor(reserved, most_live);
}

void gb_torch_grows(void)
{
	int (*defer)(int (*)(void *), void *);
	int (*running)(void);

	if (syscall(SYS_gettid) != getpid())
		grew_aside = true;
	/* The model has been unloaded, and the next may be smaller. */
	if (held() < ceiling / GROWTH_SHARE)
		ceiling = 0;
	if (!gb_has_spilled() || held() <= ceiling || atomic_exchange(&pending, true))
		return;

	/* A C++ program has no Python, and keeps its cache. */
	running = gb_lookup(RTLD_DEFAULT, "Py_IsInitialized");
	defer = gb_lookup(RTLD_DEFAULT, "Py_AddPendingCall");
	if (!running || !defer || !running() || defer(empty_cache, NULL))
		pending = false;
}
