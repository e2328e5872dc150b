/* ollama's service, as systemd describes it. Each call that can fail says why itself. */
#ifndef GB_SERVICE_H
#define GB_SERVICE_H

#include "base/util.h"

#define GB_UNIT "ollama.service"

struct gb_service {
	bool exists, running;
	unsigned long pid; /* of its main process, or 0 */
	char user[256];	   /* empty for root */
	/* Its Environment=, each "NAME=value" with a 0 after it. An empty one ends them. */
	char environment[16 * KiB];
};

bool gb_service_ask(struct gb_service *service);

/* NULL if the unit does not set it. */
const char *gb_service_variable(const struct gb_service *service, const char *name);

/* Has systemd read the unit's files again. */
bool gb_service_reload(void);
bool gb_service_restart(void);

/* Waits for ollama to be running steadily with @library, or with NULL just running. 0, or its pid.
 */
unsigned long gb_service_await(const char *library);

#endif
