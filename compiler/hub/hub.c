// Which files make a checkpoint, and where each comes from. The first question to the hub turns the revision into a
// commit, and every later one names that commit, so a branch that moves meanwhile cannot mix two versions.
#include "compiler/hub/hub.h"

#include <string.h>
#include <sys/stat.h>

#include "compiler/gguf/split.h"
#include "compiler/hub/cache.h"
#include "compiler/hub/download.h"
#include "compiler/hub/listing.h"
#include "runtime/base/json.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/lora/peft.h"

enum { LOOKUP_TRIES = 3, LIMITED_TRIES = 6 };

static const char weights_name[] = "model.safetensors";
static const char index_name[] = "model.safetensors.index.json";
static const char tokenizer_config_name[] = "tokenizer_config.json";
static const char processor_template_name[] = "chat_template.json";
static const char processor_config_name[] = "processor_config.json";
static const char template_name[] = "chat_template.jinja";

// A snapshot that lacks a usual file is taken for incomplete, unless the cache knows better. Other tools leave no word
// of the rest.
typedef struct OptionalFile {
    const char *name;
    bool is_usual;
} OptionalFile;

static const OptionalFile optional_files[] = {
    {"tokenizer.json", true},
    {tokenizer_config_name, true},
    {"special_tokens_map.json", false},
    {"added_tokens.json", false},
    {"generation_config.json", true},
    {processor_template_name, false},
    {processor_config_name, false},
    {template_name, true},
    {"additional_chat_templates/default.jinja", false},
    {"additional_chat_templates/tool_use.jinja", false},
    {"quantize_config.json", false},
    {"quant_config.json", false},
    {"hf_quant_config.json", false},
};

typedef struct Fetch {
    const HubSelection *selection; // NULL for an adapter
    const char *required_name;     // the file that such a repository must have
    HubSettings settings;
    HubRepository repository;
    HubCache cache;
    HttpClient client;
    char commit[HUB_NAME_SIZE];
    bool cache_only;  // the hub is not asked
    bool unreachable; // the failure lay with the network or the hub's health, not with what was asked
    Error *error;
} Fetch;

// ---- Asking about a file ----

static bool has_error_code(const HttpResponse *response, const char *code) {
    return strcmp(response->error_code, code) == 0;
}

// The hub gives this code. A mirror may give none.
static bool says_no_such_file(const HttpResponse *response) {
    return response->status == 404 && (has_error_code(response, "EntryNotFound") || !*response->error_code);
}

// For a model that the repository lacks. If it has others in GGUF, lists them and says so after the error.
static void offer_gguf_files(Fetch *fetch) {
    if (!fetch->selection || fetch->cache_only || !hub_list_gguf_files(&fetch->client, &fetch->repository)) return;
    Error cause = *fetch->error;
    error_set(fetch->error, "%s; name one of its GGUF files, which are listed above", cause.message);
}

// Replaces the bare status in the error where the user can be told more.
static void explain_refusal(const Fetch *fetch, const HttpResponse *response) {
    const char *advice = *fetch->settings.token ? "check that the token's account has access" : "set HF_TOKEN";
    if (has_error_code(response, "GatedRepo"))
        error_set(fetch->error, "the repository is gated: accept its terms on its page, and %s", advice);
    else if (has_error_code(response, "RevisionNotFound"))
        error_set(fetch->error, "the repository has no branch, tag or commit '%s'", fetch->repository.revision);
    else if (has_error_code(response, "RepoNotFound") || response->status == 401)
        error_set(fetch->error, "no such repository at %s; if it is private, %s", fetch->client.origin, advice);
    else if (has_error_code(response, "EntryNotFound"))
        error_set(fetch->error, "the repository has no %s", fetch->required_name);
    else if (response->status == 404)
        error_set(fetch->error, "%s has no such repository or revision, or no %s in it", fetch->client.origin,
                  fetch->required_name);
}

static bool look_up(Fetch *fetch, const char *revision, int tries, RemoteFile *file, HttpResponse *response) {
    *response = (HttpResponse){0};
    if (!http_file_url(&fetch->client, fetch->repository.name, revision, file->name, file->url, fetch->error))
        return false;
    HttpOutcome outcome = http_head(&fetch->client, file->url, response, fetch->error);
    for (int failures = 1; outcome == HTTP_TRANSIENT && failures < tries; failures++) {
        if (fetch->client.is_limited) tries = LIMITED_TRIES;
        http_back_off(&fetch->client, failures);
        outcome = http_head(&fetch->client, file->url, response, fetch->error);
    }
    fetch->unreachable = outcome == HTTP_TRANSIENT || fetch->client.is_limited;
    if (outcome == HTTP_FAILED) explain_refusal(fetch, response);
    return outcome == HTTP_OK;
}

