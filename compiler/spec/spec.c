#include "compiler/spec/spec.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "runtime/base/count.h"
#include "runtime/base/numbers.h"
#include "runtime/base/text_file.h"
#include "runtime/exec/cpu/instruction_set.h"

enum { MAX_FILE_BYTES = 1 << 20 };

#define LAYERS_FOLDER "models/layers/"
#define COMMON_FOLDER "models/common/"

// One file on its way into a spec.
typedef struct Loading {
    Arena *arena;
    Spec *spec;
    const char *path, *identity;    // as given, and without links; NULL for a built-in file
    const struct Loading *extender; // the file whose `extends` named this one
} Loading;

static void load(Loading *loading, const SourceFile *file);

// Files

const SourceFile *spec_built_in_source(Arena *arena, const EmbeddedFile *file) {
    return NEW(arena, SourceFile, file->path, file->bytes, file->end - file->bytes, .built_in = true);
}

const char *spec_locate(Arena *arena, const char *spec_path, const char *path) {
    const char *home = getenv("HOME"), *slash = spec_path ? strrchr(spec_path, '/') : NULL;
    if (home && text_starts_with(path, "~/")) return arena_format(arena, "%s%s", home, path + 1);
    if (*path == '/' || !slash || text_starts_with(path, "hf:")) return path;
    return arena_format(arena, "%.*s/%s", (int)(slash - spec_path), spec_path, path);
}

const SourceFile *spec_read_source(Arena *arena, const char *path, const char *what, Location named_at) {
    TextFile file;
    Error error;
    if (!text_file_open(&file, path, &error)) fatal_at(named_at, "%s", error.message);
    if (file.text.size > MAX_FILE_BYTES || memchr(file.text.bytes, 0, file.text.size))
        fatal_at(named_at, "%s is not %s, which is UTF-8 text of at most 1 MiB%s", path, what,
                 text_equal(what, "a spec") ? "; for a checkpoint, name its folder" : "");
    const char *text = arena_copy(arena, file.text.bytes, file.text.size);
    text_file_close(&file);
    text = text_replace(arena, text_replace(arena, text, "\r\n", "\n"), "\r", "\n");
    return NEW(arena, SourceFile, path, text, strlen(text), .built_in = false);
}

static const char *identity_of(Arena *arena, const char *path, Location named_at) {
    char *identity = arena_alloc(arena, PATH_MAX);
    if (!realpath(path, identity)) fatal_at(named_at, "cannot resolve %s: %s", path, strerror(errno));
    return identity;
}

static bool is_being_loaded(const Loading *loading, const char *identity) {
    return loading && (text_equal(loading->identity, identity) || is_being_loaded(loading->extender, identity));
}

static const SourceFile *load_path(Arena *arena, Spec *spec, const char *path, const Loading *extender,
                                   Location named_at) {
    const SourceFile *file = spec_read_source(arena, path, "a spec", named_at);
    const char *identity = identity_of(arena, path, named_at);
    if (is_being_loaded(extender, identity)) fatal_at(named_at, "%s extends itself", path);
    load(&(Loading){arena, spec, path, identity, extender}, file);
    return file;
}

static void load_family(Arena *arena, Spec *spec, Family family, const Loading *extender, Location named_at) {
    if (family.built_in) load(&(Loading){.arena = arena, .spec = spec}, family.built_in);
    else load_path(arena, spec, family.path, extender, named_at);
    spec->family = family.name;
}

// Keys

// A user's family hides a later one of its name, except from itself and from the built-in families.
static void read_extends(Loading *loading, Yaml *key) {
    Arena *arena = loading->arena;
    Location named_at = key->value->location;
    const char *name = yaml_tree_text(key->value, "extends"), *circular = NULL;
    StringList names = {0};
    FOR_EACH (family, loading->spec->families) {
        if (!family.built_in && !loading->path) continue;
        PUSH(arena, names, family.name);
        if (strcasecmp(family.name, name) != 0) continue;
        if (family.built_in || !is_being_loaded(loading, identity_of(arena, family.path, named_at))) {
            load_family(arena, loading->spec, family, loading, named_at);
            return;
        }
        circular = family.path;
    }
    if (circular) fatal_at(named_at, "%s extends itself", circular);
    if (!strpbrk(name, "./")) fatal_at(named_at, "unknown family '%s'%s", name, text_suggest(arena, name, names));
    load_path(arena, loading->spec, spec_locate(arena, loading->path, name), loading, named_at);
}

