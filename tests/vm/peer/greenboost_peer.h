/* SPDX-License-Identifier: GPL-2.0 */
/*
 * A module for the tests only, which does to a buffer what other drivers would. An open file holds
 * one thing until it is closed. pread() and pwrite() reach the memory of an import or a pin.
 */
#ifndef GREENBOOST_PEER_H
#define GREENBOOST_PEER_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define PEER_DEVICE "/dev/greenboost_peer"

/* Attaches and maps. Gives EMSGSIZE if a segment is longer than the device can take. */
struct peer_import {
	__s32 fd;
	__u32 max_segment;
};

/* Pins as NVIDIA's driver does when it registers host memory. */
struct peer_pin {
	__u64 address;
	__u64 size;
};

#define PEER_IMPORT _IOW('p', 1, struct peer_import)
#define PEER_PIN _IOW('p', 2, struct peer_pin)
/* Holds one small page in every free 2 MiB, except in as many as the argument says. */
#define PEER_FRAGMENT _IO('p', 3)
/* Returns how many of the pinned small pages are on the NUMA node that the argument gives. */
#define PEER_COUNT_ON_NODE _IO('p', 4)

#endif
