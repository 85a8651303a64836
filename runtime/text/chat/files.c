#include "runtime/text/chat/files.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "runtime/base/file.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/text/build/config.h"

static bool find_file(char path[PATH_MAX], const char *folder, const char *name) {
    return snprintf(path, PATH_MAX, "%s/%s", folder, name) < PATH_MAX && file_exists(path);
}

static json_t *new_object(Error *error) {
    json_t *object = json_object();
    if (!object) error_set(error, "out of memory");
    return object;
}

// Templates

static bool add_template(json_t *templates, const char *name, json_t *source, const char *place, Error *error) {
    json_t *template = json_pack("{so so}", "source", source, "place", json_string_nocheck(place));
    return json_object_set_new(templates, name, template) == 0 || FAIL(error, "out of memory");
}

static bool add_file(json_t *templates, const char *name, const char *folder, const char *file_name, Error *error) {
    char path[PATH_MAX];
    MappedFile file;
    if (!find_file(path, folder, file_name)) return true;
    if (!file_map(&file, path, error)) return false;
    json_t *source = json_stringn_nocheck((const char *)file.bytes, file.size);
    file_unmap(&file);
    return add_template(templates, name, source, path, error);
}

// `given` is the default template itself, a list of {"name", "template"}, or an object by name.
static json_t *find_named(json_t *given, const char *name) {
    if (json_is_object(given)) return json_object_get(given, name);
    if (!json_is_array(given)) return strcmp(name, "default") == 0 ? given : NULL;
    for (size_t i = json_array_size(given); i-- > 0;) {
        const json_t *entry = json_array_get(given, i);
        if (json_is_text(json_object_get(entry, "name"), name)) return json_object_get(entry, "template");
    }
    return NULL;
}

static bool add_from_json(json_t *templates, const char *folder, const char *file_name, Error *error) {
    static const char *const names[] = {"default", "tool_use"};
    json_t *config;
    bool ok = config_parse_object(folder, file_name, &config, error);
    for (size_t i = 0; ok && i < COUNT_OF(names); i++) {
        json_t *source = find_named(json_object_get(config, "chat_template"), names[i]);
        if (!source || json_is_null(source)) continue;
        char place[PATH_MAX];
        snprintf(place, sizeof place, "%s/%s: the %s chat template", folder, file_name, names[i]);
        ok = json_is_string(source) ? add_template(templates, names[i], json_incref(source), place, error)
                                    : FAIL(error, "%s is not a string", place);
    }
    json_decref(config);
    return ok;
}

static bool add_from_files(json_t *templates, const char *folder, Error *error) {
    return add_file(templates, "default", folder, "chat_template.jinja", error) &&
           add_file(templates, "default", folder, "additional_chat_templates/default.jinja", error) &&
           add_file(templates, "tool_use", folder, "additional_chat_templates/tool_use.jinja", error);
}

// Here and below, the first source that has a template hides the rest.
static bool add_tokenizers(json_t *templates, const char *folder, Error *error) {
    return add_from_files(templates, folder, error) &&
           (json_object_size(templates) || add_from_json(templates, folder, TOKENIZER_CONFIG, error));
}

static bool add_processors(json_t *templates, const char *folder, Error *error) {
    return add_from_json(templates, folder, "processor_config.json", error) &&
           (json_object_size(templates) || add_from_json(templates, folder, "chat_template.json", error));
}

// transformers gives such a model no processor. An adapter's folder does not tell.
static bool is_text_model(const char *folder) {
    json_t *config;
    bool is_text = config_parse_object(folder, "config.json", &config, &(Error){0}) && config &&
                   !json_is_object(json_object_get(config, "text_config"));
    json_decref(config);
    return is_text;
}

json_t *chat_files_templates(const char *folder, Error *error) {
    json_t *templates = new_object(error);
    bool is_text = is_text_model(folder);
    if (templates && (is_text ? add_tokenizers : add_processors)(templates, folder, error) &&
        (json_object_size(templates) || (is_text ? add_processors : add_tokenizers)(templates, folder, error)))
        return templates;
    json_decref(templates);
    return NULL;
}

// Special tokens

// A token is a string, or an object with it as "content".
static bool set_token(json_t *tokens, const char *name, json_t *token, Error *error) {
    if (json_is_object(token)) token = json_object_get(token, "content");
    return !(json_is_string(token) || json_is_null(token)) || json_object_set(tokens, name, token) == 0 ||
           FAIL(error, "out of memory");
}

static bool add_tokens(json_t *tokens, json_t *file, Error *error) {
    const char *name;
    json_t *token;
    json_object_foreach (file, name, token)
        if (config_is_token(name, token) && !set_token(tokens, name, token, error)) return false;
    static const char *const groups[] = {"model_specific_special_tokens", "extra_special_tokens"};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        json_object_foreach (json_object_get(file, groups[i]), name, token)
            if (!set_token(tokens, name, token, error)) return false;
    return true;
}

json_t *chat_files_tokens(const char *folder, Error *error) {
    TokenizerConfig config;
    json_t *tokens = config_open(&config, folder, "", error) ? new_object(error) : NULL;
    bool ok = tokens && add_tokens(tokens, config.keys, error);
    config_close(&config);
    if (!ok) json_decref(tokens);
    return ok ? tokens : NULL;
}
