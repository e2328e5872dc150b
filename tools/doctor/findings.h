/* What the checks find. Each finding is printed at once, because the next may take a while. */
#ifndef GB_FINDINGS_H
#define GB_FINDINGS_H

#include "../cards.h"
#include "host/pci.h"

enum gb_verdict {
	GB_OK,
	GB_NOTE,    /* unknown, optional, or of concern only to a feature that is not in use */
	GB_WARNING, /* it works, but worse than it could */
	GB_FAILURE, /* GreenBoost cannot work, or not as it is configured */
};

#define GB_NO_GPU (-1)

/* Made by gb_check(). */
struct gb_finding {
	const char *check;
	int gpu;
	struct {
		const char *name;
		size_t value;
	} figures[4];
	size_t count;
};

static inline struct gb_finding gb_check(const char *check, int gpu)
{
	return (struct gb_finding){ .check = check, .gpu = gpu };
}

/* For the JSON. */
void gb_figure(struct gb_finding *finding, const char *name, size_t value);

void gb_findings_begin(bool json);
void gb_find(const struct gb_finding *finding, enum gb_verdict verdict, const char *fix,
	     const char *fmt, ...) GB_PRINTF(4, 5);
/* Returns the exit status. */
int gb_findings_end(void);

/* The checks of the machine apart from CUDA. */
void gb_check_memory(const struct gb_options *opts);
/* Whether the pool can be used. */
bool gb_check_module(const struct gb_options *opts);
void gb_check_secure_boot(void);
void gb_check_suspend(void);

/* The driver and every GPU. @pool is whether that backend is worth a test. */
void gb_check_gpus(const struct gb_options *opts, bool pool);

/* Why CUDA has no GPU, given the result of gb_card_start(). */
void gb_explain_no_gpu(int err);

/* Under load, as gb_pci_link() gave it. Returns the most bytes a second it can carry, or 0. */
size_t gb_check_slot(int gpu, const char *bus_id, struct gb_pci_link now);
void gb_check_windows(int gpu, const char *bus_id, size_t vram);

#endif
