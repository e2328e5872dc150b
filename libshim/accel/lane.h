/*
 * Puts all work that uses the shim's buffers into one order, whichever streams it is on. Work in
 * a capture is ordered within that capture; the launch of the graph then takes a turn as a whole.
 */
#ifndef GB_LANE_H
#define GB_LANE_H

#include <pthread.h>

#include "accel/branch.h"

/* Each has staging buffers of its own. */
enum gb_staged {
	GB_STAGED_MATRICES,
	GB_STAGED_EXPERTS,
	GB_STAGED_KINDS,
};

/* The work for guesses, which runs beside the program's. See experts/guess.h. */
struct gb_guessing {
	struct gb_side_stream scoring, fetching;
	unsigned long scored; /* the turn from which @scoring forked last */
};

struct gb_lane_capture {
	cuuint64_t id;
	unsigned long epoch; /* once that has passed, the capture is over and this is free */
	CUevent last;
	CUstream stream;  /* of the last turn; NULL before the first */
	pthread_t thread; /* tells per-thread streams apart */
	struct gb_branch branches[GB_STAGED_KINDS];
	struct gb_guessing guessing;
};

/* All zeros is stopped. */
struct gb_lane {
	CUevent last; /* the end of the last turn outside a capture */
	unsigned long turns;
	bool captured; /* some graph may use the shim's buffers */
	struct gb_guessing guessing;
	size_t count;
	struct gb_lane_capture *captures;
};

struct gb_turn {
	CUstream stream;
	unsigned long number;		 /* one more than the last turn's */
	struct gb_lane_capture *capture; /* NULL if the stream is not capturing */
	struct gb_guessing *guessing;	 /* the capture's, or the lane's */
};

/* Makes @stream follow all of that work. */
CUresult gb_guessing_join(struct gb_guessing *guessing, CUstream stream);

CUresult gb_lane_start(struct gb_lane *lane);
void gb_lane_stop(struct gb_lane *lane, bool alive);

/* One turn at a time. Only one that was entered is left. */
CUresult gb_lane_enter(struct gb_lane *lane, CUstream stream, struct gb_turn *turn);
CUresult gb_lane_leave(struct gb_lane *lane, const struct gb_turn *turn);

/* The capture that @stream is in, if that has had a turn; or NULL. */
struct gb_lane_capture *gb_lane_capture_of(struct gb_lane *lane, CUstream stream);

/* Before @capture ends on @stream: joins what is still loose in it. */
void gb_lane_end_capture(struct gb_lane_capture *capture, CUstream stream);

#endif
