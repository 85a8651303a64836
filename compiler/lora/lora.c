#include "compiler/lora/lora.h"

#include <stdlib.h>
#include <strings.h>
#include <xxhash.h>

#include "compiler/base/text.h"
#include "compiler/hub/hub.h"
#include "runtime/base/numbers.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/lora/adapter_text.h"
#include "runtime/text/tables.h"

#define ALL_LINEAR "all-linear"

enum { USUAL_SLOTS = 4 };

// Adapters

_Noreturn void lora_refuse(const BuiltInAdapter *adapter, const Error *error) {
    fatal_at(adapter->spec.location, "adapter %s: %s", adapter->spec.name, error->message);
}

static BuiltInAdapter *open_adapter(const Lora *lora, AdapterSpec spec) {
    Arena *arena = lora->arena;
    BuiltInAdapter *adapter = NEW(arena, BuiltInAdapter, spec, .folder = spec.source);
    Error error;
    if (text_starts_with(spec.source, "hf:")) {
        char *snapshot = hub_fetch_adapter(spec.source + strlen("hf:"), &error);
        if (!snapshot) lora_refuse(adapter, &error);
        adapter->folder = arena_format(arena, "%s", snapshot);
        free(snapshot);
    }
    if (!peft_open(&adapter->peft, adapter->folder, lora->towers, &error) ||
        !tokenizer_tables_build(adapter->folder, lora->model_type, &adapter->tokenizer, &adapter->tokenizer_size,
                                &error) ||
        !(adapter->text = adapter_text_read(adapter->folder, &error)))
        lora_refuse(adapter, &error);
    if (adapter->peft.tower_tensors)
        note("note: adapter %s: its %d tensors for the towers have no effect on text", spec.name,
             adapter->peft.tower_tensors);
    return adapter;
}

static const char *name_to_merge(Arena *arena, const LoraSpec *spec, bool synthetic) {
    if (!spec->merge) return "";
    const char *name = spec->merge->scalar.text;
    StringList names = {0};
    FOR_EACH (adapter, spec->adapters) PUSH(arena, names, adapter.name);
    if (synthetic) fatal_at(spec->merge->location, "an adapter cannot be merged into synthetic weights");
    if (strcasecmp(name, "true") == 0 && names.count == 1) return names.items[0];
    if (text_is_among(name, names)) return name;
    fatal_at(spec->merge->location,
             "merge takes true, if there is exactly one adapter, or else an adapter's name; the adapters are: %s",
             names.count ? text_join(arena, names, ", ") : NO_ADAPTER);
}

// A pattern for the same module in any layer, so that layers keep sharing their kernels.
static const char *in_any_layer(Arena *arena, const char *path) {
    Text pattern = text_new(arena);
    for (const char *part = path; *part;) {
        size_t length = strcspn(part, ".");
        if (length && strspn(part, "0123456789") == length) text_add(&pattern, "*"), part += length;
        for (; *part && *part != '.'; part++) text_add(&pattern, strchr("*?[\\", *part) ? "\\%c" : "%c", *part);
        if (*part) text_add(&pattern, "%c", *part++);
    }
    return pattern.chars;
}

static void infer_from(Lora *lora, const Peft *peft) {
    const LoraSpec *given = &lora->spec->lora;
    for (const PeftModule *module = peft->modules; module < peft->modules + peft->module_count; module++) {
        const char *pattern = in_any_layer(lora->arena, module->name);
        if (module->rank && !given->targets.count) text_add_once(lora->arena, &lora->targets, pattern);
        if (module->tensors[PEFT_VALUES] || module->tensors[PEFT_TOKEN_ROWS])
            text_add_once(lora->arena, &lora->saved, pattern);
        if (!given->max_rank) lora->max_rank = max_of(lora->max_rank, round_up(module->rank, RANK_UNIT));
    }
}

static const char *const *tower_patterns(Arena *arena, const Spec *spec) {
    const char **patterns = NEW_ARRAY(arena, const char *, spec->towers.count + 1);
    FOR_EACH (pattern, spec->towers) patterns[pattern_index] = pattern->scalar.text;
    return patterns;
}

