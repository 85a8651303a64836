#include "runtime/serve/api/fields.h"

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/json.h"
#include "runtime/base/numbers.h"

void refusal_name(Refusal *refusal, const char *field) {
    snprintf(refusal->field, sizeof refusal->field, "%s", field);
}

void refusal_out_of_memory(Refusal *refusal) {
    *refusal = (Refusal){503, .error = {"out of memory"}};
}

bool refuse_field(Refusal *refusal, const char *field) {
    refusal->code = "unsupported_parameter";
    return REFUSE(refusal, field, "'%.100s' is not supported, and might change the answer", field);
}

bool refuse_part(Refusal *refusal, const char *field, const json_t *part) {
    const char *type = json_string_value(field_of(part, "type"));
    return REFUSE(refusal, field,
                  "a part of '%s' with the type '%.100s' is not text, and this server reads no images, audio, video or "
                  "files",
                  field, type ? type : "");
}

json_t *field_of(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

bool has_type(const json_t *object, const char *type) {
    return json_is_text(field_of(object, "type"), type);
}

ByteView string_bytes(const json_t *value) {
    return json_is_string(value) ? (ByteView){(const uint8_t *)json_string_value(value), json_string_length(value)}
                                 : BYTES_OF("");
}

bool field_boolean(const json_t *object, const char *name, bool *value, Refusal *refusal) {
    const json_t *given = field_of(object, name);
    if (given && !json_is_boolean(given)) return REFUSE(refusal, name, "'%s' must be true or false", name);
    if (given) *value = json_is_true(given);
    return true;
}

static bool is_within(const json_t *given, double least, double most) {
    return json_is_number(given) && json_number_value(given) >= least && json_number_value(given) <= most;
}

bool field_integer(const json_t *object, const char *name, int least, int most, int *value, Refusal *refusal) {
    const json_t *given = field_of(object, name);
    if (given && !(is_within(given, least, most) && json_number_value(given) == floor(json_number_value(given))))
        return REFUSE(refusal, name, "'%s' must be a whole number from %d to %d", name, least, most);
    if (given) *value = (int)json_number_value(given);
    return true;
}

bool field_real(const json_t *object, const char *name, double least, double most, float *value, Refusal *refusal) {
    const json_t *given = field_of(object, name);
    if (given && !is_within(given, least, most))
        return REFUSE(refusal, name, "'%s' must be a number from %g to %g", name, least, most);
    if (given) *value = (float)json_number_value(given);
    return true;
}

bool field_object(const json_t *object, const char *name, const json_t **value, Refusal *refusal) {
    *value = field_of(object, name);
    return !*value || json_is_object(*value) || REFUSE(refusal, name, "'%s' must be an object", name);
}

bool field_text(const json_t *object, const char *name, const char **value, Refusal *refusal) {
    const json_t *given = field_of(object, name);
    if (given && (!json_is_string(given) || strlen(json_string_value(given)) != json_string_length(given)))
        return REFUSE(refusal, name, "'%s' must be a string", name);
    if (given) *value = json_string_value(given);
    return true;
}

bool fields_are_among(const json_t *object, const char *const *known, Refusal *refusal) {
    const char *name;
    json_t *value;
    json_object_foreach ((json_t *)object, name, value) {
        const char *const *match = known;
        while (*match && strcmp(*match, name) != 0) match++;
        if (!*match && !json_is_null(value)) return refuse_field(refusal, name);
    }
    return true;
}

// Rewriting

bool field_set(json_t *body, const char *name, json_t *value, Refusal *refusal) {
    return json_object_set_new(body, name, value) == 0 || FAIL(&refusal->error, "out of memory");
}

bool field_translate(json_t *body, Rename rename, json_t *value, Renames *renames, Refusal *refusal) {
    const json_t *other = field_of(body, rename.read);
    if (value && other && !json_equal(value, other))
        return json_decref(value),
               REFUSE(refusal, rename.sent, "'%s' and '%s' mean the same, but differ", rename.sent, rename.read);
    assert(renames->count < (int)COUNT_OF(renames->items));
    renames->items[renames->count++] = rename;
    json_object_del(body, rename.sent);
    return field_set(body, rename.read, value, refusal);
}

bool field_rename(json_t *body, Rename rename, Renames *renames, Refusal *refusal) {
    json_t *value = field_of(body, rename.sent);
    return !value || field_translate(body, rename, json_incref(value), renames, refusal);
}

void refusal_undo_renames(Refusal *refusal, const Renames *renames) {
    for (const Rename *rename = renames->items; rename < renames->items + renames->count; rename++) {
        if (strcmp(refusal->field, rename->read) != 0) continue;
        char quoted[sizeof refusal->field + 2];
        int size = snprintf(quoted, sizeof quoted, "'%s'", rename->read);
        Error said = refusal->error;
        const char *found = strstr(said.message, quoted);
        if (found)
            error_set(&refusal->error, "%.*s'%s'%s", (int)(found - said.message), said.message, rename->sent,
                      found + size);
        refusal_name(refusal, rename->sent);
        return;
    }
}
