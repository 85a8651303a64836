#include "compiler/inspect/sources.h"

#include "compiler/base/embedded.h"
#include "compiler/inspect/json_tools.h"

void sources_add_includes(Arena *arena, StringList *paths, const char *text) {
    static const char directive[] = "\n#include \"";
    while ((text = strstr(text, directive))) {
        text += strlen(directive);
        text_add_once(arena, paths, arena_copy(arena, text, strcspn(text, "\"\n")));
    }
}

static void add_file(Arena *arena, json_t *files, StringList *included, const char *path, const char *text) {
    json_object_set_new(files, path, json_make("s", text));
    sources_add_includes(arena, included, text);
}

const char *sources_write(Arena *arena, const ModelSource *model) {
    json_t *files = json_object();
    StringList included = {0};
    if (model->ranks.items->cuda)
        add_file(arena, files, &included, CUDA_SOURCE, model->ranks.items->cuda->source->text.chars);
    add_file(arena, files, &included, CPU_SOURCE, model->ranks.items->cpu->source->text.chars);
    FOR_EACH (path, included)
        for (const EmbeddedFile *file = embedded_files; file->path; file++)
            if (text_equal(file->path, path)) add_file(arena, files, &included, path, file->bytes);
    const char *text = json_text(arena, files, JSON_COMPACT);
    json_decref(files);
    return text;
}
