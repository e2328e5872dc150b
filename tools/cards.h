/* The real GPUs, as a program would see them. */
#ifndef GB_CARDS_H
#define GB_CARDS_H

#include "base/options.h"
#include "cuda/driver.h"

/* In place of a CUresult. */
#define GB_NO_DRIVER (-1)

enum gb_ending {
	GB_ANSWERED,
	GB_CRASHED, /* or could not be started */
	GB_HUNG,
};

/*
 * Calls @ask in a child, and brings back what it has made of the @size bytes at @data, however it
 * ends. This process thus survives a broken driver, and inherits none of its files and signal
 * settings. It must not have started the driver itself.
 */
enum gb_ending gb_ask_apart(void (*ask)(void *data), void *data, size_t size);

/* Loads the driver into this process and binds gb_cu. Returns what cuInit did, or GB_NO_DRIVER. */
int gb_card_start(void);

/* After that. Makes a context on @dev current, which needs a driver of 525 or later. */
CUresult gb_card_enter(CUdevice dev);

/* After gb_card_start(). False if the driver gives none. */
bool gb_card_name(CUdevice dev, char *name, size_t size);

/* gb_card_start() and gb_card_enter(), for the first GPU. */
bool gb_card_open(void);

/* Returns how many there are; 0 without a working driver. */
size_t gb_card_sizes(size_t totals[GB_MAX_DEVICES]);

/*
 * If @argv starts ollama's server and that would pick its context by an enlarged card: what it
 * would pick by the real ones, or by those that --vram makes. Otherwise 0.
 */
unsigned int gb_card_context(char *const *argv, const struct gb_options *opts);

#endif
