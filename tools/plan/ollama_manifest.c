/*
 * A manifest lists a model's layers, and each layer is a file in blobs/ that is named after its
 * digest. Newer ones can instead list other manifests, one for each runner that the model is
 * published for. Such an entry is either the manifest itself or its digest.
 */
#include "ollama_manifest.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "json.h"

#define MODEL_LAYER "application/vnd.ollama.image.model"
#define DIGEST_START "\"sha256:"
#define DIGEST_LENGTH 64
/* A model for MLX has a layer for each tensor. */
#define MANIFEST_MAX (16 * MiB)

/* For the caller to free, or NULL with errno. */
static char *read_text(const char *path)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char *text;

	if (fd < 0)
		return NULL;
	text = calloc(1, MANIFEST_MAX + 1);
	if (text && read(fd, text, MANIFEST_MAX) < 0) {
		free(text);
		text = NULL;
	}
	close(fd);
	return text;
}

static bool blob_of(const char *store, const char *entry, char path[PATH_MAX])
{
	const char *digest = gb_json_member(entry, "digest");

	if (!digest || !starts_with(digest, DIGEST_START))
		return false;
	digest += strlen(DIGEST_START);
	return strspn(digest, "0123456789abcdef") == DIGEST_LENGTH &&
	       snprintf(path, PATH_MAX, "%s/blobs/sha256-%.*s", store, DIGEST_LENGTH, digest) <
		       PATH_MAX;
}

static bool in_layers(const char *store, const char *manifest, char path[PATH_MAX])
{
	const char *layers = gb_json_member(manifest, "layers");

	for (const char *layer = gb_json_first(layers); layer; layer = gb_json_next(layer))
		if (gb_json_is(gb_json_member(layer, "mediaType"), MODEL_LAYER))
			return blob_of(store, layer, path);
	return false;
}

static bool in_entry(const char *store, const char *entry, char path[PATH_MAX])
{
	char *text;
	bool found;

	if (in_layers(store, entry, path))
		return true;
	text = blob_of(store, entry, path) ? read_text(path) : NULL;
	found = in_layers(store, gb_json_document(text), path);
	free(text);
	return found;
}

/* ollama prefers the entry for llama.cpp. It pulls only one, so the others may be missing. */
static bool in_list(const char *store, const char *manifest, char path[PATH_MAX])
{
	const char *list = gb_json_member(manifest, "manifests");

	for (const char *entry = gb_json_first(list); entry; entry = gb_json_next(entry))
		if (gb_json_is(gb_json_member(entry, "runner"), "llamacpp") &&
		    in_entry(store, entry, path))
			return true;
	for (const char *entry = gb_json_first(list); entry; entry = gb_json_next(entry))
		if (in_entry(store, entry, path))
			return true;
	return false;
}

bool gb_ollama_follow(const char *store, const char *manifest, char path[PATH_MAX],
		      char error[GB_ERROR_MAX])
{
	char *text = read_text(manifest);
	const char *document = gb_json_document(text);
	bool found = in_layers(store, document, path) || in_list(store, document, path);

	if (!text)
		snprintf(error, GB_ERROR_MAX, "cannot read ollama's manifest %.300s: %s", manifest,
			 strerror(errno));
	else if (!document)
		snprintf(error, GB_ERROR_MAX,
			 "ollama's manifest %.300s is damaged; pull the model again", manifest);
	else if (!found)
		snprintf(error, GB_ERROR_MAX,
			 "ollama's manifest %.300s names no GGUF file that has been pulled; plan "
			 "cannot estimate a model for MLX or one in the cloud",
			 manifest);
	free(text);
	return found;
}
