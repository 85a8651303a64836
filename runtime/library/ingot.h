// The interface of a model that `ingot build --library` has compiled.
//
// A function that can fail returns NULL, false or -1 and fills `error`, unless that is NULL. Any number of threads may
// use a model and its adapters, but only one at a time may use a session, or open and close adapters. A session has
// threads of its own, so the child of a fork must neither use nor close it. The caller's thread works with them,
// and needs 256 KiB of free stack.
#ifndef INGOT_H
#define INGOT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct IngotModel IngotModel;
typedef struct IngotAdapter IngotAdapter; // wherever one is taken, NULL stands for the base model
typedef struct IngotSession IngotSession;

typedef struct IngotError {
    char message[1024];
} IngotError;

// A later version only adds to this interface, so a program works with any library of its version or above.
#define INGOT_INTERFACE_VERSION 2
int ingot_interface_version(void);

// The model

// `device` is "auto", "cpu", "cuda" or "cuda:N"; NULL is "auto". `threads` is the most for each session, and 0 chooses
// by the processor. Fewer work while other programs need the cores (docs/threads.md).
IngotModel *ingot_open(const char *device, int threads, IngotError *error);

// After its sessions and adapters. Like the other functions that close or free, it takes NULL.
void ingot_close(IngotModel *model);

// Where it runs, in words.
const char *ingot_device(const IngotModel *model);

int ingot_context(const IngotModel *model);
int ingot_vocabulary(const IngotModel *model, const IngotAdapter *adapter);
int ingot_embedding_width(const IngotModel *model);
int ingot_hidden_width(const IngotModel *model); // 0 if the model has no head

// `source` is a built-in adapter's name, or a PEFT folder. It takes one of the model's slots until it is closed, which
// fails while a sequence uses it.
IngotAdapter *ingot_adapter_open(IngotModel *model, const char *source, IngotError *error);
bool ingot_adapter_close(IngotModel *model, IngotAdapter *adapter, IngotError *error);

// Text. It is UTF-8. The caller gives each result to ingot_free.

// `add_special` adds what the tokenizer puts around a text, such as BOS. Text that spells a control token
// gets its id.
int32_t *ingot_tokenize(const IngotModel *model, const IngotAdapter *adapter, const char *text, size_t size,
                        bool add_special, size_t *count, IngotError *error);

// The text has a zero byte after it, and no special tokens.
char *ingot_detokenize(const IngotModel *model, const IngotAdapter *adapter, const int32_t *tokens, size_t count,
                       size_t *size, IngotError *error);

// The tokens of the prompt for the next answer, by the adapter's chat template if it has one. `conversation` is a JSON
// object: "messages" and perhaps "tools", as transformers takes them, and any further variables of the template. All of
// that stays text: a message that spells a control token, such as <|im_start|>, does not get its id. Since version 2.
int32_t *ingot_tokenize_chat(const IngotModel *model, const IngotAdapter *adapter, const char *conversation,
                             size_t *count, IngotError *error);

// That prompt as text, for the base model. Tokenizing it would let a message pass for the template's own text.
char *ingot_render_chat(const IngotModel *model, const char *conversation, size_t *size, IngotError *error);

void ingot_free(void *result);

// Whether generation stops at this token.
bool ingot_is_end(const IngotModel *model, const IngotAdapter *adapter, int32_t token);

// Sessions

// Makes room for so many sequences, at most 512, of so many tokens each.
IngotSession *ingot_session_open(IngotModel *model, int sequences, int tokens, IngotError *error);
void ingot_session_close(IngotSession *session);

// Returns the number of a new, empty sequence.
int ingot_sequence_start(IngotSession *session, IngotAdapter *adapter, IngotError *error);
void ingot_sequence_end(IngotSession *session, int sequence);

// Some more tokens of one sequence. Zero what you do not set.
typedef struct IngotFeed {
    int sequence;
    int count;
    const int32_t *tokens;
    const float *embeddings; // [count][embedding_width] in place of the tokens' own, or NULL

    // Results for the last `outputs` tokens, into each array that is not NULL
    int outputs;
    float *logits;  // [outputs][vocabulary]
    float *hidden;  // [outputs][hidden_width]: what the head reads, after the final norm
    int32_t *drawn; // [outputs]: the next token, by the rule below

    float temperature; // 0 takes the likeliest token
    float top_p;       // 0 or 1 keeps all
    int top_k;         // 0 keeps all
    uint64_t seed;     // a draw depends on this, the logits and the position

    uint64_t reserved[8]; // zeros: room for later versions' fields
} IngotFeed;

// Advances different sequences together, by any number of tokens. Feeds that are refused change nothing. After a
// failure of the device, or logits that are not finite, end the sequences.
bool ingot_feed(IngotSession *session, const IngotFeed *feeds, int count, IngotError *error);

#ifdef __cplusplus
}
#endif
#endif
