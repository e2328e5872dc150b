#include "ollama_store.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define MODEL_LAYER "\"application/vnd.ollama.image.model\""
#define DIGEST_LENGTH 64
#define MANIFEST_MAX (64 * KiB)
#define NAME_MAX_BYTES 512

/* "[HOST/][NAMESPACE/]MODEL[:TAG]" as "HOST/NAMESPACE/MODEL/TAG". */
static void spell_out(const char *name, char full[NAME_MAX_BYTES])
{
	static const char *const defaults[] = { "registry.ollama.ai/library/",
						"registry.ollama.ai/" };
	const char *tag = strchrnul(basename(name), ':');
	size_t slashes = 0;

	for (const char *at = name; *at; at++)
		slashes += *at == '/';
	snprintf(full, NAME_MAX_BYTES, "%s%.*s/%s",
		 slashes < ARRAY_SIZE(defaults) ? defaults[slashes] : "", (int)(tag - name), name,
		 *tag ? tag + 1 : "latest");
}

/* Names are in any case, so the manifests are listed. Returns an fd, or -1 with errno. */
static int open_manifest(const char *store, const char *full)
{
	char pattern[2 * PATH_MAX + 32], *end = pattern;
	size_t skipped = strlen(store) + strlen("/manifests/");
	int fd = -1, err = ENOENT;
	glob_t found;

	for (const char *at = store; *at && at < store + PATH_MAX; *end++ = *at++)
		if (strchr("*?[\\", *at))
			*end++ = '\\';
	memcpy(end, "/manifests", sizeof("/manifests"));
	if (access(store, X_OK) && errno == EACCES)
		return -1;
	memcpy(end + strlen(end), "/*/*/*/*", sizeof("/*/*/*/*"));
	if (!glob(pattern, 0, NULL, &found)) {
		for (size_t i = 0; i < found.gl_pathc && fd < 0; i++) {
			if (strcasecmp(found.gl_pathv[i] + skipped, full) != 0)
				continue;
			fd = open(found.gl_pathv[i], O_RDONLY | O_CLOEXEC | O_NONBLOCK);
			err = errno;
		}
		globfree(&found);
	}
	errno = err;
	return fd;
}

/* A layer is a JSON object with none inside it, and its digest is its blob's name. */
static const char *digest_in(char *manifest)
{
	char *layer = strstr(manifest, MODEL_LAYER), *digest;

	if (!layer)
		return NULL;
	*strchrnul(layer, '}') = '\0';
	layer = strrchr(manifest, '{');
	digest = layer ? strstr(layer, "\"digest\"") : NULL;
	digest = digest ? strstr(digest, "\"sha256:") : NULL;
	if (!digest)
		return NULL;
	digest += strlen("\"sha256:");
	return strspn(digest, "0123456789abcdef") == DIGEST_LENGTH ? digest : NULL;
}

static bool find_blob(const char *store, int fd, char path[PATH_MAX])
{
	static char manifest[MANIFEST_MAX];
	ssize_t length = read(fd, manifest, sizeof(manifest) - 1);
	const char *digest;

	close(fd);
	manifest[length > 0 ? length : 0] = '\0';
	digest = digest_in(manifest);
	return digest && snprintf(path, PATH_MAX, "%s/blobs/sha256-%.*s", store, DIGEST_LENGTH,
				  digest) < PATH_MAX;
}

bool gb_ollama_find(const char *name, char path[PATH_MAX], char error[GB_ERROR_MAX])
{
	const char *chosen = getenv("OLLAMA_MODELS"), *home = getenv("HOME");
	char own[PATH_MAX], full[NAME_MAX_BYTES];
	/* The user's own, the installer's service's, and those of distributions' services. */
	const char *const stores[] = { chosen && *chosen ? chosen : own,
				       "/usr/share/ollama/.ollama/models", "/var/lib/ollama",
				       "/var/lib/ollama/.ollama/models" };
	size_t count = stores[0] == chosen ? 1 : ARRAY_SIZE(stores);

	snprintf(own, sizeof(own), "%s/.ollama/models", home ? home : "");
	spell_out(name, full);
	snprintf(error, GB_ERROR_MAX,
		 "%.200s: no such file, and ollama has no such model; if its models are in an "
		 "unusual place, set OLLAMA_MODELS",
		 name);
	for (size_t i = 0; i < count; i++) {
		int fd = open_manifest(stores[i], full);

		if (fd < 0 && errno == EACCES)
			snprintf(error, GB_ERROR_MAX,
				 "%.200s: no such file, and no permission to look for it in %.200s",
				 name, stores[i]);
		if (fd < 0)
			continue;
		snprintf(error, GB_ERROR_MAX, "%.200s: ollama's manifest names no GGUF file", name);
		return find_blob(stores[i], fd, path);
	}
	return false;
}
