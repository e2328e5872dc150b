#include "base/shortage.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

_Thread_local unsigned int gb_shortages;

void gb_note_failure(int err)
{
	gb_shortages += err == EMFILE || err == ENFILE || err == ENOMEM;
}

int gb_descriptor_shortage(void)
{
	int fd = open("/", O_PATH | O_CLOEXEC);

	if (fd < 0)
		return errno == EMFILE || errno == ENFILE ? errno : 0;
	close(fd);
	return 0;
}
