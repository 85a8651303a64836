#include "compiler/spec/parallel_spec.h"

#include "compiler/base/text.h"
#include "runtime/base/count.h"

enum { TENSOR, PIPELINE, EXPERTS, DEGREE_COUNT };

static const char *names[DEGREE_COUNT] = {"tensor", "pipeline", "experts"};

// `degrees` is 0 where none has been given.
static Parallelism parallelism_of(const int degrees[DEGREE_COUNT]) {
    int given[DEGREE_COUNT];
    for (int i = 0; i < DEGREE_COUNT; i++) given[i] = degrees[i] ? degrees[i] : 1;
    return (Parallelism){given[TENSOR], given[PIPELINE], given[EXPERTS]};
}

// These two return what is wrong, or NULL.
static const char *find_degree(Arena *arena, const char *name, const int degrees[DEGREE_COUNT], int *found) {
    for (*found = 0; *found < DEGREE_COUNT; ++*found)
        if (text_equal(name, names[*found]))
            return degrees[*found] ? arena_format(arena, "%s is given twice", name) : NULL;
    return arena_format(arena, "unknown kind of parallelism '%s'; choose from tensor, pipeline, experts", name);
}

static const char *set_degree(Arena *arena, int degrees[DEGREE_COUNT], int which, const char *text) {
    double count;
    if (!count_parse(text, &count) || count < 1 || count > MAX_RANKS)
        return arena_format(arena, "%s must be from 1 to %d, not '%s'", names[which], MAX_RANKS, text);
    degrees[which] = (int)count;
    Parallelism so_far = parallelism_of(degrees);
    if (rank_count(so_far) <= MAX_RANKS) return NULL;
    return arena_format(arena, "%s makes %d ranks, and the most is %d", parallel_spec_text(arena, so_far),
                        rank_count(so_far), MAX_RANKS);
}

Parallelism parallel_spec_read(Arena *arena, const Yaml *mapping) {
    int degrees[DEGREE_COUNT] = {0}, which;
    YamlList keys = yaml_tree_keys(mapping, "parallel, as in {tensor: 4},");
    FOR_EACH (key, keys) {
        const char *problem = find_degree(arena, key->scalar.text, degrees, &which);
        if (problem) fatal_at(key->location, "%s", problem);
        problem = set_degree(arena, degrees, which, yaml_tree_text(key->value, names[which]));
        if (problem) fatal_at(key->value->location, "%s", problem);
    }
    return parallelism_of(degrees);
}

const char *parallel_spec_parse(Arena *arena, const char *list, Parallelism *parallelism) {
    int degrees[DEGREE_COUNT] = {0}, which;
    char *rest = arena_copy(arena, list, strlen(list)), *item = strtok_r(rest, ", ", &rest);
    do {
        char *equals = item ? strchr(item, '=') : NULL;
        if (!equals) return arena_format(arena, "--parallel takes a list such as tensor=4,pipeline=2, not '%s'", list);
        *equals = '\0';
        const char *problem = find_degree(arena, item, degrees, &which);
        if (!problem) problem = set_degree(arena, degrees, which, equals + 1);
        if (problem) return arena_format(arena, "--parallel %s: %s", list, problem);
    } while ((item = strtok_r(rest, ", ", &rest)));
    *parallelism = parallelism_of(degrees);
    return NULL;
}

const char *parallel_spec_text(Arena *arena, Parallelism parallelism) {
    int degrees[DEGREE_COUNT] = {parallelism.tensor, parallelism.pipeline, parallelism.experts};
    StringList parts = {0};
    for (int i = 0; i < DEGREE_COUNT; i++)
        if (degrees[i] > 1) PUSH(arena, parts, arena_format(arena, "%s=%d", names[i], degrees[i]));
    return parts.count ? text_join(arena, parts, ",") : "tensor=1";
}
