// Opens adapters: their tensors, and what they say about text.
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/json.h"
#include "runtime/exec/lora/change.h"
#include "runtime/exec/lora/slots.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/lora/adapter_text.h"
#include "runtime/text/model_text.h"
#include "runtime/text/tables.h"

typedef struct OpenAdapter {
    Adapter adapter;
    Peft peft;
    void *tokenizer_tables; // if they are not the image's
    char name[];
} OpenAdapter;

static bool read_section(const Model *model, const char *name, MappedFile *file, Error *error) {
    Section section;
    if (!image_read(&model->image, name, &section, error)) return false;
    *file = (MappedFile){section.bytes, section.size};
    return true;
}

static bool read_built_in(const Model *model, int index, OpenAdapter *open, MappedFile *tables, Error *error) {
    char names[4][32];
    snprintf(names[0], sizeof *names, SECTION_ADAPTER_CONFIG, index);
    snprintf(names[1], sizeof *names, SECTION_ADAPTER_TENSORS, index);
    snprintf(names[2], sizeof *names, SECTION_ADAPTER_TOKENIZER, index);
    snprintf(names[3], sizeof *names, SECTION_ADAPTER_TEXT, index);
    MappedFile config, tensors, text;
    return read_section(model, names[0], &config, error) && read_section(model, names[1], &tensors, error) &&
           peft_parse(&open->peft, config, tensors, model->plan->lora->towers, error) &&
           read_section(model, names[3], &text, error) &&
           (open->adapter.text = json_parse((const char *)text.bytes, text.size, names[3], error)) &&
           (!image_find(&model->image, names[2]).bytes || read_section(model, names[2], tables, error));
}

static bool read_folder(const Model *model, const char *folder, OpenAdapter *open, MappedFile *tables, Error *error) {
    const LoraPlan *plan = model->plan->lora;
    bool ok = peft_open(&open->peft, folder, plan->towers, error) &&
              tokenizer_tables_build(folder, plan->model_type, &open->tokenizer_tables, &tables->size, error) &&
              (open->adapter.text = adapter_text_read(folder, error));
    tables->bytes = open->tokenizer_tables;
    return ok && (tables->bytes || !model->tokenizer ||
                  adapter_text_check(folder, plan->model_type, model->tokenizer, error));
}

// An adapter whose only difference is its end token has a tokenizer of its own on the model's tables.
static bool open_tokenizer(const Model *model, Adapter *adapter, MappedFile tables, Error *error) {
    if (tables.bytes && !(adapter->tokenizer = tokenizer_open(tables.bytes, tables.size, error))) return false;
    const Tokenizer *tokenizer = model_tokenizer(model, adapter);
    if (!tokenizer || (adapter->tokenizer && tokenizer_end_token(tokenizer) != NO_TOKEN)) return true;
    int32_t end = model->tokenizer ? tokenizer_end_token(model->tokenizer) : NO_TOKEN;
    if (!adapter_text_end_token(adapter->text, tokenizer, &end, error)) return false;
    if (end == tokenizer_end_token(tokenizer)) return true;
    const TokenizerTables *shared = tokenizer_tables(tokenizer);
    if (!adapter->tokenizer && !(adapter->tokenizer = tokenizer_open(shared, shared->size_bytes, error))) return false;
    tokenizer_set_end_token(adapter->tokenizer, end);
    return true;
}

static void refuse_unknown(const LoraPlan *plan, const char *source, Error *error) {
    char known[512] = "";
    for (int i = 0; i < plan->built_in_count; i++)
        snprintf(known + strlen(known), sizeof known - strlen(known), "%s, ", plan->built_ins[i]);
    error_set(error, "'%s' is neither a folder nor the name of an adapter; the names are %s" NO_ADAPTER, source, known);
}

static void close_adapter(Model *model, Adapter *adapter);

static Adapter *open_adapter(const Model *model, const char *source, const char *name, Error *error) {
    const LoraPlan *plan = model->plan->lora;
    int index = 0;
    while (index < plan->built_in_count && strcmp(plan->built_ins[index], source) != 0) index++;
    if (index == plan->built_in_count && !file_exists(source)) return refuse_unknown(plan, source, error), NULL;
    if (!name) name = source;
    OpenAdapter *open = calloc(1, sizeof *open + strlen(name) + 1);
    if (!open) return error_set(error, "out of memory"), NULL;
    Adapter *adapter = &open->adapter;
    adapter->name = memcpy(open->name, name, strlen(name) + 1);
    adapter->peft = &open->peft;
    adapter->vocabulary = model->plan->vocabulary;

    MappedFile tables = {0};
    bool ok = (index < plan->built_in_count ? read_built_in(model, index, open, &tables, error)
                                            : read_folder(model, source, open, &tables, error)) &&
              changes_check_plan(&open->peft, plan, &adapter->vocabulary, error) &&
              open_tokenizer(model, adapter, tables, error);
    if (ok) return adapter;
    error_prefix(error, "adapter %s", source);
    close_adapter(NULL, adapter);
    return NULL;
}

static void close_adapter(Model *model, Adapter *adapter) {
    OpenAdapter *open = (OpenAdapter *)adapter;
    adapter_unload(model, adapter, &(Error){0});
    if (adapter->tokenizer) tokenizer_close(adapter->tokenizer);
    json_decref(adapter->text);
    free(open->tokenizer_tables);
    peft_close(&open->peft);
    free(open);
}

const AdapterLibrary adapter_library = {open_adapter, adapter_load, adapter_unload, close_adapter, adapter_find_slot};
