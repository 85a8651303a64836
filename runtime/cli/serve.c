// `serve` puts the model behind OpenAI's and Anthropic's APIs.
#include <ctype.h>
#include <stdlib.h>

#include "runtime/base/text_file.h"
#include "runtime/cli/commands.h"
#include "runtime/serve/http/server.h"

enum {
    USUAL_CACHE_TOKENS = 65536,
    MAX_SNAPSHOTS = 256,
    SCORED_TOKENS = 56, // each takes a row of logits; with the usual batch, a step has 64
};

// A key a line, without the space around it. Each is added to `keys` with a zero byte after it.
static bool split_keys(ByteView text, const char *source, ByteBuffer *keys, Error *error) {
    for (size_t at = 0, line = 1; at < text.size; line++) {
        while (at < text.size && isblank(text.bytes[at])) at++;
        size_t start = at;
        while (at < text.size && isgraph(text.bytes[at])) at++;
        if (at > start) bytes_append(keys, text.bytes + start, at - start), bytes_append(keys, "", 1);
        while (at < text.size && text.bytes[at] != '\n' && isspace(text.bytes[at])) at++;
        if (at < text.size && text.bytes[at++] != '\n')
            return FAIL(error, "the API key on line %zu of %s must be one word of ASCII", line, source);
    }
    if (keys->failed) return FAIL(error, "out of memory");
    return keys->size || FAIL(error, "the API key in %s is empty", source);
}

static bool read_api_keys(const char *path, ByteBuffer *keys, Error *error) {
    const char *variable = getenv("INGOT_API_KEY");
    if (!path)
        return !variable || split_keys(text_without_mark((ByteView){(const uint8_t *)variable, strlen(variable)}),
                                       "INGOT_API_KEY", keys, error);
    TextFile file;
    bool ok = text_file_open_stream(&file, path, error) && split_keys(file.text, path, keys, error);
    text_file_close(&file);
    return ok;
}

// A browser writes an origin in one way only, so any other spelling would never match.
static bool check_origins(Words origins, Error *error) {
    for (int i = 0; i < origins.count; i++) {
        const char *origin = origins.items[i], *host = origin + strspn(origin, "abcdefghijklmnopqrstuvwxyz+-");
        bool has_scheme = host > origin && strncmp(host, "://", strlen("://")) == 0;
        if (has_scheme) host += strlen("://");
        if (strcmp(origin, "*") != 0 &&
            (!has_scheme || !*host || host[strspn(host, "abcdefghijklmnopqrstuvwxyz0123456789.-_:[]")]))
            return FAIL(error,
                        "--cors takes * or an origin in lower case and without a path, such as http://localhost:3000, "
                        "not '%s'",
                        origin);
    }
    return true;
}

static bool is_served(const Catalog *catalog, const char *name) {
    for (int i = 0; i < catalog->count; i++)
        if (strcmp(catalog->models[i]->name, name) == 0) return true;
    return false;
}

// Each --adapter is a built-in name, a folder, or NAME=FOLDER.
static bool add_adapters(Catalog *catalog, Words given, Error *error) {
    for (int i = 0; i < given.count; i++) {
        const char *word = given.items[i], *equals = file_exists(word) ? NULL : strchr(word, '=');
        if (strcmp(word, NO_ADAPTER) == 0 || is_served(catalog, word)) continue;
        char *name = strndup(word, equals ? (size_t)(equals - word) : strlen(word));
        if (!name) return FAIL(error, "out of memory");
        ServedModel *served = catalog_add(catalog, equals ? equals + 1 : word, name, error);
        free(name);
        if (!served) return false;
        catalog_show(catalog, served);
    }
    return true;
}

// Some faults of an adapter show only when it is loaded.
static bool try_adapters(const Catalog *catalog, Error *error) {
    for (int i = catalog->count; i-- > 0;)
        if (!model_make_ready(catalog->model, catalog->models[i]->adapter, error)) return false;
    return true;
}

static bool serve(Model *model, const Options *options, Catalog *catalog, ByteView api_keys, Error *error) {
    int context = model->plan->context, batch = options->batch;
    int usual_tokens = max_of(context, min_of((int64_t)batch * round_up(context, PAGE_TOKENS), USUAL_CACHE_TOKENS));
    if (options->cache_tokens && options->cache_tokens < context)
        return FAIL(error, "--cache-tokens is %d, but must hold one whole context of %d", options->cache_tokens,
                    context);
    SchedulerLimits limits = {batch,
                              context,
                              options->cache_tokens ? options->cache_tokens : usual_tokens,
                              (uint64_t)options->prefix_mib << 20,
                              MAX_SNAPSHOTS,
                              SCORED_TOKENS,
                              options->step_tokens};
    ServerSettings settings = {.program = options->program,
                               .host = options->host,
                               .port = options->port,
                               .api_keys = api_keys,
                               .batch = batch,
                               .queue = options->queue,
                               .timeout_seconds = options->timeout,
                               .memory_bytes = (size_t)options->request_mib << 20,
                               .manages_adapters = options->manages_adapters,
                               .origins = options->origins};
    bool is_loaded = cli_load_model(model, options, error) && try_adapters(catalog, error);
    Scheduler *scheduler = is_loaded ? scheduler_open(model, limits, error) : NULL;
    bool ok = scheduler && server_run(&settings, catalog, scheduler, error);
    scheduler_close(scheduler);
    return ok;
}

bool command_serve(Model *model, const Options *options, Error *error) {
    Catalog catalog = {0};
    ByteBuffer keys = {0};
    bool ok =
        cli_require_tokenizer(model->tokenizer, error) && read_api_keys(options->api_key_file, &keys, error) &&
        check_origins(options->origins, error) &&
        catalog_open(&catalog, model, options->model_names, options->chat_template, &options->generation, error) &&
        add_adapters(&catalog, options->adapter_names, error) &&
        serve(model, options, &catalog, bytes_view(&keys), error);
    catalog_close(&catalog);
    free(keys.bytes);
    return ok;
}
