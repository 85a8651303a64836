// One step of a model over a ragged batch, as the runtime writes it and kernels read it. Both C and CUDA C++.
#pragma once

#include "templates/portable.h"

enum {
    MAX_STEP_ROWS = 8192, // tokens in one step on a GPU; a session sets a budget within that
    CPU_STEP_ROWS = 512,  // and on the CPU
    MAX_SEQUENCES = 512,  // in a session, and so in a step
    MAX_OUTPUTS = 512,    // rows of logits in one step
    PAGE_TOKENS = 64,     // tokens whose keys and values share a page
    MAX_PAGE_POOLS = 4,   // one for each window of attention that a model has
};

// On a GPU, in a step of up to BATCH_ROWS, a span of up to SHORT_SPAN_ROWS gets the bits that its tokens get alone and
// one by one.
enum { BATCH_ROWS = 64, SHORT_SPAN_ROWS = 8 };

// The most tokens that a sequence can take back. With the token before them they are a short span.
enum { MAX_TENTATIVE = SHORT_SPAN_ROWS - 1 };

// Two tiles of a head's keys and values, or of latent attention's entries, must fit a block's shared memory.
enum { MAX_ATTENTION_DIM = 512, MAX_ENTRY_WIDTH = 576 };

// The most runs of `every` tokens that end within one page.
CONSTEXPR int page_entries(int every) {
    return (PAGE_TOKENS + every - 1) / every;
}

// One token.
typedef struct Row {
    const char *adapter; // templates/update.h; null for the base model
    int token, position;
    int slot;                  // its sequence's state slot and row of the page table
    int pages[MAX_PAGE_POOLS]; // where its keys and values go
    bool is_embedded;          // the caller has given its embedding
} Row;

// One sequence's tokens, which are adjacent and in order.
//
// A *tentative* token may yet be taken back, so a slot's state does not take it in. The slot has a *journal* of such
// tokens' inputs instead. A kernel finds the state as it was at `position - journaled`, goes on through the journal and
// then the rows, and leaves the state as it is at `position + rows - tentative`. At position 0 a state is zeros.
typedef struct Span {
    int first_row, rows;
    int position, slot;        // of the first
    int first_output, outputs; // its last tokens, as rows of the head
    int journaled;             // tokens before the first; at most MAX_TENTATIVE, as is the next
    int tentative;             // its last tokens, which may include journaled ones; 0 in a long span
} Span;

typedef struct Sampling {
    unsigned long long seed;
    float temperature; // 0 takes the likeliest token
    float top_p;       // 1 keeps all
    int top_k;         // 0 keeps all
    float min_p;       // the least probability that stays, over the likeliest token's
} Sampling;

// A row that needs logits.
typedef struct Output {
    Sampling sampling;
    int row;
    int vocabulary; // how many of its logits count
} Output;

typedef struct Step {
    int row_count, span_count, output_count;
    Row rows[MAX_STEP_ROWS];
    Span spans[MAX_SEQUENCES];
    Output outputs[MAX_OUTPUTS];
} Step;

// One operation's state in all slots.
typedef struct Slots {
    char *first;
    long long stride;
} Slots;

INLINE float *state_in(Slots slots, int slot) {
    return (float *)(slots.first + slot * slots.stride);
}

// A span's rows in the body or in the head, where it may have none.
INLINE Span span_in(bool in_head, Span span) {
    if (!in_head) return span;
    span.position += span.rows - span.outputs;
    span.first_row = span.first_output, span.rows = span.outputs;
    return span;
}

// The spans that a GPU's kernel takes. Short ones have up to SHORT_SPAN_ROWS rows in the kernel's stage.
typedef enum SpanKind { ALL_SPANS, SHORT_SPANS, LONG_SPANS } SpanKind;

CONSTEXPR bool kind_takes(SpanKind kind, int rows) {
    return rows > 0 && kind != (rows > SHORT_SPAN_ROWS ? SHORT_SPANS : LONG_SPANS);
}

// The token behind a row of the body or of the head.
INLINE const Row *token_at(const Step *step, bool in_head, int row) {
    return &step->rows[in_head ? step->outputs[row].row : row];
}
