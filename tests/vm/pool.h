/* What the guest's programs share. Each function fails the case if its call fails. */
#ifndef GB_VM_POOL_H
#define GB_VM_POOL_H

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/check.h"
#include "greenboost_ioctl.h"

#define PAGE ((size_t)GREENBOOST_PAGE_SIZE)
#define SMALL_PAGE ((size_t)4096)
#define SYSFS "/sys/class/misc/greenboost/"
#define PARAMETERS "/sys/module/greenboost/parameters/"

/* A call that must return -1 with exactly this errno. */
#define FAILS(call, error) CHECK_EQ((long)(call) == -1 ? errno : 0, error)

/* For what happens in the background. It gives up after a minute. */
#define AWAIT(condition)                                 \
	for (int polls_ = 0; !(condition); polls_++) {   \
		if (polls_ == 60000)                     \
			FAIL("never true: " #condition); \
		usleep(1000);                            \
	}

/* Opened on first use. */
int device(void);
void close_device(void);
struct greenboost_info info(void);
/* A buffer's fd, or -1 and errno. */
int try_alloc(size_t size);
int alloc(size_t size);
char *map(int fd, size_t size);
void unmap(void *address, size_t size);
/* A buffer that only its mapping keeps alive, as the shim's are. */
char *alloc_mapped(size_t size);

size_t read_number(const char *path);
/* Returns 0, or -1 and errno. */
int try_write(const char *path, const char *text);
int try_resize(size_t size);

/* The pattern differs for each seed and each word. Seed 0 is all zeros. */
void fill(void *address, size_t size, unsigned int seed);
void verify(const void *address, size_t size, unsigned int seed);
/* Only the first word of each small page. */
void fill_sparsely(void *address, size_t size, unsigned int seed);
void verify_sparsely(const void *address, size_t size, unsigned int seed);

/* In the parent, the child's id; in the child, 0. */
pid_t spawn(void);
/* @signal is what must have ended the child, or 0 for success. */
void reap(pid_t child, int signal);
/* The signal that reading @address raises, or 0. */
int signal_from_reading(const char *address);

/* Each returns an open file of the peer module, which holds on until it is closed. */
int open_peer(void);
int import(int fd, unsigned int max_segment);
int pin(void *address, size_t size);
/* The memory as the peer sees it. */
void peer_fill(int peer, size_t size, unsigned int seed);
void peer_verify(int peer, size_t size, unsigned int seed);

#endif
