// What a spec says of tensors' names: their other spellings, and which tensors are skipped.
#include <fnmatch.h>
#include <stdio.h>

#include "compiler/base/text.h"
#include "compiler/spec/spec.h"

typedef struct Respelling {
    const Spec *spec;
    SpellingVisitor *visit;
    void *context;
    int tried;
} Respelling;

// False if the result would be too long to be a name.
static bool replace_all(const char *name, const char *part, const char *spelling, char *to, size_t capacity) {
    for (const char *found; (found = strstr(name, part)); name = found + strlen(part)) {
        size_t length = snprintf(to, capacity, "%.*s%s", (int)(found - name), name, spelling);
        if (length >= capacity) return false;
        to += length, capacity -= length;
    }
    return (size_t)snprintf(to, capacity, "%s", name) < capacity;
}

static bool respell(Respelling *respelling, const char *name, int first_rule) {
    enum { MOST_SPELLINGS = 1024, LONGEST_NAME = 1024 };
    if (respelling->visit(name, respelling->context)) return true;
    if (++respelling->tried > MOST_SPELLINGS) fatal("'spellings' give '%s' more than %d names", name, MOST_SPELLINGS);
    for (int i = first_rule; i < respelling->spec->spellings.count; i++) {
        const char *part = respelling->spec->spellings.items[i].part;
        char other[LONGEST_NAME];
        if (*part && strstr(name, part) &&
            replace_all(name, part, respelling->spec->spellings.items[i].spelling, other, sizeof other) &&
            respell(respelling, other, i + 1))
            return true;
    }
    return false;
}

void spec_visit_spellings(const Spec *spec, const char *name, SpellingVisitor *visit, void *context) {
    respell(&(Respelling){spec, visit, context, 0}, name, 0);
}

typedef struct Collected {
    Arena *arena;
    StringList names;
} Collected;

static bool collect(const char *name, void *context) {
    Collected *collected = context;
    if (!text_is_among(name, collected->names))
        PUSH(collected->arena, collected->names, arena_copy(collected->arena, name, strlen(name)));
    return false;
}

StringList spec_spellings_of(Arena *arena, const Spec *spec, const char *path) {
    Collected collected = {.arena = arena};
    spec_visit_spellings(spec, path, collect, &collected);
    return collected.names;
}

static bool any_matches(YamlList patterns, const char *name) {
    FOR_EACH (pattern, patterns)
        if (fnmatch(pattern->scalar.text, name, 0) == 0) return true;
    return false;
}

bool spec_is_tower(const Spec *spec, const char *tensor) {
    return any_matches(spec->towers, tensor);
}

bool spec_ignores(const Spec *spec, const char *tensor) {
    return any_matches(spec->ignored, tensor) || spec_is_tower(spec, tensor);
}
