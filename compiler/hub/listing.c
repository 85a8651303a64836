#include "compiler/hub/listing.h"

#include <stdlib.h>

#include "compiler/base/text.h"
#include "compiler/gguf/split.h"
#include "runtime/base/bytes.h"
#include "runtime/base/json.h"

enum { MAX_LISTING_BYTES = 16 << 20 };

static bool receive(void *context, int64_t offset, const void *bytes, size_t size) {
    ByteBuffer *body = context;
    if (offset + size > MAX_LISTING_BYTES) return false;
    bytes_append(body, bytes, size);
    return !body->failed;
}

// NULL if the hub gives none.
static json_t *fetch_description(HttpClient *client, const HubRepository *repository) {
    char url[PATH_MAX];
    ByteBuffer body = {0};
    Error ignored;
    bool received = http_description_url(client, repository, url, &ignored) &&
                    http_get(client, url, 0, receive, &body, &ignored) == HTTP_OK && body.size;
    json_t *description = received ? json_parse((const char *)body.bytes, body.size, url, &ignored) : NULL;
    free(body.bytes);
    return description;
}

bool hub_list_gguf_files(HttpClient *client, const HubRepository *repository) {
    json_t *description = fetch_description(client, repository), *file;
    bool is_default = text_equal(repository->revision, HUB_DEFAULT_REVISION), found = false;
    size_t i;
    json_array_foreach (json_object_get(description, "siblings"), i, file) {
        const char *name = json_string_value(json_object_get(file, "rfilename"));
        if (!name || !hub_is_gguf_path(name) || gguf_split_of(name).index) continue;
        fprintf(stderr, "hf:%s/%s%s%s\n", repository->name, name, is_default ? "" : "@",
                is_default ? "" : repository->revision);
        found = true;
    }
    json_decref(description);
    return found;
}
