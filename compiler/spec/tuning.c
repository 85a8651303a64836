#include "compiler/spec/tuning.h"

#include <ctype.h>

#include "compiler/spec/yaml_tree.h"
#include "runtime/base/numbers.h"

const KnobInfo knobs[KNOB_COUNT] = {
    [KNOB_TILE_ROWS] = {"tile_rows", {64, 128}},
    [KNOB_TILE_PANELS] = {"tile_panels", {4, 8}},
    [KNOB_BLOCKS] = {"blocks", {1, 2, 3, 4}},
    [KNOB_SPLITS] = {"splits", {1, 2, 4, 8}},
    [KNOB_CONTEXT_SPLITS] = {"context_splits", {8, 16, 32, 64}},
    [KNOB_STAGES] = {"stages", {3, 4, 6}},
    [KNOB_STREAMS] = {"streams", {1, 2}},
    [KNOB_PREFETCH_BYTES] = {"prefetch_bytes", {1024, 2048, 4096, 8192, 16384}},
    [KNOB_BLOCK_ROWS] = {"block_rows", {48, 96, 192, 528}},
};

static const char *const phases[] = {"cpu-decode", "cpu-prefill", "cuda-decode", "cuda-batch", "cuda-prefill"};

Tunable *tuning_find(Tuning *tuning, const char *phase, const char *shape) {
    FOR_EACH (tunable, tuning->tunables)
        if (text_equal(tunable->phase, phase) && text_equal(tunable->shape, shape)) return tunable;
    Tunable *added = NEW(tuning->arena, Tunable, phase, .shape = arena_copy(tuning->arena, shape, strlen(shape)));
    PUSH(tuning->arena, tuning->tunables, added);
    return added;
}

int tuning_choose(Tunable *tunable, Knob knob, int heuristic) {
    return tunable->choices[knob] = tunable->settings[knob] ? tunable->settings[knob] : heuristic;
}

Knob knob_named(Arena *arena, const char *name, const char **problem) {
    StringList names = {0};
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) {
        if (text_equal(knobs[knob].name, name)) return knob;
        PUSH(arena, names, knobs[knob].name);
    }
    *problem = arena_format(arena, "unknown knob '%s'%s", name, text_suggest(arena, name, names));
    return KNOB_COUNT;
}

static void read_setting(Arena *arena, Tunable *tunable, const Yaml *key) {
    const char *problem;
    Knob knob = knob_named(arena, key->scalar.text, &problem);
    if (knob == KNOB_COUNT) fatal_at(key->location, "%s", problem);
    const char *given = yaml_tree_text(key->value, knobs[knob].name);
    StringList allowed = {0};
    for (const int *value = knobs[knob].values; *value; value++) {
        PUSH(arena, allowed, arena_format(arena, "%d", *value));
        if (text_equal(allowed.items[allowed.count - 1], given)) tunable->settings[knob] = *value;
    }
    if (!text_is_among(given, allowed))
        fatal_at(key->value->location, "%s is one of %s, not '%s'", knobs[knob].name, text_join(arena, allowed, ", "),
                 given);
}

static void read_phase(Tuning *tuning, const Yaml *phase) {
    StringList known = {(const char **)phases, COUNT_OF(phases), 0};
    const char *name = phase->scalar.text;
    if (!text_is_among(name, known))
        fatal_at(phase->location, "a tuning file has no key '%s'%s", name, text_suggest(tuning->arena, name, known));
    YamlList shapes = yaml_tree_keys(phase->value, name);
    FOR_EACH (shape, shapes) {
        const char *words = shape->scalar.text; // which tuning_text writes without quotes
        if (!isalnum((unsigned char)*words) || !text_equal(words, text_only(tuning->arena, words, " -")))
            fatal_at(shape->location, "'%s' is no shape, such as '4096 x 14336 int4-g128'", words);
        Tunable *tunable = tuning_find(tuning, name, words);
        tunable->location = shape->location;
        YamlList settings = yaml_tree_keys(shape->value, "a shape");
        FOR_EACH (key, settings) read_setting(tuning->arena, tunable, key);
    }
}

bool tuning_read(Tuning *tuning, const SourceFile *file) {
    YamlList keys = yaml_tree_keys(yaml_tree_parse(tuning->arena, file), "a tuning file");
    bool has_version = false;
    FOR_EACH (key, keys) {
        if (!text_equal(key->scalar.text, "version")) read_phase(tuning, key);
        else if (text_equal(yaml_tree_text(key->value, "version"), "1")) has_version = true;
        else fatal_at(key->value->location, "ingot " INGOT_VERSION " reads tuning files of version 1");
    }
    return has_version;
}

static bool has_run(const Tuning *tuning, const char *phase) {
    FOR_EACH (tunable, tuning->tunables)
        for (Knob knob = 0; knob < KNOB_COUNT; knob++)
            if (tunable->choices[knob] && text_equal(tunable->phase, phase)) return true;
    return false;
}

void tuning_warn_of_unused(const Tuning *tuning) {
    FOR_EACH (tunable, tuning->tunables) {
        for (Knob knob = 0; knob < KNOB_COUNT && tunable->location.file; knob++) {
            if (!tunable->settings[knob] || tunable->choices[knob] || !has_run(tuning, tunable->phase)) continue;
            warn_at(tunable->location, "this model has no such kernel that takes '%s'; was the file tuned for another?",
                    knobs[knob].name);
            break;
        }
    }
}

const char *tuning_text(const Tuning *tuning) {
    Arena *arena = tuning->arena;
    Text text = text_new(arena);
    text_add(&text, "version: 1\n");
    for (size_t i = 0; i < COUNT_OF(phases); i++) {
        const char *heading = arena_format(arena, "%s:\n", phases[i]);
        FOR_EACH (tunable, tuning->tunables) {
            StringList settings = {0};
            for (Knob knob = 0; knob < KNOB_COUNT; knob++)
                if (tunable->settings[knob])
                    PUSH(arena, settings, arena_format(arena, "%s: %d", knobs[knob].name, tunable->settings[knob]));
            if (!settings.count || !text_equal(tunable->phase, phases[i])) continue;
            text_add(&text, "%s  %s: {%s}\n", heading, tunable->shape, text_join(arena, settings, ", "));
            heading = "";
        }
    }
    return text.chars;
}
