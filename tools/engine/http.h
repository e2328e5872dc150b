/* As much of HTTP as a llama-server on a Unix socket needs. Several requests can be under way. */
#ifndef GB_HTTP_H
#define GB_HTTP_H

#include "base/util.h"

/* Gets @path, or posts @json to it. Returns the connection, or -1. */
int gb_http_send(const char *socket_path, const char *key, const char *path, const char *json);

/*
 * Closes the connection, which may be -1. Returns the body for the caller to free; NULL unless the
 * status is 200, or if the server is silent for @seconds.
 */
char *gb_http_receive(int fd, unsigned int seconds);

#endif