static void read_checkpoint(Loading *loading, Yaml *key) {
    const char *name = yaml_tree_text(key->value, "checkpoint");
    loading->spec->checkpoint = spec_locate(loading->arena, loading->path, name);
    loading->spec->checkpoint_location = key->value->location;
}

static void read_targets(Loading *loading, Yaml *key) {
    loading->spec->targets = yaml_tree_scalars(loading->arena, key->value, "a target");
}

const char *spec_parse_cpu_isa(Arena *arena, const char *list, LeftOut *left_out) {
    for (int isa = 0; isa < ISA_COUNT; isa++) left_out->instruction_sets[isa] = true;
    const char *problem = "the list of instruction sets is empty";
    char *rest = arena_copy(arena, list, strlen(list));
    for (const char *name; (name = strtok_r(rest, ", ", &rest)); problem = NULL) {
        InstructionSet isa = instruction_set_named(name);
        if (isa < ISA_COUNT) left_out->instruction_sets[isa] = false;
        else if (strcasecmp(name, "all") == 0) memset(left_out->instruction_sets, 0, sizeof left_out->instruction_sets);
        else
            return arena_format(arena, "unknown instruction set '%s'; choose from " INSTRUCTION_SET_NAMES ", all",
                                name);
    }
    return problem;
}

static void read_cpu_isa(Loading *loading, Yaml *key) {
    Arena *arena = loading->arena;
    YamlList items = yaml_tree_scalars(arena, key->value, "an instruction set");
    StringList names = {0};
    FOR_EACH (item, items) {
        const char *problem = spec_parse_cpu_isa(arena, item->scalar.text, &(LeftOut){0});
        if (problem) fatal_at(item->location, "%s", problem);
        PUSH(arena, names, item->scalar.text);
    }
    spec_parse_cpu_isa(arena, names.count ? text_join(arena, names, ",") : "all", &loading->spec->left_out);
}

static void read_context(Loading *loading, Yaml *key) {
    const char *text = yaml_tree_text(key->value, "context");
    double tokens;
    if (!count_parse(text, &tokens) || tokens < 1 || tokens > INT_MAX)
        fatal_at(key->value->location, "context must be a positive number of tokens, not '%s'", text);
    loading->spec->context = (int)tokens;
    loading->spec->context_location = key->value->location;
}

static void read_version(Loading *loading, Yaml *key) {
    (void)loading;
    const char *text = key->value->kind == YAML_TREE_SCALAR ? key->value->scalar.text : "";
    if (!text_equal(text, "1"))
        fatal_at(key->value->location, "ingot " INGOT_VERSION " reads specs of version 1, not '%s'", text);
}

static void read_leave_out(Loading *loading, Yaml *key) {
    LeftOut *left_out = &loading->spec->left_out;
    left_out->chat = left_out->serve = false;
    YamlList commands = yaml_tree_scalars(loading->arena, key->value, "a command");
    FOR_EACH (command, commands) {
        if (strcasecmp(command->scalar.text, "chat") == 0) left_out->chat = true;
        else if (strcasecmp(command->scalar.text, "serve") == 0) left_out->serve = true;
        else fatal_at(command->location, "only chat and serve can be left out, not '%s'", command->scalar.text);
    }
}

static void read_batch(Loading *loading, Yaml *key) {
    const char *text = yaml_tree_text(key->value, "batch");
    double sequences;
    if (!count_parse(text, &sequences) || sequences < 1 || sequences > MAX_SEQUENCES)
        fatal_at(key->value->location, "batch must be from 1 to %d sequences, not '%s'", MAX_SEQUENCES, text);
    loading->spec->batch = (int)sequences;
}

