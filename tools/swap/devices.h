/* The block devices that the server's parts are attached as. A function that fails has said why. */
#ifndef GB_SWAP_DEVICES_H
#define GB_SWAP_DEVICES_H

#include "../../swap/contract.h"
#include "state.h"

struct gb_swap_device {
	int part;
	char path[32];
	size_t size, used;
	int priority;
	bool active; /* as swap */
};

struct gb_swap_devices {
	struct gb_swap_device list[GB_SWAP_PARTS]; /* the least used first */
	size_t count, size;
	size_t gpu;
	/* Of the machine's other swap. zram has no room to offer: it is RAM. */
	size_t other_room;
	int other_priority; /* the highest */
};

/* Those that this command attached, and that nobody has attached to anything else since. */
struct gb_swap_devices gb_swap_list(void);

/* Attaches a part as a device that was free, formats that, and turns it on. */
bool gb_swap_attach(int part, int priority, size_t gpu);

/* Turns it off and disconnects it. On failure it stays as it was. */
bool gb_swap_detach(const struct gb_swap_device *device);

#endif
