/*
 * Gives a real llama.cpp that was built without CUDA a GPU, in place of its Vulkan and BLAS
 * backends. The device has CUDA's name, asks the driver for its memory, and computes as the CPU
 * does. The tables are those of the pinned build.
 *
 * With CARD_STOPS set, the first large allocation prints its size and ends the program.
 */
#include <ggml-backend.h>
#include <ggml-cpu.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A dry run does allocate recurrent state, which is smaller. */
#define LARGE (100 << 20)
/* More than a backend or a buffer has before the field that is replaced. */
#define MAX_WORDS 32

int cuInit(unsigned int flags);
int cuDevicePrimaryCtxRetain(void **ctx, int dev);
int cuCtxSetCurrent(void *ctx);
int cuMemAlloc_v2(void **addr, size_t size);
int cuMemGetInfo_v2(size_t *avail, size_t *total);

struct ggml_backend_buffer_type {
	const char *(*name)(void);
	ggml_backend_buffer_t (*allocate)(ggml_backend_buffer_type_t type, size_t size);
	size_t (*alignment)(void);
	void *max_size, *alloc_size, *is_host;
	ggml_backend_dev_t device;
	void *context;
};

struct ggml_backend_device {
	const char *(*name)(void), *(*description)(void);
	void (*memory)(ggml_backend_dev_t dev, size_t *avail, size_t *total);
	enum ggml_backend_dev_type (*type)(void);
	void (*properties)(ggml_backend_dev_t dev, struct ggml_backend_dev_props *props);
	ggml_backend_t (*start)(void);
	ggml_backend_buffer_type_t (*buffer_type)(void);
	void *host_buffer_type, *from_host_pointer;
	bool (*supports_op)(void);
	bool (*supports_type)(ggml_backend_dev_t dev, ggml_backend_buffer_type_t type);
	void *offload_op, *events[3];
	ggml_backend_reg_t reg;
	void *context;
};

struct ggml_backend_reg {
	int version;
	const char *(*name)(void);
	size_t (*count)(void);
	ggml_backend_dev_t (*device)(void);
	void *proc_address, *context;
};

static struct ggml_backend_buffer_type card_memory;
static struct ggml_backend_device card;

static void *with_owner(void *object, const void *before, void *after)
{
	void **words = object;

	for (int i = 0; words && i < MAX_WORDS; i++) {
		if (words[i] == before) {
			words[i] = after;
			break;
		}
	}
	return object;
}

static const char *name(void)
{
	return "CUDA0";
}

static ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size)
{
	ggml_backend_buffer_type_t cpu = ggml_backend_cpu_buffer_type();
	void *unused;

	if (size >= LARGE && getenv("CARD_STOPS")) {
		dprintf(STDOUT_FILENO, "allocates %zu\n", size);
		_exit(0);
	}
	/* The CPU cannot reach this, and it is never freed. But it is placed, and counted. */
	if (size && cuMemAlloc_v2(&unused, size))
		return NULL;
	return with_owner(ggml_backend_buft_alloc_buffer(cpu, size), cpu, type);
}

static size_t alignment(void)
{
	return 64;
}

static void memory(ggml_backend_dev_t dev, size_t *avail, size_t *total)
{
	void *ctx;

	(void)dev;
	if (cuInit(0) || cuDevicePrimaryCtxRetain(&ctx, 0) || cuCtxSetCurrent(ctx) ||
	    cuMemGetInfo_v2(avail, total))
		abort();
}

static enum ggml_backend_dev_type type(void)
{
	return GGML_BACKEND_DEVICE_TYPE_GPU;
}

static void properties(ggml_backend_dev_t dev, struct ggml_backend_dev_props *props)
{
	*props = (struct ggml_backend_dev_props){ .name = name(),
						  .description = name(),
						  .type = type() };
	memory(dev, &props->memory_free, &props->memory_total);
}

static ggml_backend_t start(void)
{
	ggml_backend_t backend = ggml_backend_cpu_init();

	ggml_backend_cpu_set_n_threads(backend, 1);
	return with_owner(backend, ggml_backend_get_device(backend), &card);
}

static ggml_backend_buffer_type_t buffer_type(void)
{
	return &card_memory;
}

static bool supports_op(void)
{
	return true;
}

static bool supports_type(ggml_backend_dev_t dev, ggml_backend_buffer_type_t other)
{
	(void)dev;
	return other == &card_memory;
}

static size_t count(void)
{
	return 1;
}

static ggml_backend_dev_t device(void)
{
	return &card;
}

ggml_backend_reg_t ggml_backend_vk_reg(void)
{
	static struct ggml_backend_reg reg = { .name = name, .count = count, .device = device };

	reg.version = ggml_backend_cpu_reg()->version;
	card_memory =
		(struct ggml_backend_buffer_type){ name, allocate, alignment, .device = &card };
	card = (struct ggml_backend_device){ name,
					     name,
					     memory,
					     type,
					     properties,
					     start,
					     buffer_type,
					     .supports_op = supports_op,
					     .supports_type = supports_type,
					     .reg = &reg };
	return &reg;
}

ggml_backend_reg_t ggml_backend_blas_reg(void)
{
	return NULL;
}
