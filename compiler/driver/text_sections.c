#include "compiler/driver/text_sections.h"

#include "runtime/text/build/tokenizer_tables.h"

static void warn_of_unknown_settings(const char *folder) {
    Error warning;
    if (!tokenizer_settings_are_known(folder, &warning)) note("warning: %s", warning.message);
}

static void read_tokenizer(Compilation *compilation) {
    Error error;
    const BuiltInAdapter *merged = compilation->lora->merged;
    const char *folder = merged && merged->tokenizer ? merged->folder : compilation->checkpoint->folder;
    const char *model_type = checkpoint_model_type(compilation->checkpoint);
    if (folder &&
        !tokenizer_tables_build(folder, model_type, &compilation->tokenizer, &compilation->tokenizer_size, &error))
        fatal("%s", error.message);
    if (compilation->tokenizer) warn_of_unknown_settings(folder);
    if (merged && !merged->tokenizer) warn_of_unknown_settings(merged->folder);
    FOR_EACH (adapter, compilation->lora->adapters) warn_of_unknown_settings(adapter->folder);
    lora_check_tokenizer(compilation->lora, compilation->tokenizer, compilation->tokenizer_size);
}

void text_sections_gather(Compilation *compilation) {
    read_tokenizer(compilation);
    compilation->chat =
        chat_gather(compilation->arena, &compilation->spec->chat, compilation->checkpoint->folder, compilation->lora);
}
