// A small tokenizer, for the targets that need one.
#pragma once

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/numbers.h"
#include "runtime/text/build/tokenizer_tables.h"
#include "runtime/text/grammar/grammar.h"

// After a fallback token for each byte. They are spelled as in JSON.
static const char *const pieces[] = {"{\\\"", "\\\":", "\\\",\\\"", "\\\"}", "],", "true", "12",   "0.",
                                     "e-",    "1,",    "\\\\ud83d", "ab",    "é",  "日本", "\\n  "};

enum { TOKEN_COUNT = 256 + COUNT_OF(pieces) };

typedef struct Vocabulary {
    void *tables;
    Tokenizer *tokenizer;
    TokenTrie *trie;
} Vocabulary;

static inline Vocabulary make_vocabulary(void) {
    char folder[] = "/tmp/schema-fuzz-XXXXXX", path[64];
    if (!mkdtemp(folder)) abort();
    snprintf(path, sizeof path, "%s/tokenizer.json", folder);
    FILE *file = fopen(path, "w");
    assert(file);
    fputs("{\"decoder\": {\"type\": \"ByteFallback\"},"
          " \"model\": {\"type\": \"BPE\", \"byte_fallback\": true, \"merges\": [], \"vocab\": {",
          file);
    for (int id = 0; id < 256; id++) fprintf(file, "%s\"<0x%02X>\": %d", id ? ", " : "", id, id);
    for (int id = 256; id < TOKEN_COUNT; id++) fprintf(file, ", \"%s\": %d", pieces[id - 256], id);
    fputs("}}}", file);
    fclose(file);

    Vocabulary made = {0};
    size_t size;
    Error error;
    if (tokenizer_tables_build(folder, "", &made.tables, &size, &error))
        made.tokenizer = tokenizer_open(made.tables, size, &error);
    if (made.tokenizer) made.trie = token_trie_new(made.tokenizer, &error);
    unlink(path);
    rmdir(folder);
    if (!made.trie) fprintf(stderr, "%s\n", error.message), abort();
    return made;
}
