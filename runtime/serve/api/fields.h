// Reading the fields of a request's JSON. A field that is null counts as missing, and a missing one changes nothing.
#pragma once

#include <jansson.h>

#include "runtime/base/bytes.h"
#include "runtime/base/error.h"

// Why a request is refused, in the terms of OpenAI's errors.
typedef struct Refusal {
    int status;       // 400 unless it is set
    const char *code; // may be NULL
    char field[64];   // may be empty
    Error error;
} Refusal;

// For `return REFUSE(...)`.
#define REFUSE(refusal, name, ...) (refusal_name((refusal), (name)), FAIL(&(refusal)->error, __VA_ARGS__))
#define REFUSE_WITH(refusal, number, ...) ((refusal)->status = (number), FAIL(&(refusal)->error, __VA_ARGS__))
void refusal_name(Refusal *refusal, const char *field);
void refusal_out_of_memory(Refusal *refusal);

// These return false. The second is for a part of a conversation that is not text, such as an image.
bool refuse_field(Refusal *refusal, const char *field);
bool refuse_part(Refusal *refusal, const char *field, const json_t *part);

json_t *field_of(const json_t *object, const char *name);
bool has_type(const json_t *object, const char *type);

// Empty for what is no string.
ByteView string_bytes(const json_t *value);

bool field_boolean(const json_t *object, const char *name, bool *value, Refusal *refusal);
bool field_integer(const json_t *object, const char *name, int least, int most, int *value, Refusal *refusal);
bool field_real(const json_t *object, const char *name, double least, double most, float *value, Refusal *refusal);

// Sets `value`, to NULL if the field is missing.
bool field_object(const json_t *object, const char *name, const json_t **value, Refusal *refusal);

// Refuses one with a zero byte in it.
bool field_text(const json_t *object, const char *name, const char **value, Refusal *refusal);

// Refuses any field that is not among `known`, which ends with NULL.
bool fields_are_among(const json_t *object, const char *const *known, Refusal *refusal);

// Rewriting a body. These take over `value`, and NULL counts as a lack of memory.

bool field_set(json_t *body, const char *name, json_t *value, Refusal *refusal);

typedef struct Rename {
    const char *sent, *read;
} Rename;

// The fields that are read under another name than they were sent. It starts zeroed.
typedef struct Renames {
    Rename items[8];
    int count;
} Renames;

// Each puts one field in the place of another. The second keeps its value, and does nothing if it is missing.
bool field_translate(json_t *body, Rename rename, json_t *value, Renames *renames, Refusal *refusal);
bool field_rename(json_t *body, Rename rename, Renames *renames, Refusal *refusal);

// Has a refusal name its field as the client did.
void refusal_undo_renames(Refusal *refusal, const Renames *renames);
