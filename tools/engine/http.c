#include "http.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>
#include <unistd.h>

static bool send_all(int fd, const char *text)
{
	for (ssize_t sent; *text; text += sent) {
		sent = send(fd, text, strlen(text), MSG_NOSIGNAL);
		if (sent <= 0)
			return false;
	}
	return true;
}

/* In version 1.0, the answer is not cut into chunks, and ends with the connection. */
int gb_http_send(const char *socket_path, const char *key, const char *path, const char *json)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	char head[256];

	snprintf(address.sun_path, sizeof(address.sun_path), "%s", socket_path);
	snprintf(
		head, sizeof(head),
		"%s %s HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n"
		"Connection: close\r\nContent-Type: application/json\r\nContent-Length: %zu\r\n\r\n",
		json ? "POST" : "GET", path, key, json ? strlen(json) : 0);
	if (fd >= 0 && (connect(fd, (struct sockaddr *)&address, sizeof(address)) ||
			!send_all(fd, head) || (json && !send_all(fd, json)))) {
		close(fd);
		return -1;
	}
	return fd;
}

char *gb_http_receive(int fd, unsigned int seconds)
{
	struct timeval limit = { .tv_sec = seconds };
	FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
	char *text = NULL, *body = NULL;
	size_t capacity = 0;

	if (!file) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	if (getdelim(&text, &capacity, '\0', file) > 0 && !ferror(file) &&
	    (starts_with(text, "HTTP/1.1 200") || starts_with(text, "HTTP/1.0 200")))
		body = strstr(text, "\r\n\r\n");
	body = body ? strdup(body + strlen("\r\n\r\n")) : NULL;
	free(text);
	fclose(file);
	return body;
}
