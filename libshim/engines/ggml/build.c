#include "engines/ggml/build.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "accel/accel.h"
#include "base/loader.h"
#include "base/log.h"
#include "engines/ggml/ggml.h"
#include "host/memo.h"

/* Set once, and never freed. */
static char *_Atomic memo;
static atomic_bool failed;

static int stat_backend(struct dl_phdr_info *info, size_t size, void *file)
{
	(void)size;
	return starts_with(basename(info->dlpi_name), "libggml-cuda") &&
	       !stat(info->dlpi_name, file);
}

/* The file that holds the kernels stands for the build. A new GreenBoost tries each build again. */
void gb_ggml_identify_build(void)
{
	char *path, *none = NULL;
	struct stat file;

	if (memo || (!dl_iterate_phdr(stat_backend, &file) && stat("/proc/self/exe", &file)))
		return;
	path = gb_memo_path("failed-%s-%lld-%lld", GB_VERSION, (long long)file.st_size,
			    (long long)file.st_mtime);
	if (!atomic_compare_exchange_strong(&memo, &none, path))
		free(path);
}

bool gb_ggml_claim_notice(void)
{
	static atomic_bool claimed;

	return !atomic_exchange(&claimed, true);
}

void gb_ggml_build_fails(const char *cause)
{
	bool remembered;

	if (atomic_exchange(&failed, true))
		return;
	remembered = memo && gb_memo_write(memo, "The fast path failed on this build of ggml. "
						 "Remove this file to have it tried again.\n");
	gb_log(gb_ggml_claim_notice() ? GB_LOG_NOTICE : GB_LOG_INFO,
	       "%s, so spilled weights are read slowly%s", cause,
	       remembered ? "; from now on this build keeps its own offload where it can" : "");
}

bool gb_ggml_build_has_failed(void)
{
	gb_ggml_identify_build();
	return failed || (memo && !access(memo, F_OK));
}

bool gb_ggml_is_foreign(void)
{
	const char *(*name)(const void *) = gb_lookup(RTLD_DEFAULT, "ggml_get_name");
	static const struct {
		struct gb_ggml_tensor tensor;
		char rest[256];
	} empty;

	return name && name(&empty) != empty.tensor.name;
}

void gb_ggml_start_fast_path(void)
{
	static const struct gb_adapter adapter = { "mul_mat", gb_ggml_build_fails };

	gb_ggml_identify_build();
	gb_accel_register(&adapter);
}
