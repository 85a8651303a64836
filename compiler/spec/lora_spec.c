#include "compiler/spec/lora_spec.h"

#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/spec/spec.h"
#include "runtime/base/count.h"
#include "runtime/exec/lora_plan.h"

enum { MAX_NAME = 64, MAX_ADDED_TOKENS = 1 << 20 };

// Returns what is wrong with its name, or NULL.
static const char *add_adapter(Arena *arena, LoraSpec *lora, AdapterSpec adapter) {
    const char *name = adapter.name;
    if (!*name || *name == '.' || *name == '-' || strlen(name) > MAX_NAME ||
        !text_equal(name, text_only(arena, name, "._-")))
        return arena_format(arena,
                            "an adapter's name is up to %d letters, digits, '_', '.' and '-', and starts with neither "
                            "of the last two; '%s' is not",
                            MAX_NAME, name);
    if (text_equal(name, NO_ADAPTER))
        return "'" NO_ADAPTER "' stands for the base model, so no adapter can have that name";
    FOR_EACH (earlier, lora->adapters) {
        if (!text_equal(earlier.name, name)) continue;
        if (!earlier.location.file && !adapter.location.file)
            return arena_format(arena, "there are two adapters named '%s'", name);
        lora->adapters.items[earlier_index] = adapter;
        return NULL;
    }
    PUSH(arena, lora->adapters, adapter);
    return NULL;
}

static void read_adapters(Arena *arena, LoraSpec *lora, const Yaml *mapping, const char *spec_path) {
    YamlList names = yaml_tree_keys(mapping, "adapters, from a name to a folder,");
    FOR_EACH (name, names) {
        const char *source = spec_locate(arena, spec_path, yaml_tree_text(name->value, "an adapter's folder"));
        const char *problem = add_adapter(arena, lora, (AdapterSpec){name->scalar.text, source, name->value->location});
        if (problem) fatal_at(name->location, "%s", problem);
    }
}

static int read_count(const Yaml *key, int least, int most) {
    const char *text = yaml_tree_text(key->value, key->scalar.text);
    double count;
    if (!count_parse(text, &count) || count < least || count > most)
        fatal_at(key->value->location, "%s must be from %d to %d, not '%s'", key->scalar.text, least, most, text);
    return (int)count;
}

void lora_spec_read(Arena *arena, LoraSpec *lora, const Yaml *key, const char *spec_path) {
    static const char *known[] = {"targets", "saved", "max_rank", "slots", "added_tokens", "adapters", "merge"};
    lora->location = key->location;
    YamlList parts = yaml_tree_keys(key->value, "lora");
    FOR_EACH (part, parts) {
        const char *name = part->scalar.text;
        if (text_equal(name, "targets")) lora->targets = yaml_tree_scalars(arena, part->value, "a pattern");
        else if (text_equal(name, "saved")) lora->saved = yaml_tree_scalars(arena, part->value, "a pattern");
        else if (text_equal(name, "max_rank")) lora->max_rank = read_count(part, 1, MAX_LORA_RANK);
        else if (text_equal(name, "slots")) lora->slots = read_count(part, 1, MAX_ADAPTER_SLOTS);
        else if (text_equal(name, "added_tokens")) lora->added_tokens = read_count(part, 0, MAX_ADDED_TOKENS);
        else if (text_equal(name, "adapters")) read_adapters(arena, lora, part->value, spec_path);
        else if (text_equal(name, "merge"))
            lora->merge = strcasecmp(yaml_tree_text(part->value, name), "false") ? part->value : NULL;
        else
            fatal_at(part->location, "unknown key '%s'%s", name,
                     text_suggest(arena, name, (StringList){known, sizeof known / sizeof *known, 0}));
    }
}

void lora_spec_keep_merged(LoraSpec *lora) {
    const Yaml *merge = lora->merge;
    *lora = merge ? (LoraSpec){lora->location, .adapters = lora->adapters, .merge = merge} : (LoraSpec){0};
    for (int i = 0; merge && i < lora->adapters.count; i++)
        if (text_equal(lora->adapters.items[i].name, merge->scalar.text))
            lora->adapters.items[0] = lora->adapters.items[i], lora->adapters.count = 1;
}

const char *lora_spec_apply_flag(Arena *arena, LoraSpec *lora, const char *flag) {
    const char *equals = strchr(flag, '=');
    if (!equals || !equals[1]) return arena_format(arena, "--lora takes NAME=DIR, not '%s'", flag);
    return add_adapter(
        arena, lora,
        (AdapterSpec){arena_copy(arena, flag, equals - flag), .source = spec_locate(arena, NULL, equals + 1)});
}
