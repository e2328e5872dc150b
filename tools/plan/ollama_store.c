#include "ollama_store.h"

#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "ollama_manifest.h"

#define NAME_MAX_BYTES 512
/* These are one host. The older layout files its models under the second. */
#define HOST "ollama.com/"
#define OLD_HOST "registry.ollama.ai/"

/* "[HOST/][NAMESPACE/]MODEL[:TAG]" as "HOST/NAMESPACE/MODEL/TAG". */
static void spell_out(const char *name, char full[NAME_MAX_BYTES])
{
	static const char *const defaults[] = { HOST "library/", HOST };
	const char *tag = strchrnul(basename(name), ':');
	size_t slashes = 0;

	for (const char *at = name; *at; at++)
		slashes += *at == '/';
	snprintf(full, NAME_MAX_BYTES, "%s%.*s/%s",
		 slashes < ARRAY_SIZE(defaults) ? defaults[slashes] : "", (int)(tag - name), name,
		 *tag ? tag + 1 : "latest");
}

static const char *without_usual_host(const char *full)
{
	if (!strncasecmp(full, HOST, strlen(HOST)))
		return full + strlen(HOST);
	return strncasecmp(full, OLD_HOST, strlen(OLD_HOST)) ? full : full + strlen(OLD_HOST);
}

/* Case does not count, and the newer layout writes the colon before a host's port as %3A. */
static bool is_named(const char *stored, const char *full)
{
	stored = without_usual_host(stored);
	for (full = without_usual_host(full); *full; full++) {
		if (*full == ':' && !strncasecmp(stored, "%3A", strlen("%3A")))
			stored += strlen("%3A");
		else if (strncasecmp(stored++, full, 1) != 0)
			return false;
	}
	return !*stored;
}

/* A name has many spellings, so the manifests are listed. */
static bool find_manifest(const char *store, const char *layout, const char *full,
			  char path[PATH_MAX])
{
	char pattern[2 * PATH_MAX + 32], *end = pattern;
	size_t skipped = strlen(store) + strlen(layout);
	bool found = false;
	glob_t all;

	for (const char *at = store; *at && at < store + PATH_MAX; *end++ = *at++)
		if (strchr("*?[\\", *at))
			*end++ = '\\';
	snprintf(end, sizeof(pattern) - (size_t)(end - pattern), "%s*/*/*/*", layout);
	if (glob(pattern, 0, NULL, &all))
		return false;
	for (size_t i = 0; i < all.gl_pathc && !found; i++)
		found = is_named(all.gl_pathv[i] + skipped, full) &&
			snprintf(path, PATH_MAX, "%s", all.gl_pathv[i]) < PATH_MAX;
	globfree(&all);
	return found;
}

bool gb_ollama_find(const char *name, char path[PATH_MAX], char error[GB_ERROR_MAX])
{
	const char *chosen = getenv("OLLAMA_MODELS"), *home = getenv("HOME");
	char own[PATH_MAX], manifest[PATH_MAX], full[NAME_MAX_BYTES];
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
		/* A store can have both layouts, and then ollama goes by the newer one. */
		if (find_manifest(stores[i], "/manifests-v2/", full, manifest) ||
		    find_manifest(stores[i], "/manifests/", full, manifest))
			return gb_ollama_follow(stores[i], manifest, path, error);
		if (access(stores[i], X_OK) && errno == EACCES)
			snprintf(error, GB_ERROR_MAX,
				 "%.200s: no such file, and no permission to look for it in %.200s",
				 name, stores[i]);
	}
	return false;
}
