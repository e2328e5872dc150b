/* Whether the link to RAM is what limits a program. Pure: it is told the traffic each second. */
#ifndef GB_LINK_H
#define GB_LINK_H

#include "base/util.h"

#define GB_LINK_ADVICE "a smaller batch or image, or quantised weights, would run faster"

/* The host queues a whole step at once, so one second can have all of its traffic, or none. */
#define GB_LINK_SECONDS 8

/* All zeros is idle. */
struct gb_link_load {
	size_t seconds[GB_LINK_SECONDS];
	unsigned int count;
	size_t rate, speed; /* in bytes a second: their mean, and the most in one direction */
};

/* @speed is 0 if it is not known. */
static inline void gb_link_note(struct gb_link_load *load, size_t bytes, size_t speed)
{
	load->seconds[load->count++ % GB_LINK_SECONDS] = bytes;
	load->speed = speed;
	load->rate = 0;
	for (size_t i = 0; i < GB_LINK_SECONDS; i++)
		load->rate += load->seconds[i] / GB_LINK_SECONDS;
}

static inline bool gb_link_is_the_limit(const struct gb_link_load *load)
{
	return load->speed && load->rate > load->speed / 2;
}

#endif
