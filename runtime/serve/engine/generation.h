// One answer to a request: its tokens so far, and the text that they make.
#pragma once

#include <stdatomic.h>

#include "runtime/serve/engine/request.h"
#include "runtime/text/chat/lookahead.h"
#include "runtime/text/chat/reply.h"
#include "runtime/text/text_stream.h"

typedef enum Finish { FINISH_NOT_YET, FINISH_STOP, FINISH_LENGTH, FINISH_CANCELLED, FINISH_FAILED } Finish;

// A token, a piece of the answer, or its end. It lasts only for the call.
typedef struct GenerationEvent {
    ReplyPiece piece;         // may be empty; content holds no part of a stop string
    const int32_t *token;     // may be NULL; an end token only if the request `reports_end`
    const Logprobs *logprobs; // the token's; may be NULL
    bool is_of_prompt;        // the token is
    bool is_last;             // the generation is then its owner's again
} GenerationEvent;

// How many places in the batch a generation's client has, and its request.
typedef struct Places {
    int client, group;
} Places;

// Of the steps that have given a generation any token. Each gives it one more than it accepts of its draft.
typedef struct DecodingCounts {
    uint64_t steps, drafted_tokens, accepted_tokens;
} DecodingCounts;

static inline double tokens_per_step(DecodingCounts counts) {
    return counts.steps ? 1 + (double)counts.accepted_tokens / (double)counts.steps : 0;
}

typedef struct Generation Generation;

struct Generation { // NOLINT(clang-analyzer-optin.performance.Padding): its fields go by who sets them
    // The owner sets these, and zeroes the rest.
    const Request *request;
    int choice; // its number among the request's answers, which varies its seed
    void (*report)(Generation *generation, GenerationEvent event);
    void *owner;
    atomic_bool cancelled; // any thread may set it at any time

    // The owner may read these after the last report, and `cached_tokens` after the first piece.
    Finish finish;
    Error error;
    int new_tokens, cached_tokens;
    int reasoning_tokens;       // the new ones up to the reasoning's last
    const StopString *met_stop; // may be NULL
    DecodingCounts decoding;

    // The scheduler's.
    Generation *next;
    uint64_t arrival; // its number in the order in which they came
    Places places;    // the queue keeps it current
    int32_t *tokens;  // the prompt's, the new ones, and after `count` those of a draft
    int count;
    int fed;    // to steps that may not have ended; more than `count` with a carried token or a draft
    int scored; // the tokens of the prompt whose logits have scored the next
    int sequence;
    int branch;            // where its prompt parts from one that was seen before; 0 if that is of no use
    bool draft_overflowed; // it then gets no more drafts
    TextStream stream;
    ByteBuffer text;               // decoded, and not taken apart yet
    ReplyReader *reader;           // NULL if all text from here on is content
    ByteBuffer content;            // not reported yet, since it may begin a stop string
    struct Constraint *constraint; // NULL if any token may come
    struct LogitsState *logits;
};

// What a request's `format`, `tools` and `grammar` do to its generations. It is reached through the request, so that an
// executable with neither `chat` nor `serve` links no reader of replies and no grammar.
typedef struct StructuredOutput {
    // Make and free the `reader` and the `constraint`.
    bool (*begin)(Generation *generation);
    void (*end)(Generation *generation);

    // While there is a reader. The first is chat_format_marker. The second takes `text` apart, and returns false if
    // there is no memory.
    const char *(*marker)(const ChatFormat *format, const Tokenizer *tokenizer, int32_t token, size_t *size);
    bool (*parse)(Generation *generation, bool is_last, ReplySink *sink);

    // Under a constraint. The first returns whether the answer is then complete, and the others are constraint.h's.
    bool (*accept)(Generation *generation, const Tokenizer *tokenizer, int32_t token);
    void (*mask)(struct Constraint *constraint, uint8_t *mask, int count);
    bool (*allows)(struct Constraint *constraint, int32_t token);
    bool (*may_end)(const struct Constraint *constraint);
    bool (*is_in_content)(const struct Constraint *constraint);

    // For drafts under a constraint, as in lookahead.h.
    Lookahead *(*lookahead_new)(const Request *request);
    void (*lookahead_free)(Lookahead *lookahead);
    float (*guess)(Lookahead *lookahead, GuessedReply reply, int32_t *token);
    bool (*rules_out)(Lookahead *lookahead, GuessedReply reply, int32_t token);
} StructuredOutput;

extern const StructuredOutput structured_output;

// After a failure, as after any other end, comes generation_end.
bool generation_begin(Generation *generation, const Model *model);

Sampling generation_sampling(const Generation *generation);

// Whether some of the prompt's log-probabilities are still to be reported.
static inline bool generation_is_scoring(const Generation *generation) {
    return generation->request->scores_prompt && generation->scored < (int)generation->request->prompt.count - 1;
}

// How many more it may have.
int generation_tokens_allowed(const Generation *generation, const Model *model);

bool generation_ends_at(const Generation *generation, const Model *model, int32_t token);

// Takes the next token and reports it. Sets `finish` if it was the last.
void generation_advance(Generation *generation, const Model *model, int32_t token, const Logprobs *logprobs);

// Hands on the text that has been decoded so far.
void generation_read_text(Generation *generation, bool is_last);

// Frees what it holds, and makes the last report.
void generation_end(Generation *generation, Finish finish);
