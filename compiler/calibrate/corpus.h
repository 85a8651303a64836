// The tokens that calibration runs on: a file's, and as many of the model's own as it takes to have enough.
#pragma once

#include "compiler/chat/chat.h"
#include "runtime/text/tokenizer.h"

typedef struct TextSource {
    int vocabulary, context;
    ByteView tokenizer; // its tables; empty if the model has none
    const ChatSections *chat;
    const int32_t *end_tokens;
    int end_token_count;
    const char *path; // NULL if the model writes all of it
    Location named_at;
} TextSource;

// A batch is one step of whole sequences. The first ones are fitted. The next shows what the formats lose on other
// text, and the last ones are seen only by the report.
enum {
    FITTED_BATCHES = 36, // error feedback needs a few inputs for each column of a matrix
    TRIAL_BATCH = FITTED_BATCHES,
    HELD_OUT_BATCHES = 2,
    BATCHES = TRIAL_BATCH + 1 + HELD_OUT_BATCHES
};

typedef struct Corpus {
    int length, sequences; // of a sequence, and in a batch
    int32_t *tokens;       // [BATCHES][sequences][length]
    int given;             // how many of them, from the first, are the file's

    // For the rest
    int vocabulary;
    LIST(TokenList) openings; // of a text, which take turns
    TokenList end_tokens;
} Corpus;

// Has only what is given.
Corpus corpus_read(Arena *arena, const TextSource *source);

static inline int corpus_batch_tokens(const Corpus *corpus) {
    return corpus->sequences * corpus->length;
}

static inline int32_t *corpus_batch(const Corpus *corpus, int batch) {
    return corpus->tokens + batch * corpus_batch_tokens(corpus);
}

// How many tokens the model has yet to write.
static inline int corpus_missing(const Corpus *corpus) {
    return BATCHES * corpus_batch_tokens(corpus) - corpus->given;
}
