/*
 * Some of the driver's own libraries give the GPU work on the program's memory through private
 * entry points, which no hook sees. So does code that is bound past the shim (cuda/past_shim.h).
 * The gate cannot hold such work back, so nothing may move in a process that has loaded either. A
 * drain does wait for it, so freed memory can still be released.
 */
#ifndef GB_UNSEEN_H
#define GB_UNSEEN_H

/*
 * What one such library is for, or NULL if none is loaded. Under gb_core_lock. It is cheap unless a
 * library has been loaded or unloaded since the last call.
 */
const char *gb_unseen_worker(void);

#endif