static bool read_description(const HttpResponse *response, RemoteFile *file, Error *error) {
    const char *header = *response->linked_etag ? response->linked_etag : response->etag, *etag = header;
    if (strncmp(etag, "W/", 2) == 0) etag += 2;
    int size = strlen(etag), quoted = size >= 2 && etag[0] == '"' && etag[size - 1] == '"';
    snprintf(file->etag, sizeof file->etag, "%.*s", size - 2 * quoted, etag + quoted);
    file->size_bytes = response->linked_size >= 0 ? response->linked_size : response->content_length;
    return hub_is_plain_word(file->etag) || FAIL(error, "the server's ETag '%s' cannot name a file", header);
}

static bool resolve_revision(Fetch *fetch, int tries) {
    RemoteFile required = {.name = fetch->required_name};
    HttpResponse response;
    if (!look_up(fetch, fetch->repository.revision, tries, &required, &response)) {
        if (says_no_such_file(&response)) offer_gguf_files(fetch);
        return false;
    }
    if (!*response.commit) return FAIL(fetch->error, "%s names no commit; is it a hub?", fetch->client.origin);
    if (!hub_is_hexadecimal(response.commit, HUB_COMMIT_DIGITS))
        return FAIL(fetch->error, "the server's commit '%s' is no commit hash", response.commit);
    memcpy(fetch->commit, response.commit, sizeof fetch->commit);
    return true;
}

// ---- Bringing a file into the snapshot ----

static bool has_blob(const HubBlob *blob, const RemoteFile *file) {
    struct stat status;
    return stat(blob->path, &status) == 0 && (file->size_bytes < 0 || status.st_size == file->size_bytes);
}

static bool store(Fetch *fetch, const RemoteFile *file) {
    HubBlob blob;
    if (!hub_cache_lock_blob(&fetch->cache, file->etag, file->name, &blob, fetch->error)) return false;
    HttpOutcome outcome =
        has_blob(&blob, file) ? HTTP_OK : download_file(&fetch->client, file, blob.path, fetch->error);
    fetch->unreachable = outcome == HTTP_TRANSIENT;
    bool stored =
        outcome == HTTP_OK && hub_cache_link_blob(&fetch->cache, &blob, fetch->commit, file->name, fetch->error);
    hub_cache_unlock_blob(&blob);
    return stored;
}

// A file that the commit lacks is no error.
static bool obtain(Fetch *fetch, const char *name, bool *present) {
    *present = hub_cache_has_file(&fetch->cache, fetch->commit, name);
    if (*present) return hub_cache_check_file(&fetch->cache, fetch->commit, name, fetch->error);
    if (fetch->cache_only || hub_cache_absence(&fetch->cache, fetch->commit, name) == ABSENCE_CERTAIN) return true;
    RemoteFile file = {.name = name};
    HttpResponse response;
    if (look_up(fetch, fetch->commit, LOOKUP_TRIES, &file, &response)) {
        *present = read_description(&response, &file, fetch->error) && store(fetch, &file);
        if (!*present) error_prefix(fetch->error, "%s", name);
        return *present;
    }
    if (!says_no_such_file(&response)) return false;
    hub_cache_mark_absent(&fetch->cache, fetch->commit, name, *response.error_code ? ABSENCE_CERTAIN : ABSENCE_LIKELY);
    return true;
}

static bool fail_as_missing(Fetch *fetch, const char *name) {
    error_set(fetch->error, "the %s has no %s", fetch->cache_only ? "snapshot" : "repository", name);
    if (strcmp(name, fetch->required_name) == 0) offer_gguf_files(fetch);
    return false;
}

static bool require(Fetch *fetch, const char *name) {
    bool present;
    return obtain(fetch, name, &present) && (present || fail_as_missing(fetch, name));
}

