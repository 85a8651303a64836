// A session: some sequences, their state, and the step that advances any of them by any number of tokens.
// One thread uses it at a time. Only session_open and session_profile allocate, but for a GPU's driver.
#pragma once

#include "runtime/exec/adapter.h"
#include "runtime/exec/draw.h"
#include "templates/step_upload.h"

typedef struct Session Session;

typedef struct SessionLimits {
    int sequences;   // at once; at most MAX_SEQUENCES
    int tokens;      // in each; at most the model's context
    int outputs;     // rows of logits in one step; at most MAX_OUTPUTS
    int all_tokens;  // that all sequences together have pages for, if that is less than each one's most; otherwise 0
    int step_tokens; // the most in one step; 0 for USUAL_STEP_ROWS, or fewer if a GPU has no room for those
    int adjusted;    // outputs of one step whose Draw has adjustments or a mask
} SessionLimits;

// One sequence's part of a step.
typedef struct Feed { // NOLINT(clang-analyzer-optin.performance.Padding): most give only the first fields
    int sequence;
    const int32_t *tokens; // NULL for a carried token: see session_submit
    int count;
    int outputs; // how many of its last tokens need logits, and a token drawn from them
    Sampling sampling;
    const float *embeddings; // [count][embedding_width], in place of the tokens' own; may be NULL
    int tentative;           // see session_take_back
} Feed;

Session *session_open(const Model *model, SessionLimits limits, Error *error);

// The same for a session that takes turns with another, in one thread, and is closed before it. On the CPU it works
// with the other's threads.
Session *session_open_beside(const Model *model, SessionLimits limits, const Session *other, Error *error);

void session_close(Session *session);

// What session_open takes of a GPU's memory.
uint64_t session_bytes(const Model *model, SessionLimits limits);

// Those that it was opened with, but `step_tokens` is no more than the device takes and the sequences can bring.
SessionLimits session_limits(const Session *session);

// Returns a new, empty sequence, or -1 if all are taken. `adapter` is a loaded one, which the sequence keeps to its
// end, or NULL for the base model.
int session_start(Session *session, Adapter *adapter);
void session_end(Session *session, int sequence);

// The most of a sequence's first `wanted` tokens that a fork can begin with. That is none but all of them if the model
// has state beside its pages, and none that reach behind what a window has kept.
int session_fork_length(const Session *session, int sequence, int wanted);

// Starts a sequence as if it had been fed `length` of another's tokens. They share whole pages, which neither writes
// again. `*fork` is -1 if there is no free sequence or page.
bool session_fork(Session *session, int sequence, int length, int *fork, Error *error);

// The state that some sequences hold together. A page that several share counts once.
uint64_t session_held_bytes(Session *session, const int *sequences, int count);

// Whether the free pages suffice for a step, after its sequences have given back those behind their windows.
bool session_find_pages(Session *session, const Feed *feeds, int count);

// Whether the sequence can take these tokens, in however many steps.
bool session_check_feed(const Session *session, const Feed *feed, Error *error);

// Runs a step to its end. At most `step_tokens` in all, each sequence at most once. A step that is refused changes
// nothing. Once the file of the weights has changed, every step fails.
bool session_step(Session *session, const Feed *feeds, int count, Error *error);

// A step in its three parts, so that the host can work while a GPU does:
//
//     submit(1) draw(1)   submit(2) wait(1) draw(2)   submit(3) wait(2) draw(3)   wait(3)
//
// session_submit starts the forward pass, and session_draw the drawing from its logits, with a Draw for each output or
// NULL if all are plain. session_wait waits for the last draw, unless that has been done. Each draw is waited for
// before the next: until then a GPU reads their buffers. Forks and ends may come in between, and take effect after all
// that was submitted.
//
// At most session_depth steps may have been submitted and not drawn, and session_draw takes the oldest. The depth is 1
// but in a pipeline, where each stage works on a step of its own, and a sequence may be in several of them:
//
//     submit(1) submit(2) draw(1) wait(1)   submit(3) draw(2) wait(2)   draw(3) wait(3)
//
// A step's logits last until the next step is submitted or, in a pipeline, drawn. So long, session_redraw draws from
// them again.
//
// In an asynchronous session, the first feeds may each have one *carried* token: the last that the previous step draws
// for that sequence. In any other, a call does its work at once.
bool session_submit(Session *session, const Feed *feeds, int count, Error *error);
bool session_draw(Session *session, const Draw *draws, Error *error);
bool session_redraw(Session *session, const Draw *draws, Error *error);
bool session_wait(Session *session, Error *error);
int session_depth(const Session *session);
bool session_is_asynchronous(const Session *session);

// Submits a step, and draws as far as the next needs room: for a caller that needs only its last step's results. After
// a failure no step is in flight.
bool session_enqueue(Session *session, const Feed *feeds, int count, Error *error);

// Draws all steps in flight plainly, and waits for them. None is left even after a failure.
bool session_finish(Session *session, Error *error);

// Undoes a sequence's last tokens, as if it had never been fed them. They must be *tentative*: a feed of up to
// SHORT_SPAN_ROWS says how many of the sequence's last tokens are, up to MAX_TENTATIVE. That may include some that were
// tentative before it. A sequence that has been forked takes back none of the fork's tokens.
void session_take_back(Session *session, int sequence, int count);

// How many tokens a step should take of so many that wait. In a pipeline that is less than it could, so that the stages
// overlap.
int session_piece_tokens(const Session *session, int64_t tokens);

// Feeds one sequence any number of tokens, in steps of that size. `outputs` counts within the last of them. The first
// leaves steps in flight, as session_enqueue does.
bool session_enqueue_pieces(Session *session, Feed feed, Error *error);
bool session_prefill(Session *session, Feed feed, Error *error);

// The results of the step that was last waited for, by its outputs in the order of its feeds. The first two last until
// the next draw, and the others as long as its logits.
bool session_token(const Session *session, int output, int32_t *token, Error *error);
const Logprobs *session_logprobs(const Session *session, int output); // if its Draw asked, and there is a token
bool session_copy_logits(Session *session, float *to, Error *error);  // [outputs][logits_width]
bool session_copy_hidden(Session *session, float *to, Error *error);  // [outputs][hidden_width]

// Reads all the weights once, as a ceiling for the speed of decoding.
bool session_read_weights(Session *session, uint64_t *bytes, Error *error);

typedef struct KernelTime {
    int64_t launches;
    double seconds;
} KernelTime;

// From now on steps add to `times`, which has an entry for each kernel of the device's plan, one for sampling, and one
// for each kind of collective. Of several ranks, only rank 0 is timed.
// On a GPU that slows them, since launches neither overlap nor form a graph. NULL ends it.
bool session_profile(Session *session, KernelTime *times, Error *error);
