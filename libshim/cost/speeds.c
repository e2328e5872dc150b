/*
 * A file for each GPU: a version, what describes the machine, and its speeds. One that does not
 * match in every way is measured again and replaced, so nothing in it need ever be converted.
 */
#include "cost/speeds.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/size.h"
#include "base/thread.h"
#include "cost/measure.h"
#include "host/hostmem.h"
#include "host/memo.h"
#include "host/pci.h"

#define VERSION 2
#define TEXT_MAX 256
/* In days. The machine may have been busy when it was measured. */
#define LIFETIME 7

struct memo {
	char *path; /* NULL if there is no home; whoever calls describe() frees it */
	char head[TEXT_MAX / 2];
};

static void describe(struct memo *memo, const struct gb_card *card)
{
	/* In GiB, because the exact totals change with the kernel and the driver. */
	snprintf(memo->head, sizeof(memo->head),
		 "version %d\nmachine %zu GiB of VRAM, %zu GiB of RAM, %zu processors\n", VERSION,
		 card->total / GiB, gb_host_meminfo("", "MemTotal:") / GiB, gb_processors());
	memo->path = gb_memo_path("speeds-%s", card->bus_id);
}

static void format(char text[TEXT_MAX], const struct memo *memo, const struct gb_speeds *speeds)
{
	snprintf(text, TEXT_MAX, "%slink %zu\nfetch %zu\nram %zu\n", memo->head, speeds->link,
		 speeds->fetch, speeds->ram);
}

static size_t speed_named(const char *text, const char *name)
{
	size_t speed = 0;

	gb_memo_number(text, name, &speed);
	return speed >= GB_SPEED_LEAST && speed <= GB_SPEED_LIMIT ? speed : 0;
}

static struct gb_speeds recall(const struct memo *memo)
{
	char text[TEXT_MAX], expected[TEXT_MAX];
	struct gb_speeds speeds;

	gb_memo_read(memo->path, LIFETIME, text, sizeof(text));
	speeds = (struct gb_speeds){ .link = speed_named(text, "link"),
				     .fetch = speed_named(text, "fetch"),
				     .ram = speed_named(text, "ram") };
	format(expected, memo, &speeds);
	return strcmp(text, expected) ? (struct gb_speeds){ 0 } : speeds;
}

struct gb_speeds gb_speeds_recall(const struct gb_card *card)
{
	struct gb_speeds speeds;
	struct memo memo;

	describe(&memo, card);
	speeds = recall(&memo);
	free(memo.path);
	return speeds;
}

static bool remember(const struct memo *memo, const struct gb_speeds *speeds)
{
	char text[TEXT_MAX];

	format(text, memo, speeds);
	return gb_memo_write(memo->path, text);
}

/* The clock is in kHz, and each cycle moves two bits on every line of the bus. */
static size_t vram_speed(CUdevice dev)
{
	size_t clock = (size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE, 0);
	size_t bus =
		(size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH, 0);

	return clock && bus ? clock * 1000 * 2 * bus / 8 : GB_USUAL_VRAM_SPEED;
}

static size_t cycles(CUdevice dev)
{
	return (size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 0) * 1000 *
	       (size_t)gb_device_attribute(dev, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0);
}

bool gb_speeds_find(struct gb_speeds *speeds, bool afresh)
{
	struct gb_speeds known, found;
	struct gb_card card;
	struct memo memo;
	CUdevice dev;

	if (gb_cu.cuCtxGetDevice(&dev) || !gb_card_describe(&card, dev))
		return false;
	describe(&memo, &card);
	found = known = recall(&memo);
	if (!speeds->link && afresh)
		found.link = gb_measure_link(dev);
	else if (!speeds->link && known.link <= gb_pci_idle_speed("", card.bus_id))
		found.link = max_size(known.link, gb_measure_link(dev));
	/* The copies have just woken the link. */
	if (found.link != known.link || (afresh && !speeds->link))
		found.fetch = gb_measure_fetch(dev);
	if (!speeds->ram && (afresh || !known.ram))
		found.ram = gb_measure_ram();
	if ((memcmp(&found, &known, sizeof(found)) != 0) && memo.path && !remember(&memo, &found))
		gb_info("cannot write %s: %s; the speeds will be measured again", memo.path,
			strerror(errno));
	free(memo.path);

	/* A speed that is given stands for both ways of crossing the link. */
	if (speeds->link)
		speeds->fetch = speeds->link;
	else
		speeds->fetch = found.fetch ? min_size(found.fetch, found.link) : found.link;
	speeds->link = speeds->link ? speeds->link : found.link;
	speeds->ram = speeds->ram ? speeds->ram : found.ram;
	speeds->vram = speeds->vram ? speeds->vram : vram_speed(dev);
	speeds->cycles = cycles(dev);
	return speeds->link && speeds->ram;
}