// Asks, but downloads nothing.
static bool exists(Fetch *fetch, const char *name) {
    HttpResponse response;
    return hub_cache_has_file(&fetch->cache, fetch->commit, name) ||
           (!fetch->cache_only && look_up(fetch, fetch->commit, LOOKUP_TRIES, &(RemoteFile){.name = name}, &response));
}

// ---- The files of a checkpoint ----

static bool check_shard_names(json_t *weight_map, Error *error) {
    if (!json_object_size(weight_map)) return FAIL(error, "%s has no 'weight_map' that names tensors", index_name);
    const char *tensor;
    json_t *shard;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (!name) return FAIL(error, "%s gives no file name for %s", index_name, tensor);
        if (strlen(name) != json_string_length(shard) || !hub_is_inner_path(name))
            return FAIL(error, "%s names '%s', which is not a file inside the repository", index_name, name);
    }
    return true;
}

static bool require_shards(Fetch *fetch, json_t *weight_map) {
    const char *tensor;
    json_t *shard, *seen = json_object();
    bool ok = true;
    json_object_foreach (weight_map, tensor, shard) {
        const char *name = json_string_value(shard);
        if (json_object_get(seen, name) || !fetch->selection->needs(fetch->selection->context, tensor)) continue;
        ok = ok && require(fetch, name);
        json_object_set_new(seen, name, json_true());
    }
    json_decref(seen);
    return ok;
}

static bool refuse_other_weights(Fetch *fetch) {
    if (exists(fetch, "pytorch_model.bin") || exists(fetch, "pytorch_model.bin.index.json"))
        return FAIL(
            fetch->error,
            "its weights are in pytorch_model.bin, a PyTorch pickle, which ingot does not read; to convert "
            "them, load it with transformers' AutoModelForCausalLM.from_pretrained and AutoTokenizer.from_pretrained, "
            "call save_pretrained(FOLDER) on both, and build that folder");
    if (fetch->cache_only) return fail_as_missing(fetch, weights_name);
    error_set(fetch->error, "the repository has neither %s nor %s", weights_name, index_name);
    offer_gguf_files(fetch);
    return false;
}

static bool require_weights(Fetch *fetch) {
    bool present;
    if (!obtain(fetch, weights_name, &present)) return false;
    if (present) return true;
    if (!obtain(fetch, index_name, &present)) return false;
    if (!present) return refuse_other_weights(fetch);

    char path[PATH_MAX];
    if (!hub_cache_snapshot_path(&fetch->cache, fetch->commit, index_name, path, fetch->error)) return false;
    json_t *index = json_parse_file(path, fetch->error), *weight_map = json_object_get(index, "weight_map");
    bool complete = index && check_shard_names(weight_map, fetch->error) && require_shards(fetch, weight_map);
    json_decref(index);
    return complete;
}

static bool holds_template(const Fetch *fetch, const char *name) {
    char path[PATH_MAX];
    Error ignored;
    if (!hub_cache_snapshot_path(&fetch->cache, fetch->commit, name, path, &ignored)) return false;
    json_t *config = json_parse_file(path, &ignored), *template = json_object_get(config, "chat_template");
    bool has_template = template && !json_is_null(template);
    json_decref(config);
    return has_template;
}

// Then the repository is older than templates in files of their own.
static bool has_template_in_json(const Fetch *fetch) {
    return holds_template(fetch, tokenizer_config_name) || holds_template(fetch, processor_template_name) ||
           holds_template(fetch, processor_config_name);
}

// A build without a file that the repository has would give another model.
static bool obtain_optional(Fetch *fetch, OptionalFile file) {
    bool present;
    if (!obtain(fetch, file.name, &present)) return false;
    if (present || !fetch->cache_only) return true;
    HubAbsence absence = hub_cache_absence(&fetch->cache, fetch->commit, file.name);
    bool is_expected = file.is_usual && !(file.name == template_name && has_template_in_json(fetch));
    if (absence == ABSENCE_NOT_DOWNLOADED || (absence == ABSENCE_UNKNOWN && is_expected))
        return FAIL(
            fetch->error,
            "the snapshot has no %s, which the repository %s; build once while the hub can be reached, or name the "
            "snapshot's folder to do without",
            file.name, absence == ABSENCE_UNKNOWN ? "may have" : "has");
    return true;
}

static bool require_gguf_parts(Fetch *fetch) {
    char name[HUB_NAME_SIZE];
    memcpy(name, fetch->repository.file, sizeof name);
    for (int index = 0, count = gguf_split_of(name).count; index < count; index++) {
        gguf_split_rename(name, index);
        if (!require(fetch, name)) return false;
    }
    return true;
}

