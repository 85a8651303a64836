// The chat page, and the files that it loads.
#include "runtime/base/include_file.h"
#include "runtime/serve/http/connection.h"

INCLUDE_FILE(page_html, "runtime/serve/page/page.html");
INCLUDE_FILE(page_css, "runtime/serve/page/page.css");
INCLUDE_FILE(page_js, "runtime/serve/page/page.js");
INCLUDE_FILE(turn_js, "runtime/serve/page/turn.js");
INCLUDE_FILE(markdown_js, "runtime/serve/page/markdown.js");
INCLUDE_FILE(marked_js, MARKED_JS);

// Should a model's HTML ever reach the page, it could neither run nor load anything.
#define HEADERS(type)                                                                                                  \
    "Content-Type: text/" type "; charset=utf-8\r\n" COMMON_HEADERS                                                    \
    "Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "           \
    "img-src data:; form-action 'none'; base-uri 'none'; frame-ancestors 'none'\r\n"

typedef struct PageFile {
    const char *path, *headers, *bytes;
    size_t size;
} PageFile;

void serve_page(Exchange *exchange) {
    const PageFile files[] = {
        {"/", HEADERS("html"), page_html, INCLUDED_SIZE(page_html)},
        {"/page/page.css", HEADERS("css"), page_css, INCLUDED_SIZE(page_css)},
        {"/page/page.js", HEADERS("javascript"), page_js, INCLUDED_SIZE(page_js)},
        {"/page/turn.js", HEADERS("javascript"), turn_js, INCLUDED_SIZE(turn_js)},
        {"/page/markdown.js", HEADERS("javascript"), markdown_js, INCLUDED_SIZE(markdown_js)},
        {"/page/marked.js", HEADERS("javascript"), marked_js, INCLUDED_SIZE(marked_js)},
    };
    for (const PageFile *file = files; file < files + COUNT_OF(files); file++) {
        if (strcmp(exchange->request.path, file->path) != 0) continue;
        struct evbuffer *body = evbuffer_new();
        if (body) evbuffer_add_reference(body, file->bytes, file->size, NULL, NULL);
        exchange_respond(exchange, 200, file->headers, body);
        if (body) evbuffer_free(body);
        return;
    }
    Refusal refusal = {0};
    (void)REFUSE_WITH(&refusal, 404, "the chat page has no such file; the page itself is at /");
    exchange_refuse(exchange, &refusal);
}
