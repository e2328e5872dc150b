/* Turns swap on and off. Each takes the lock itself, and has said why if it returns false. */
#ifndef GB_SWAP_CONTROL_H
#define GB_SWAP_CONTROL_H

#include "state.h"

enum gb_swap_event {
	GB_SWAP_SLEEP,
	GB_SWAP_WAKE,
	GB_SWAP_POWER,
};

/* If it is on already, takes back what was released. */
bool gb_swap_on(const struct gb_swap_wish *wish);
bool gb_swap_off(void);

/* Gives back at least @size, in whole devices, until the next gb_swap_on(). */
bool gb_swap_release(size_t size);

bool gb_swap_follow(enum gb_swap_event event);

/* For a program that is about to use the GPU: releases all, or tells a user who may not how. */
void gb_swap_make_way(void);

#endif