// The weights come last: a snapshot that has them is not waiting for its tokenizer.
static bool require_checkpoint(Fetch *fetch) {
    const HubSelection *selection = fetch->selection;
    if (*fetch->repository.file) return require_gguf_parts(fetch);
    char config_path[PATH_MAX];
    if (!require(fetch, fetch->required_name) ||
        !hub_cache_snapshot_path(&fetch->cache, fetch->commit, fetch->required_name, config_path, fetch->error))
        return false;
    if (selection && !selection->accepts(selection->context, config_path)) return true;
    bool present;
    for (size_t i = 0; i < COUNT_OF(optional_files); i++)
        if (!obtain_optional(fetch, optional_files[i])) return false;
    if (selection) return require_weights(fetch);
    return obtain(fetch, PEFT_TENSORS, &present) &&
           (present || FAIL(fetch->error, "the repository has no " PEFT_TENSORS
                                          ", and ingot does not read a pickled adapter_model.bin"));
}

// ---- Choosing between the hub and the cache ----

static bool find_in_cache(Fetch *fetch) {
    fetch->cache_only = true;
    if (hub_cache_read_ref(&fetch->cache, fetch->repository.revision, fetch->commit)) return require_checkpoint(fetch);
    return FAIL(fetch->error, "there is no snapshot of '%s'", fetch->repository.revision);
}

// The ref moves last, so that an update that fails leaves the previous snapshot usable.
static bool fetch_from_hub(Fetch *fetch, int tries) {
    const char *revision = fetch->repository.revision;
    fetch->cache_only = false;
    if (hub_is_hexadecimal(revision, HUB_COMMIT_DIGITS))
        return hub_cache_read_ref(&fetch->cache, revision, fetch->commit) && require_checkpoint(fetch);
    return resolve_revision(fetch, tries) && require_checkpoint(fetch) &&
           hub_cache_write_ref(&fetch->cache, revision, fetch->commit, fetch->error);
}

static bool find_snapshot(Fetch *fetch) {
    bool cached = find_in_cache(fetch);
    if (fetch->settings.offline) {
        if (!cached)
            error_prefix(fetch->error, "HF_HUB_OFFLINE is set, and %s holds no complete copy", fetch->cache.folder);
        return cached;
    }

    // With a copy to fall back on, a hub that does not answer is not worth waiting for.
    bool fetched =
        http_open(&fetch->client, &fetch->settings, fetch->error) && fetch_from_hub(fetch, cached ? 1 : LOOKUP_TRIES);
    http_close(&fetch->client);
    if (fetched || !fetch->unreachable || !cached) return fetched;
    fprintf(stderr, "warning: %s; using the cached copy of %s\n", fetch->error->message, fetch->repository.name);
    return find_in_cache(fetch);
}

static bool read_name(Fetch *fetch, const char *name) {
    if (!hub_parse_repository(name, &fetch->repository, fetch->error)) return false;
    const char *file = fetch->repository.file;
    fetch->required_name = *file ? file : fetch->selection ? "config.json" : PEFT_CONFIG;
    return !*file || fetch->selection ||
           FAIL(fetch->error, "an adapter must be a repository as PEFT saves it, not a GGUF file");
}

static char *fetch_snapshot(const char *name, const HubSelection *selection, Error *error) {
    Fetch fetch = {selection, .error = error};
    char path[PATH_MAX];
    if (read_name(&fetch, name) && hub_settings_read(&fetch.settings, error) &&
        hub_cache_locate(&fetch.cache, fetch.settings.cache_folder, fetch.repository.name, error) &&
        find_snapshot(&fetch) &&
        hub_cache_snapshot_path(&fetch.cache, fetch.commit, fetch.repository.file, path, error)) {
        char *copy = strdup(path);
        if (copy) return copy;
        error_set(error, "out of memory");
    }
    error_prefix(error, "hf:%s", name);
    hub_make_printable(error->message);
    return NULL;
}

char *hub_fetch_model(const char *name, HubSelection selection, Error *error) {
    return fetch_snapshot(name, &selection, error);
}

char *hub_fetch_adapter(const char *name, Error *error) {
    return fetch_snapshot(name, NULL, error);
}
