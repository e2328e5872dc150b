/*
 * Puts all work that uses the shim's buffers into one order, whichever streams it is on. Work in
 * a capture is ordered within that capture; the launch of the graph then takes a turn as a whole.
 */
#ifndef GB_LANE_H
#define GB_LANE_H

#include "accel/branch.h"

/* Each has staging buffers of its own. */
enum gb_staged {
	GB_STAGED_MATRICES,
	GB_STAGED_EXPERTS,
	GB_STAGED_KINDS,
};

/* The expert cache's work that runs beside the program's. experts/cache.c has its order. */
struct gb_aside {
	struct gb_side_stream upkeep;	/* scores, the choice of guesses, and gb_commit */
	struct gb_side_stream guessing; /* gb_speculate */
	unsigned long routed;		/* the turn of the router from which @upkeep forked last */
	CUresult lapse;			/* why a table or the errand is untrue, if one is */
};

struct gb_lane_capture {
	cuuint64_t id;
	unsigned long epoch; /* once that has passed, the capture is over and this is free */
	CUevent last;
	struct gb_named_stream stream; /* of the last turn; it has no handle before the first */
	struct gb_branch branches[GB_STAGED_KINDS];
	struct gb_aside aside;
};

/* All zeros is stopped. */
struct gb_lane {
	CUevent last; /* the end of the last turn outside a capture */
	unsigned long turns;
	bool captured; /* some graph may use the shim's buffers */
	struct gb_aside aside;
	size_t count;
	struct gb_lane_capture *captures;
};

struct gb_turn {
	CUstream stream;
	unsigned long number;		 /* one more than the last turn's */
	struct gb_lane_capture *capture; /* NULL if the stream is not capturing */
	struct gb_aside *aside;		 /* the capture's, or the lane's */
};

/* Makes @stream follow all of that work. */
CUresult gb_aside_join(struct gb_aside *aside, CUstream stream);

CUresult gb_lane_start(struct gb_lane *lane);
void gb_lane_stop(struct gb_lane *lane, bool alive);

/* One turn at a time. Only one that was entered is left; if that fails, a copy may be stale. */
CUresult gb_lane_enter(struct gb_lane *lane, CUstream stream, struct gb_turn *turn);
CUresult gb_lane_leave(struct gb_lane *lane, const struct gb_turn *turn);

/* The capture that @stream is in, if that has had a turn; or NULL. */
struct gb_lane_capture *gb_lane_capture_of(struct gb_lane *lane, CUstream stream);

/* Before @capture ends on @stream: joins what is still loose in it. */
void gb_lane_end_capture(struct gb_lane_capture *capture, CUstream stream);

#endif