static void read_narrow_f32(Loading *loading, Yaml *key) {
    const char *name = yaml_tree_text(key->value, "narrow_f32");
    if (strcasecmp(name, "f16") != 0 && strcasecmp(name, "bf16") != 0)
        fatal_at(key->value->location, "narrow_f32 must be f16 or bf16, not '%s'", name);
    loading->spec->narrow_f32 = strcasecmp(name, "f16") == 0 ? DTYPE_F16 : DTYPE_BF16;
}

static void read_quant(Loading *loading, Yaml *key) {
    precision_read_quant(loading->arena, &loading->spec->precision, key->value);
}

static void read_activations(Loading *loading, Yaml *key) {
    precision_read_activations(loading->arena, &loading->spec->precision, key->value);
}

static void read_kv_cache(Loading *loading, Yaml *key) {
    precision_read_kv_cache(loading->arena, &loading->spec->precision, key->value);
}

const char *spec_parse_gemm(Arena *arena, const char *text, bool *uses_cublas) {
    *uses_cublas = strcasecmp(text, "cublas") == 0;
    if (*uses_cublas || strcasecmp(text, "ingot") == 0) return NULL;
    return arena_format(arena, "gemm must be ingot or cublas, not '%s'", text);
}

static void read_gemm(Loading *loading, Yaml *key) {
    const char *problem =
        spec_parse_gemm(loading->arena, yaml_tree_text(key->value, "gemm"), &loading->spec->uses_cublas);
    if (problem) fatal_at(key->value->location, "%s", problem);
}

static void read_parallel(Loading *loading, Yaml *key) {
    loading->spec->parallelism = parallel_spec_read(loading->arena, key->value);
}

static void read_mpi(Loading *loading, Yaml *key) {
    const char *text = yaml_tree_text(key->value, "mpi");
    loading->spec->uses_mpi = strcasecmp(text, "true") == 0;
    loading->spec->mpi_location = key->value->location;
    if (!loading->spec->uses_mpi && strcasecmp(text, "false") != 0)
        fatal_at(key->value->location, "mpi must be true or false, not '%s'", text);
}

static void read_tuning(Loading *loading, Yaml *key) {
    const char *name = yaml_tree_text(key->value, "tuning");
    loading->spec->tuning = text_equal(name, "none") ? name : spec_locate(loading->arena, loading->path, name);
    loading->spec->tuning_location = key->value->location;
}

static void read_lora(Loading *loading, Yaml *key) {
    lora_spec_read(loading->arena, &loading->spec->lora, key, loading->path);
}

void spec_set_draft(Arena *arena, DraftSpec *draft, const char *spec_path, const char *source, Location location) {
    if (text_equal(source, "none")) *draft = (DraftSpec){0};
    else draft->source = spec_locate(arena, spec_path, source), draft->location = location;
}

static void read_draft(Loading *loading, Yaml *key) {
    spec_set_draft(loading->arena, &loading->spec->draft, loading->path, yaml_tree_text(key->value, "draft"),
                   key->value->location);
}

static void read_draft_quant(Loading *loading, Yaml *key) {
    DraftSpec *draft = &loading->spec->draft;
    draft->quant = yaml_tree_text(key->value, "draft_quant"), draft->quant_location = key->value->location;
    const char *problem = precision_apply_draft_quant(loading->arena, &(Precision){0}, draft->quant, (Location){0});
    if (problem) fatal_at(key->value->location, "%s", problem);
}

static void read_chat_template(Loading *loading, Yaml *key) {
    chat_spec_read_template(loading->arena, &loading->spec->chat, key->value, loading->path);
}

static void read_tokenizer(Loading *loading, Yaml *key) {
    chat_spec_read_tokenizer(loading->arena, &loading->spec->chat, key->value, loading->path);
}

static void read_pre_tokenizer(Loading *loading, Yaml *key) {
    chat_spec_read_pre_tokenizer(&loading->spec->chat, key->value);
}

static void read_replies(Loading *loading, Yaml *key) {
    chat_spec_read_replies(loading->arena, &loading->spec->chat, key->value);
}

