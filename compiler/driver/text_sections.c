#include "compiler/driver/text_sections.h"

#include "compiler/gguf/tokenizer.h"
#include "runtime/text/build/tokenizer_tables.h"

static void warn_of_unknown_settings(const char *folder) {
    Error warning;
    if (!tokenizer_settings_are_known(folder, &warning)) note("warning: %s", warning.message);
}

static void read_folder(Compilation *compilation, const char *folder) {
    Error error;
    const char *model_type = checkpoint_model_type(compilation->checkpoint);
    if (!tokenizer_tables_build(folder, model_type, &compilation->tokenizer, &compilation->tokenizer_size, &error))
        fatal("%s", error.message);
    if (compilation->tokenizer) warn_of_unknown_settings(folder);
}

static void read_base_tokenizer(Compilation *compilation) {
    const ChatSpec *spec = &compilation->spec->chat;
    const Checkpoint *checkpoint = compilation->checkpoint;
    if (spec->tokenizer_name) {
        if (!spec->tokenizer_folder) return;
        read_folder(compilation, spec->tokenizer_folder);
        if (!compilation->tokenizer)
            fatal_at(spec->tokenizer_name->location, "%s is no folder with a tokenizer.json", spec->tokenizer_folder);
    } else if (checkpoint->gguf) {
        compilation->tokenizer =
            gguf_tokenizer_tables(checkpoint->gguf, spec->pre_tokenizer, &compilation->tokenizer_size);
    } else if (checkpoint->folder) {
        read_folder(compilation, checkpoint->folder);
    }
}

void text_sections_read_tokenizer(Compilation *compilation) {
    const ChatSpec *spec = &compilation->spec->chat;
    if (spec->pre_tokenizer && (!compilation->checkpoint->gguf || spec->tokenizer_name))
        fatal("pre_tokenizer applies only to the tokenizer of a GGUF file");
    const BuiltInAdapter *merged = compilation->lora->merged;
    if (merged && merged->tokenizer) read_folder(compilation, merged->folder);
    else read_base_tokenizer(compilation);
    if (merged && !merged->tokenizer) warn_of_unknown_settings(merged->folder);
    FOR_EACH (adapter, compilation->lora->adapters) warn_of_unknown_settings(adapter->folder);
    lora_check_tokenizer(compilation->lora, compilation->tokenizer, compilation->tokenizer_size);
}

void text_sections_read_chat(Compilation *compilation) {
    compilation->chat =
        chat_gather(compilation->arena, &compilation->spec->chat, compilation->checkpoint, compilation->lora);
}
