/*
 * Where --stats goes. A file is replaced. A pipe, a device, or a file that the process has open as
 * it has /dev/stderr, is added to. Both functions return 0 or an errno, and neither waits for long.
 */
#ifndef GB_SUMMARY_H
#define GB_SUMMARY_H

/* Before a run: checks that a summary can be written, and clears that of an earlier run away. */
int gb_summary_prepare(const char *path);

int gb_summary_write(const char *path, const char *text);

#endif
