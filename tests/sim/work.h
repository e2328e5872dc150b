/*
 * Device work. Nothing runs when it is submitted: it waits in a list, with the work that must
 * precede it, until something synchronises. A graph is such a list too.
 */
#ifndef SIM_WORK_H
#define SIM_WORK_H

#include <pthread.h>

#include "sim/sim.h"

/* Names one piece of work in a list. 0 is "nothing", and is always done. */
typedef uint64_t sim_mark;

struct sim_work {
	/* NULL for work that only joins two others. May fault. */
	void (*run)(void *data);
	void *data; /* owned, and free of pointers to itself */
	size_t size;
	CUcontext ctx;
	sim_mark after[2];
	bool done;
	bool running; /* a host function, on @thread */
	pthread_t thread;
};

struct sim_work_list {
	struct sim_work *items;
	size_t count, capacity;
	sim_mark retired; /* items[0] has the mark after this one */
};

/* What the GPUs have been given. */
extern struct sim_work_list sim_queue;

sim_mark sim_work_add(struct sim_work_list *list, struct sim_work work);
/* A mark that comes after both. */
sim_mark sim_work_join(struct sim_work_list *list, CUcontext ctx, sim_mark a, sim_mark b);
void sim_work_clear(struct sim_work_list *list);

/* Appends a copy of a graph, to start after @start. Returns what to add to the graph's marks. */
sim_mark sim_work_splice(struct sim_work_list *list, const struct sim_work_list *graph,
			 sim_mark start);

/*
 * These run what they must, and some of the rest, in a random order that CUDA would allow. While
 * they wait for a host function that blocks, other threads can call the driver.
 */
void sim_run_until(sim_mark mark);
/* The same without that wait. False if it would have been needed. */
bool sim_try_until(sim_mark mark);
void sim_run_context(CUcontext ctx);
/* A mark that comes after all the work of @ctx. */
sim_mark sim_context_mark(CUcontext ctx);

/* As the function of a piece of work, this calls the struct sim_host_call that is its data. */
struct sim_host_call {
	void (*fn)(void *data);
	void *data;
};

void sim_run_host_call(void *call);

#endif