// These matter before a file is loaded, to family_selectors.
static void check_selectors(Loading *loading, Yaml *key) {
    yaml_tree_scalars(loading->arena, key->value, "a name");
}

static void read_config_section(Loading *loading, Yaml *key) {
    loading->spec->config_section = yaml_tree_text(key->value, "config_section");
}

static void append(Arena *arena, YamlList *list, YamlList more) {
    FOR_EACH (item, more) PUSH(arena, *list, item);
}

static void read_defaults(Loading *loading, Yaml *key) {
    append(loading->arena, &loading->spec->defaults, yaml_tree_keys(key->value, "defaults"));
}

static void read_config(Loading *loading, Yaml *key) {
    append(loading->arena, &loading->spec->overrides, yaml_tree_keys(key->value, "config"));
}

static void read_ignore(Loading *loading, Yaml *key) {
    append(loading->arena, &loading->spec->ignored, yaml_tree_scalars(loading->arena, key->value, "a pattern"));
}

static void read_towers(Loading *loading, Yaml *key) {
    append(loading->arena, &loading->spec->towers, yaml_tree_scalars(loading->arena, key->value, "a pattern"));
}

static void read_spellings(Loading *loading, Yaml *key) {
    YamlList parts = yaml_tree_keys(key->value, "spellings");
    FOR_EACH (part, parts) {
        YamlList spellings = yaml_tree_scalars(loading->arena, part->value, "a spelling");
        FOR_EACH (spelling, spellings)
            PUSH(loading->arena, loading->spec->spellings, {part->scalar.text, spelling->scalar.text});
    }
}

static void read_gguf(Loading *loading, Yaml *key) {
    gguf_spec_read(loading->arena, &loading->spec->gguf, key->value);
}

static Expr *parse_items(Arena *arena, const Yaml *sequence, const char *name) {
    Expr *list = NEW(arena, Expr, EXPR_LIST, .location = sequence->location);
    FOR_EACH (item, sequence->items) PUSH(arena, list->operands, yaml_tree_expression(arena, item, name));
    return list;
}

static void read_harmless(Loading *loading, Yaml *key) {
    YamlList patterns = yaml_tree_scalars(loading->arena, key->value, "a pattern");
    FOR_EACH (pattern, patterns)
        PUSH(loading->arena, loading->spec->key_rules, {pattern->scalar.text, NULL, pattern->location});
}

static void read_neutral(Loading *loading, Yaml *key) {
    YamlList patterns = yaml_tree_keys(key->value, "neutral");
    FOR_EACH (pattern, patterns) {
        const Expr *condition = yaml_tree_expression(loading->arena, pattern->value, pattern->scalar.text);
        PUSH(loading->arena, loading->spec->key_rules, {pattern->scalar.text, condition, pattern->location});
    }
}

static void define(Loading *loading, Yaml *key, ExprKind kind) {
    Arena *arena = loading->arena;
    Expr *signature = syntax_parse_signature(arena, &key->scalar);
    const char *name = (signature->kind == EXPR_CALL ? signature->operands.items[0] : signature)->text;
    if (signature->kind != kind && kind == EXPR_CALL)
        fatal_at(key->location, "a layer type needs parameters, as in %s(x)", name);
    if (signature->kind != kind) fatal_at(key->location, "'%s' has parameters, so it belongs under 'layers'", name);
    const Definition *earlier = spec_find(loading->spec, name);
    if (earlier && earlier->signature->location.file == key->location.file)
        fatal_at(key->location, "'%s' was already defined on line %d", name,
                 location_line(earlier->signature->location));
    bool is_list = key->value->kind == YAML_TREE_SEQUENCE && text_equal(name, "schedule");
    Expr *body = is_list ? parse_items(arena, key->value, name) : yaml_tree_expression(arena, key->value, name);
    PUSH(arena, loading->spec->definitions, NEW(arena, Definition, name, signature, body));
}

static void define_each(Loading *loading, YamlList keys, ExprKind kind) {
    FOR_EACH (key, keys) define(loading, key, kind);
}

