#include "runtime/serve/api/body.h"

#include <errno.h>
#include <stdlib.h>

enum {
    // What Jansson allocates for each, at most
    OBJECT_BYTES = 208,
    ARRAY_BYTES = 128,
    STRING_BYTES = 80,
    MEMBER_BYTES = 16, // beside its name and its value
    ITEM_BYTES = 48,   // as much as a number takes

    FREE_TREE_BYTES = 16 << 20,
    TREE_BYTES_PER_BYTE = 8,
};

// Returns the place of the closing quote, or the end.
static size_t skip_string(ByteView text, size_t at) {
    for (at++; at < text.size && text.bytes[at] != '"'; at++) at += text.bytes[at] == '\\';
    return at < text.size ? at : text.size;
}

// Estimates the size of the tree, and overwrites with spaces what is inside a `metadata` that is not kept.
static size_t measure_and_blank(ByteBuffer *body, bool keeps_metadata) {
    ByteView text = bytes_view(body);
    size_t bytes = text.size, depth = 0, last_string = 0, blank_from = 0, bytes_before = 0;
    for (size_t at = 0; at < text.size; at++) {
        uint8_t byte = text.bytes[at];
        if (byte == '"') last_string = at, at = skip_string(text, at), bytes += STRING_BYTES;
        else if (byte == ',' || byte == ':') bytes += byte == ',' ? ITEM_BYTES : MEMBER_BYTES;
        else if (byte == '{' || byte == '[') {
            bytes += byte == '{' ? OBJECT_BYTES : ARRAY_BYTES;
            if (++depth == 2 && !keeps_metadata &&
                bytes_start_with(bytes_between(text, last_string, at), BYTES_OF("\"metadata\"")))
                blank_from = at + 1, bytes_before = bytes;
        } else if ((byte == '}' || byte == ']') && depth-- == 2 && blank_from) {
            memset(body->bytes + blank_from, ' ', at - blank_from);
            bytes = bytes_before, blank_from = 0;
        }
    }
    return bytes;
}

// Jansson does not always tell a lack of memory from bad syntax, so the memory is asked for beforehand too.
static bool has_memory(size_t bytes) {
    void *volatile trial = malloc(bytes);
    bool has = trial != NULL;
    free(trial);
    return has;
}

static void explain(const json_error_t *problem, Refusal *refusal) {
    enum json_error_code code = json_error_code(problem);
    if (errno == ENOMEM) refusal_out_of_memory(refusal);
    else if (code == json_error_numeric_overflow)
        error_set(&refusal->error, "the number before byte %d does not fit 64 bits with a sign", problem->position);
    else error_set(&refusal->error, "the body is not JSON: %s, at byte %d", problem->text, problem->position);
}

json_t *body_parse(ByteBuffer *body, bool keeps_metadata, Refusal *refusal) {
    size_t tree_bytes = measure_and_blank(body, keeps_metadata),
           limit = FREE_TREE_BYTES + TREE_BYTES_PER_BYTE * body->size;
    if (tree_bytes > limit)
        return error_set(&refusal->error,
                         "the body has too many values: parsed, it would take %zu MiB, and %zu are allowed",
                         tree_bytes >> 20, limit >> 20),
               NULL;
    if (!has_memory(tree_bytes + 2 * body->size + 1)) return refusal_out_of_memory(refusal), NULL;
    json_error_t problem;
    errno = 0;
    json_t *object = json_loadb(body->size ? (const char *)body->bytes : "", body->size,
                                JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &problem);
    if (!keeps_metadata) json_object_del(object, "metadata");
    if (json_is_object(object)) return object;
    if (object) error_set(&refusal->error, "the body must be a JSON object");
    else explain(&problem, refusal);
    json_decref(object);
    return NULL;
}