Lora *lora_open(Arena *arena, const Checkpoint *checkpoint) {
    const Spec *spec = checkpoint->spec;
    const LoraSpec *given = &spec->lora;
    Lora *lora =
        NEW(arena, Lora, arena, spec, checkpoint_model_type(checkpoint), tower_patterns(arena, spec),
            .checkpoint = checkpoint, .max_rank = given->max_rank ? given->max_rank : RANK_UNIT,
            .added_tokens = given->added_tokens, .modules.indices = json_object(), .unmerged.indices = json_object());
    FOR_EACH (target, given->targets) PUSH(arena, lora->targets, target->scalar.text);
    FOR_EACH (saved, given->saved) PUSH(arena, lora->saved, saved->scalar.text);
    const char *merged = name_to_merge(arena, given, checkpoint->synthetic);
    FOR_EACH (wanted, given->adapters) {
        BuiltInAdapter *adapter = open_adapter(lora, wanted);
        if (text_equal(wanted.name, merged)) lora->merged = adapter;
        else PUSH(arena, lora->adapters, adapter);
    }
    FOR_EACH (adapter, lora->adapters) infer_from(lora, &adapter->peft);
    lora->at_run_time = lora->targets.count || lora->saved.count || lora->added_tokens;
    lora->slots = given->slots ? given->slots : min_of(MAX_ADAPTER_SLOTS, max_of(USUAL_SLOTS, lora->adapters.count));
    if (!lora->at_run_time && (given->max_rank || given->slots || (given->location.file && !lora->merged)))
        fatal_at(given->location, "lora needs 'targets', or 'adapters' to infer them from");
    return lora;
}

static void close_adapter(BuiltInAdapter *adapter) {
    peft_close(&adapter->peft);
    free(adapter->tokenizer);
    json_decref(adapter->text);
}

void lora_close(Lora *lora) {
    FOR_EACH (adapter, lora->adapters) close_adapter(adapter);
    if (lora->merged) close_adapter(lora->merged);
    json_decref(lora->modules.indices);
    json_decref(lora->unmerged.indices);
}

// The end token that an adapter without a tokenizer.json has on top of the model's tokenizer.
static int32_t check_text(const Lora *lora, const BuiltInAdapter *adapter, const Tokenizer *tokenizer) {
    int32_t end = tokenizer_end_token(tokenizer);
    Error error;
    if (!adapter->tokenizer && (!adapter_text_check(adapter->folder, lora->model_type, tokenizer, &error) ||
                                !adapter_text_end_token(adapter->text, tokenizer, &end, &error)))
        lora_refuse(adapter, &error);
    return end;
}

void lora_check_tokenizer(const Lora *lora, void *tables, size_t size) {
    if (!tables || (!lora->merged && !lora->adapters.count)) return;
    Error error;
    Tokenizer *tokenizer = tokenizer_open(tables, size, &error);
    if (!tokenizer) fatal("%s", error.message);
    FOR_EACH (adapter, lora->adapters) check_text(lora, adapter, tokenizer);
    if (lora->merged) ((TokenizerTables *)tables)->end_token = check_text(lora, lora->merged, tokenizer);
    tokenizer_close(tokenizer);
}

// Modules

static const char *const *spellings_of(const Lora *lora, const char *name) {
    StringList names = spec_spellings_of(lora->arena, lora->spec, name);
    PUSH(lora->arena, names, NULL);
    return names.items;
}

// A vector is also reached through the module that holds it.
static bool reaches(Arena *arena, const char *pattern, const ModulePlan *module, const char *const *names) {
    if (text_equal(pattern, ALL_LINEAR)) return module->kind == MODULE_LINEAR && !module->by_token;
    for (; names && *names; names++) {
        const char *dot = module->kind >= MODULE_VECTOR ? strrchr(*names, '.') : NULL;
        if (text_matches_path(pattern, *names) ||
            (dot && text_matches_path(pattern, arena_copy(arena, *names, dot - *names))))
            return true;
    }
    return false;
}

static bool any_reaches(const Lora *lora, StringList patterns, const ModulePlan *module, const char *const *names) {
    FOR_EACH (pattern, patterns)
        if (reaches(lora->arena, pattern, module, names)) return true;
    return false;
}