static void read_value(Loading *loading, Yaml *key) {
    define(loading, key, EXPR_NAME);
}

static void read_let(Loading *loading, Yaml *key) {
    define_each(loading, yaml_tree_keys(key->value, "let"), EXPR_NAME);
}

static void read_layers(Loading *loading, Yaml *key) {
    define_each(loading, yaml_tree_keys(key->value, "layers"), EXPR_CALL);
}

// Keys are read in this order: `extends` first, so that the rest of the file overrides it.
static const struct {
    const char *name;
    void (*read)(Loading *loading, Yaml *key);
} keys[] = {
    // clang-format off
    {"version", read_version},
    {"extends", read_extends},
    {"checkpoint", read_checkpoint},
    {"targets", read_targets},
    {"cpu_isa", read_cpu_isa},
    {"context", read_context},
    {"batch", read_batch},
    {"leave_out", read_leave_out},
    {"narrow_f32", read_narrow_f32},
    {"quant", read_quant},
    {"activations", read_activations},
    {"kv_cache", read_kv_cache},
    {"gemm", read_gemm},
    {"parallel", read_parallel},
    {"mpi", read_mpi},
    {"tuning", read_tuning},
    {"lora", read_lora},
    {"draft", read_draft},
    {"draft_quant", read_draft_quant},
    {"chat_template", read_chat_template},
    {"tokenizer", read_tokenizer},
    {"pre_tokenizer", read_pre_tokenizer},
    {"replies", read_replies},
    {"architectures", check_selectors},
    {"model_type", check_selectors},
    {"config_section", read_config_section},
    {"defaults", read_defaults},
    {"config", read_config},
    {"harmless", read_harmless},
    {"neutral", read_neutral},
    {"spellings", read_spellings},
    {"ignore", read_ignore},
    {"towers", read_towers},
    {"gguf", read_gguf},
    {"let", read_let},
    {"layers", read_layers},
    {"context_limit", read_value},
    {"shared", read_value},
    {"schedule", read_value},
    {"model", read_value},
    // clang-format on
};

static void check_known(Arena *arena, const Yaml *key) {
    StringList names = {0};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (text_equal(keys[i].name, key->scalar.text)) return;
        PUSH(arena, names, keys[i].name);
    }
    fatal_at(key->location, "unknown key '%s'%s", key->scalar.text, text_suggest(arena, key->scalar.text, names));
}

static void load(Loading *loading, const SourceFile *file) {
    YamlList given = yaml_tree_keys(yaml_tree_parse(loading->arena, file), "a spec");
    FOR_EACH (key, given) // first, since a later version's keys may be unknown here
        if (text_equal(key->scalar.text, "version")) read_version(loading, key);
    FOR_EACH (key, given) check_known(loading->arena, key);
    for (size_t i = 0; i < COUNT_OF(keys); i++)
        FOR_EACH (key, given)
            if (text_equal(keys[i].name, key->scalar.text)) keys[i].read(loading, key);
}

// Specs

static Spec *start_spec(Arena *arena, FamilyList families) {
    Loading loading = {.arena = arena, .spec = NEW(arena, Spec, .families = families, .parallelism = {1, 1, 1})};
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (text_starts_with(file->path, COMMON_FOLDER)) load(&loading, spec_built_in_source(arena, file));
        if (!text_starts_with(file->path, LAYERS_FOLDER)) continue;
        Yaml *root = yaml_tree_parse(arena, spec_built_in_source(arena, file));
        define_each(&loading, yaml_tree_keys(root, "a file of layer types"), EXPR_CALL);
    }
    return loading.spec;
}

Spec *spec_new(Arena *arena) {
    return start_spec(arena, families_find(arena));
}

Spec *spec_read(Arena *arena, const char *path) {
    Spec *spec = spec_new(arena);
    spec->file = load_path(arena, spec, path, NULL, (Location){0});
    return spec;
}

const Definition *spec_find(const Spec *spec, const char *name) {
    for (int i = spec->definitions.count; i-- > 0;)
        if (text_equal(spec->definitions.items[i]->name, name)) return spec->definitions.items[i];
    return NULL;
}

