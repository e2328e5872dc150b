/* RAM from a memfd: for drivers that cannot allocate it, and hosts that cannot load the module. */
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tiers/registered.h"
#include "base/file.h"

static CUresult create(struct gb_backing *backing)
{
	int fd, err;

	if (!gb_file_may_reach(backing->size))
		return CUDA_ERROR_OUT_OF_MEMORY;
	fd = memfd_create("greenboost", MFD_CLOEXEC);
	if (fd < 0)
		return errno == ENOSYS || errno == EPERM ? CUDA_ERROR_NOT_SUPPORTED :
							   CUDA_ERROR_OUT_OF_MEMORY;

	/* Now, so that a shortage is an error here and not a SIGBUS later. */
	do
		err = fallocate(fd, 0, 0, (off_t)backing->size);
	while (err && errno == EINTR);
	if (err) {
		close(fd);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	return gb_registered_adopt(backing, fd);
}

const struct gb_tier gb_tier_memfd = {
	.name = "memfd",
	.registered = true,
	.create = create,
	.map = gb_registered_map,
	.unmap = gb_registered_unmap,
	.destroy = gb_registered_destroy,
};
