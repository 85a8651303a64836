// `serve` puts the model behind OpenAI's and Anthropic's APIs.
#include <ctype.h>
#include <stdlib.h>

#include "runtime/base/text_file.h"
#include "runtime/cli/fit.h"
#include "runtime/serve/http/server.h"

// The defaults of a GPU, as far as it has room, and of the CPU. Each scored token takes a row of logits.
static const SchedulerLimits gpu_defaults = {
    .batch = 256, .cache_tokens = 1 << 30, .prefix_bytes = ANY_PREFIX_BYTES, .snapshots = 256, .scored_tokens = 256};
static const SchedulerLimits cpu_defaults = {
    .batch = 8, .cache_tokens = 65536, .prefix_bytes = 1 << 30, .snapshots = 256, .scored_tokens = 56};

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

// The most that adapters which are not loaded now can take: every slot, with all targets at the greatest rank.
static uint64_t adapter_bytes(const Catalog *catalog, const Options *options) {
    const LoraPlan *lora = catalog->model->plan->lora;
    if (!lora || (!options->manages_adapters && catalog->count - 1 <= lora->slots)) return 0;
    uint64_t values = 0;
    for (const ModulePlan *module = lora->modules; module < lora->modules + lora->module_count; module++)
        values +=
            (uint64_t)module->targeted * max_of(module->experts, 1) * lora->max_rank * (module->rows + module->columns);
    return lora->slots * values * format_bytes(lora->format);
}

static SchedulerLimits wanted_limits(const Model *model, const Options *options) {
    SchedulerLimits limits = model_is_on_gpu(model) ? gpu_defaults : cpu_defaults;
    limits.sequence_tokens = model->context;
    limits.step_tokens = fit_step_tokens(model, options);
    limits.draft_tokens = options->draft_tokens;
    limits.batch = options->batch ? options->batch : min_of(limits.batch, limits.step_tokens);
    limits.scored_tokens = min_of(limits.scored_tokens, MAX_OUTPUTS - limits.batch);
    if (options->prefix_mib >= 0) limits.prefix_bytes = (uint64_t)options->prefix_mib << 20;
    limits.snapshots = scheduler_session_limits(model, limits).sequences - limits.batch;
    int sequences = limits.batch + model_is_on_gpu(model) * limits.snapshots;
    int64_t all_full = sequences * round_up(model->context, PAGE_TOKENS);
    limits.cache_tokens =
        options->cache_tokens ? options->cache_tokens : max_of(model->context, min_of(all_full, limits.cache_tokens));
    return limits;
}

static Scheduler *open_scheduler(Model *model, const Options *options, const Catalog *catalog, Error *error) {
    SchedulerLimits most = wanted_limits(model, options), least = fit_least_limits(options, most);
    if (options->cache_tokens) least.cache_tokens = most.cache_tokens, least.sequence_tokens = most.sequence_tokens;
    if (options->prefix_mib > 0 && model->device_plan->slot_bytes) least.snapshots = most.snapshots;
    return fit_open_scheduler(model, options, least, most, adapter_bytes(catalog, options), error);
}

static bool serve(Model *model, const Options *options, Catalog *catalog, ByteView api_keys, Error *error) {
    if (options->cache_tokens && options->cache_tokens < model->context)
        return FAIL(error, "--cache-tokens is %d, but must hold one whole context of %d", options->cache_tokens,
                    model->context);
    bool is_loaded = cli_load_model(model, options, error) && try_adapters(catalog, error);
    Scheduler *scheduler = is_loaded ? open_scheduler(model, options, catalog, error) : NULL;
    if (!scheduler) return false;
    ServerSettings settings = {.program = options->program,
                               .host = options->host,
                               .port = options->port,
                               .api_keys = api_keys,
                               .batch = scheduler_limits(scheduler).batch,
                               .queue = options->queue,
                               .timeout_seconds = options->timeout,
                               .memory_bytes = (size_t)options->request_mib << 20,
                               .manages_adapters = options->manages_adapters,
                               .origins = options->origins};
    bool ok = server_run(&settings, catalog, scheduler, error);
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