const Yaml *spec_override(const Spec *spec, const char *key) {
    for (int i = spec->overrides.count; i-- > 0;)
        if (text_equal(spec->overrides.items[i]->scalar.text, key)) return spec->overrides.items[i]->value;
    return NULL;
}

const KeyRule *spec_key_rule(const Spec *spec, const char *key) {
    for (int i = spec->key_rules.count; i-- > 0;)
        if (fnmatch(spec->key_rules.items[i].pattern, key, 0) == 0) return &spec->key_rules.items[i];
    return NULL;
}

// The family of a configuration

typedef struct Selector {
    const char *key, *value; // the value is NULL if the configuration has neither key
} Selector;

static Selector selector_of(const json_t *config) {
    const char *architecture = json_string_value(json_array_get(json_object_get(config, "architectures"), 0));
    if (architecture) return (Selector){"architectures", architecture};
    return (Selector){"model_type", json_string_value(json_object_get(config, "model_type"))};
}

Spec *spec_of_family(Arena *arena, FamilyList families, Family family) {
    Spec *spec = start_spec(arena, families);
    load_family(arena, spec, family, NULL, (Location){0});
    if (!spec_find(spec, "model")) fatal("%s is a family, so it needs 'model' or 'extends'", family.path);
    return spec;
}

// The spec of the first family that is selected, or NULL.
static Spec *load_selected(Arena *arena, FamilyList families, Selector selector, bool *is_built_in) {
    if (!selector.value) return NULL;
    FOR_EACH (family, families) {
        if (!text_is_among(selector.value, family_selectors(arena, &family, selector.key))) continue;
        *is_built_in = family.built_in != NULL;
        return spec_of_family(arena, families, family);
    }
    return NULL;
}

// One architecture may wrap several types of text model, which are then told apart by the section's own type. A user's
// family gets what it asks for.
static Spec *load_family_of(Arena *arena, FamilyList families, const json_t *config) {
    bool is_built_in = false;
    Spec *outer = load_selected(arena, families, selector_of(config), &is_built_in);
    if (!outer || !is_built_in || !outer->config_section) return outer;
    const json_t *type = json_object_get(json_object_get(config, outer->config_section), "model_type");
    Spec *inner = load_selected(arena, families, (Selector){"model_type", json_string_value(type)}, &is_built_in);
    return inner && inner->config_section && text_equal(inner->config_section, outer->config_section) ? inner : outer;
}

const Spec *spec_with_family(Arena *arena, const Spec *spec, const json_t *config) {
    if (spec_find(spec, "model")) return spec;
    Spec *whole = load_family_of(arena, spec->families, config);
    if (!whole) return NULL;
    if (spec->file) whole->file = load_path(arena, whole, spec->file->name, NULL, (Location){0});
    whole->checkpoint = spec->checkpoint, whole->checkpoint_location = spec->checkpoint_location;
    whole->left_out = spec->left_out;
    return whole;
}

static _Noreturn void refuse_config(Arena *arena, const Spec *spec, Selector selector, const char *config_path) {
    if (!selector.value)
        fatal("%s has neither 'architectures' nor 'model_type', so its family is unknown", config_path);
    StringList known = {0};
    FOR_EACH (family, spec->families) {
        StringList values = family_selectors(arena, &family, selector.key);
        FOR_EACH (value, values) text_add_once(arena, &known, value);
    }
    fatal("%s: unknown %s '%s'; docs/new-family.md shows how to describe it in a spec, which ingot finds in a folder "
          "that " FAMILIES_VARIABLE " names\nThe known ones are %s",
          config_path, text_equal(selector.key, "model_type") ? "model_type" : "architecture", selector.value,
          text_join(arena, known, ", "));
}

bool spec_choose_family(Arena *arena, Spec *spec, const json_t *config, const char *config_path) {
    const Spec *whole = spec_with_family(arena, spec, config);
    if (!whole) refuse_config(arena, spec, selector_of(config), config_path);
    if (whole == spec) return false;
    *spec = *whole;
    return true;
}
