// --html: the files of page/ and the report, joined into one page.
#include <assert.h>

#include "compiler/base/embedded.h"
#include "compiler/inspect/inspection.h"

static const char *page_file(Arena *arena, const char *name) {
    const char *path = arena_format(arena, "compiler/inspect/page/%s", name);
    const EmbeddedFile *file = embedded_files;
    while (file->path && !text_equal(file->path, path)) file++;
    assert(file->path);
    return file->bytes;
}

const char *view_page(const Inspection *inspection) {
    static const char *const scripts[] = {"elements.js", "model.js", "graphs.js", "kernel.js",
                                          "charts.js",   "ranks.js", "page.js"};
    Arena *arena = inspection->arena;
    const char *page = page_file(arena, "page.html");
    page = text_replace(arena, page, "<link rel=\"stylesheet\" href=\"page.css\">",
                        arena_format(arena, "<style>\n%s</style>", page_file(arena, "page.css")));
    for (size_t i = 0; i < COUNT_OF(scripts); i++)
        page = text_replace(arena, page, arena_format(arena, "<script src=\"%s\">", scripts[i]),
                            arena_format(arena, "<script>\n%s", page_file(arena, scripts[i])));

    // Last, so that nothing in it is taken for a place to fill. Without a '<', it cannot end its element either.
    json_t *data = json_make("{sO sO}", "report", inspection->report, "sources", inspection->sources);
    const char *text = text_replace(arena, json_text(arena, data, JSON_COMPACT), "<", "\\u003c");
    json_decref(data);
    return text_replace(arena, page, "\"the report and the sources\"", text);
}