// An adapter's values would have to take the same factor.
static void check_not_rescaled(const Lora *lora, const ModulePlan *module) {
    if (any_reaches(lora, lora->checkpoint->rescaled, module, module->names))
        fatal("%s: no adapter can change '%s', which the converter has multiplied by a factor that the file does not "
              "give; build from the original checkpoint",
              lora->checkpoint->config_path, module->names[0]);
}

// Returns its index. A model may name a module more than once.
static int add_module(Arena *arena, ModuleList *modules, ModulePlan module) {
    const json_t *known = json_object_get(modules->indices, module.names[0]);
    if (known) return json_integer_value(known);
    json_object_set_new_nocheck(modules->indices, module.names[0], json_integer(modules->count));
    PUSH(arena, *modules, module);
    return modules->count - 1;
}

// NULL if the merged adapter leaves the module alone.
static const Change *find_merged(Lora *lora, ModulePlan module) {
    if (!lora->merged) return NULL;
    add_module(lora->arena, &lora->unmerged, module);
    Change *change = NEW(lora->arena, Change, 0);
    Error error;
    if (!change_find(&lora->merged->peft, arena_copy(lora->arena, &module, sizeof module), change, &error))
        lora_refuse(lora->merged, &error);
    if (change_is_empty(change)) return NULL;
    check_not_rescaled(lora, &module);
    return change;
}

// By content, since PEFT saves tied weights once under each name.
static const char *fingerprint(Arena *arena, const void *bytes, size_t size) {
    return arena_format(arena, "%llx", (unsigned long long)XXH3_64bits(bytes, size));
}

static const char *merged_storage(Arena *arena, const char *storage, const Change *change) {
    const Tensor *values = change->values, *rows = change->tokens ? change->tokens->tensors[PEFT_TOKEN_ROWS] : NULL;
    return arena_format(
        arena, "%s + %s, %s at %s, %s", storage, values ? fingerprint(arena, values->bytes, values->size) : "",
        rows ? fingerprint(arena, rows->bytes, rows->size) : "",
        rows ? fingerprint(arena, change->tokens->token_places, change->tokens->token_limit * sizeof(int)) : "",
        change->low_rank ? change->low_rank->name : "");
}

static void merge_into(Lora *lora, Weight *weight, const Change *change) {
    if (weight->codes)
        fatal_at(lora->spec->lora.merge->location,
                 "'%s' is stored quantized, and merging would change its values; leave out 'merge', "
                 "or start from the unquantized checkpoint",
                 weight->module);
    weight->merged = change;
    if (weight->by_token) // the other end may keep tokens that this one drops
        weight->model_rows = max_of(weight->rows, change->rows);
    weight->storage = merged_storage(lora->arena, weight->storage, change);
    if (lora->spec->precision.precise && !format_is_quantized(weight->layout.format)) weight->layout.format = F32;
}

static void reserve_added_tokens(Lora *lora, const ModulePlan *module) {
    FOR_EACH (adapter, lora->adapters) {
        Change change;
        Error error;
        if (!change_find(&adapter->peft, module, &change, &error)) lora_refuse(adapter, &error);
        lora->added_tokens = max_of(lora->added_tokens, change.rows - module->rows);
    }
}

