#include "compiler/driver/source.h"

#include <stdlib.h>
#include <strings.h>

#include "compiler/base/text.h"
#include "compiler/front/gguf_rules.h"
#include "compiler/hub/hub.h"
#include "runtime/base/json.h"

Spec *source_read_spec(Arena *arena, const char *source, Location named_at) {
    if (!text_starts_with(source, "hf:") && !file_exists(source))
        fatal_at(named_at, "%s does not exist; a source is a spec, a checkpoint folder, a GGUF file or hf:OWNER/NAME",
                 source);
    const char *extension = strrchr(source, '.');
    bool is_config = extension && strcasecmp(extension, ".json") == 0;
    bool is_checkpoint = text_starts_with(source, "hf:") || file_is_folder(source) || is_config || gguf_is_at(source);
    Spec *spec = is_checkpoint ? spec_new(arena) : spec_read(arena, source);
    if (is_checkpoint) spec->checkpoint = source, spec->checkpoint_location = named_at;
    if (!spec->checkpoint)
        fatal("%s names no checkpoint; add 'checkpoint: FOLDER' or 'checkpoint: hf:OWNER/NAME'", source);
    return spec;
}

typedef struct Download {
    Arena *arena;
    const Spec *spec;
    const char *tensor; // wanted although the spec ignores it, or NULL
    const Spec *whole;  // with the family of the configuration that was seen last
} Download;

static bool has_family(void *context, const char *config_path) {
    Download *download = context;
    json_t *config = json_parse_file(config_path, &(Error){0});
    download->whole = json_is_object(config) ? spec_with_family(download->arena, download->spec, config) : NULL;
    json_decref(config);
    return download->whole != NULL;
}

static bool is_needed(void *context, const char *tensor) {
    const Download *download = context;
    return !spec_ignores(download->whole, tensor) || (download->tensor && text_equal(tensor, download->tensor));
}

// Returns the snapshot's folder.
static const char *fetch(const char *name, Download download) {
    Error error;
    char *snapshot = hub_fetch_model(name, (HubSelection){has_family, is_needed, &download}, &error);
    if (!snapshot) fatal_at(download.spec->checkpoint_location, "%s", error.message);
    const char *folder = arena_format(download.arena, "%s", snapshot);
    free(snapshot);
    return folder;
}

static void fetch_shard(const Checkpoint *checkpoint, const char *tensor) {
    const char *name = checkpoint->spec->checkpoint + strlen("hf:"), *commit = strrchr(checkpoint->folder, '/') + 1;
    fetch(arena_format(checkpoint->arena, "%.*s@%s", (int)strcspn(name, "@"), name, commit),
          (Download){checkpoint->arena, checkpoint->spec, .tensor = tensor});
}

static Checkpoint *open_checkpoint(Arena *arena, const Spec *spec, bool synthetic) {
    if (!text_starts_with(spec->checkpoint, "hf:")) return checkpoint_open(arena, spec, spec->checkpoint, synthetic);
    const char *folder = fetch(spec->checkpoint + strlen("hf:"), (Download){arena, .spec = spec});
    Checkpoint *checkpoint = checkpoint_open(arena, spec, folder, synthetic);
    checkpoint->fetch_shard = fetch_shard;
    return checkpoint;
}

Checkpoint *source_open_checkpoint(Arena *arena, const Spec *spec, bool synthetic) {
    Checkpoint *checkpoint = open_checkpoint(arena, spec, synthetic);
    if (checkpoint->gguf) gguf_rules_select_family(checkpoint);
    return checkpoint;
}
