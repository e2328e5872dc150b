#include "hardware.h"

#include <stdio.h>
#include <string.h>
#include <sys/utsname.h>

#include "../cards.h"
#include "base/file.h"
#include "base/thread.h"
#include "budget/headroom.h"
#include "host/hostmem.h"

/* The name of a processor is among its first lines. */
#define CPUINFO_LINES 8

static void describe_gpu(void *data)
{
	struct gb_hardware *hardware = data;
	struct gb_pci_link slot;
	struct gb_card card;

	if (gb_card_start() || !gb_card_describe(&card, 0))
		return;
	gb_card_name(0, hardware->gpu, sizeof(hardware->gpu));
	hardware->vram = card.total;
	hardware->link = gb_pci_link("", card.bus_id, "max");
	slot = gb_pci_link("", card.bus_id, "../max");
	if (slot.generation && slot.generation < hardware->link.generation)
		hardware->link.generation = slot.generation;
	if (slot.width && slot.width < hardware->link.width)
		hardware->link.width = slot.width;
}

struct gb_hardware gb_hardware(void)
{
	struct gb_hardware hardware = { .ram = gb_host_meminfo("", "MemTotal:"),
					.threads = gb_processors() };
	struct utsname system;
	char line[256];

	gb_ask_apart(describe_gpu, &hardware, sizeof(hardware));
	if (!gb_read_line("/sys/module/nvidia/version", 0, hardware.driver,
			  sizeof(hardware.driver)))
		hardware.driver[0] = '\0';
	for (int i = 0; i < CPUINFO_LINES && gb_read_line("/proc/cpuinfo", i, line, sizeof(line));
	     i++)
		if (starts_with(line, "model name") && strstr(line, ": "))
			snprintf(hardware.processor, sizeof(hardware.processor), "%.90s",
				 strstr(line, ": ") + 2);
	if (!uname(&system))
		snprintf(hardware.kernel, sizeof(hardware.kernel), "%s", system.release);
	return hardware;
}