void lora_add_matrix(Lora *lora, Weight *weight, WeightRequest request) {
    if (!lora->at_run_time && !lora->merged) return;
    ModulePlan module = {spellings_of(lora, request.module),
                         request.tied_to ? spellings_of(lora, request.tied_to) : NULL,
                         request.use >= USE_TOKENS ? MODULE_EMBEDDING : MODULE_LINEAR,
                         request.rows,
                         request.columns,
                         request.order,
                         .by_token = weight->by_token,
                         .experts = request.experts,
                         .backwards = request.backwards};
    StringList aliases = checkpoint_other_names(lora->checkpoint, request.module);
    if (aliases.count) {
        PUSH(lora->arena, aliases, NULL);
        module.aliases = aliases.items;
    }
    const Change *merged = find_merged(lora, module);
    if (merged) merge_into(lora, weight, merged);
    if (!lora->at_run_time) return;

    module.rows = merged ? merged->rows : request.rows;
    if (request.use == USE_TOKENS) reserve_added_tokens(lora, &module);
    if (module.by_token) weight->model_rows += lora->added_tokens;
    module.targeted = any_reaches(lora, lora->targets, &module, module.names);
    module.saved = (module.by_token && lora->added_tokens) || any_reaches(lora, lora->saved, &module, module.names) ||
                   any_reaches(lora, lora->saved, &module, module.tied_names);
    module.saved &= !module.experts;
    if (module.targeted || module.saved) check_not_rescaled(lora, &module);
    int index = add_module(lora->arena, &lora->modules, module);
    lora->modules.items[index].backwards |= module.backwards;
    weight->lora = (LoraTarget){index, module.targeted ? lora->max_rank : 0, module.saved, weight->lora.first_row};
}

void lora_skip_module(Lora *lora, const char *path) {
    StringList names = spec_spellings_of(lora->arena, lora->spec, path);
    FOR_EACH (name, names) PUSH(lora->arena, lora->skipped, name);
}

int lora_add_vector(Lora *lora, VectorRequest request, float **values) {
    if (!lora->at_run_time && !lora->merged) return -1;
    const Weight *biased = request.biased;
    ModulePlan module = {spellings_of(lora, request.name),
                         .kind = request.taps ? MODULE_FILTER : MODULE_VECTOR,
                         request.length,
                         max_of(request.taps, 1),
                         .by_token = biased && biased->by_token,
                         .fixed = request.taps > 0};
    if (biased) module.order = biased->order, module.order.transposed = false;
    int width = biased ? biased->model_rows : request.length;
    float *own = NEW_ARRAY(lora->arena, float, max_of(width, request.length) * module.columns);
    *values = memcpy(own, *values, sizeof(float) * request.length * module.columns);

    const Change *merged = find_merged(lora, module);
    for (int row = 0; merged && row < min_of(merged->rows, width); row++)
        change_replace_row(merged, row, own + row * module.columns);
    if (!lora->at_run_time) return -1;
    if (merged) module.rows = merged->rows;
    module.saved = !module.fixed &&
                   ((biased && weight_is_adaptable(biased)) || any_reaches(lora, lora->saved, &module, module.names));
    if (module.saved) check_not_rescaled(lora, &module);
    int index = add_module(lora->arena, &lora->modules, module);
    return module.saved ? index : -1;
}

const float *lora_merged_bias(Lora *lora, const Weight *weight) {
    const Change *change = weight->merged;
    if (!change || !change->low_rank || !change->low_rank->tensors[PEFT_B_BIAS]) return NULL;
    float *values = NEW_ARRAY(lora->arena, float, weight->model_rows);
    for (int row = 0; row < change->rows; row++)
        values[row] = change_offset(change, stored_row(weight->order, weight->rows, row));
    return values;
}

static void check_patterns(const Lora *lora, YamlList patterns, ModuleKind last_kind) {
    FOR_EACH (pattern, patterns) {
        StringList endings = {0};
        bool reached = false;
        FOR_EACH (module, lora->modules) {
            if (module.kind > last_kind) continue;
            reached |= reaches(lora->arena, pattern->scalar.text, &module, module.names);
            text_add_once(lora->arena, &endings, module_short_name(&module));
        }
        if (!reached)
            fatal_at(pattern->location, "'%s' matches no module; their names end in %s", pattern->scalar.text,
                     text_join(lora->arena, endings, ", "));
    }
}

void lora_finish(const Lora *lora, int *vocabulary) {
    check_patterns(lora, lora->spec->lora.targets, MODULE_EMBEDDING);
    check_patterns(lora, lora->spec->lora.saved, MODULE_VECTOR);
    Error error;
    LoraPlan unmerged = {.module_count = lora->unmerged.count,
                         .modules = lora->unmerged.items,
                         .skipped_count = lora->skipped.count,
                         .skipped = lora->skipped.items};
    if (lora->merged && !changes_check(&lora->merged->peft, &unmerged, vocabulary, &error))
        lora_refuse(lora->merged, &error);
}
