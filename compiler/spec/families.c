#include "compiler/spec/families.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>

#include "compiler/base/embedded.h"
#include "compiler/base/text.h"
#include "compiler/spec/spec.h"

static void add_family(Arena *arena, FamilyList *families, const char *path, const SourceFile *built_in) {
    const char *name = strrchr(path, '/') + 1;
    PUSH(arena, *families, {arena_copy(arena, name, strrchr(name, '.') - name), path, built_in});
}

// Editors and archivers leave hidden files with the same ending.
static int is_family_file(const struct dirent *entry) {
    return fnmatch("*.@(yaml|yml)", entry->d_name, FNM_EXTMATCH | FNM_PERIOD | FNM_CASEFOLD) == 0;
}

static void add_folder(Arena *arena, FamilyList *families, const char *folder) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_family_file, alphasort);
    if (count < 0) {
        note("warning: " FAMILIES_VARIABLE ": cannot read the folder %s: %s", folder, strerror(errno));
        return;
    }
    for (int i = 0; i < count; i++) {
        add_family(arena, families, arena_format(arena, "%s/%s", folder, entries[i]->d_name), NULL);
        free(entries[i]);
    }
    free(entries);
}

FamilyList families_find(Arena *arena) {
    FamilyList families = {0};
    const char *folders = getenv(FAMILIES_VARIABLE);
    char *rest = arena_format(arena, "%s", folders ? folders : "");
    for (const char *folder; (folder = strtok_r(rest, ":", &rest));)
        add_folder(arena, &families, spec_locate(arena, NULL, folder));
    for (const EmbeddedFile *file = embedded_files; file->path; file++)
        if (fnmatch("models/*.yaml", file->path, FNM_PATHNAME) == 0)
            add_family(arena, &families, file->path, spec_built_in_source(arena, file));
    return families;
}

// What the family's own file has under `key`, or NULL.
static Yaml *own_value(Arena *arena, const Family *family, const char *key) {
    const SourceFile *file = family->built_in;
    if (!file) file = spec_read_source(arena, family->path, "a family", (Location){0});
    YamlList keys = yaml_tree_keys(yaml_tree_parse(arena, file), "a family");
    FOR_EACH (given, keys)
        if (text_equal(given->scalar.text, key)) return given->value;
    return NULL;
}

StringList family_selectors(Arena *arena, const Family *family, const char *key) {
    Yaml *given = own_value(arena, family, key);
    YamlList values = given ? yaml_tree_scalars(arena, given, "a name") : (YamlList){0};
    StringList selectors = {0};
    FOR_EACH (value, values) PUSH(arena, selectors, value->scalar.text);
    return selectors;
}

GgufSpec family_gguf(Arena *arena, const Family *family) {
    const Yaml *given = own_value(arena, family, "gguf");
    GgufSpec gguf = {0};
    if (given) gguf_spec_read(arena, &gguf, given);
    return gguf;
}

const char *families_schema(Arena *arena) {
    static const char opening[] = "\"enum\": [";
    const EmbeddedFile *schema = embedded_files;
    while (!text_equal(schema->path, "docs/spec.schema.json")) schema++;
    const char *shipped = strstr(strstr(schema->bytes, "\"extends\":"), opening) + strlen(opening);

    FamilyList families = families_find(arena);
    StringList listed = {0};
    FOR_EACH (family, families)
        if (family.built_in) PUSH(arena, listed, family.name);
    Text text = text_new(arena);
    text_append(&text, schema->bytes, shipped - schema->bytes);
    FOR_EACH (family, families) {
        if (text_is_among(family.name, listed)) continue;
        PUSH(arena, listed, family.name);
        json_t *name = json_string(family.name); // NULL unless it is UTF-8, as a spec is
        char *quoted = json_dumps(name, JSON_ENCODE_ANY);
        if (quoted) text_add(&text, "%s, ", quoted);
        free(quoted);
        json_decref(name);
    }
    text_add(&text, "%s", shipped);
    return text.chars;
}
