// ingot.h: sessions. A call's feeds are cut into as many steps as they need.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/library/handles.h"

enum { LEAST_OUTPUTS = 64 }; // that a step has room for

struct IngotSession {
    const ModelPlan *plan;
    Session *core;
    SessionLimits limits;
    int vocabularies[MAX_SEQUENCES]; // by sequence; 0 for one that is not open
    float *results;                  // [outputs][logits_width or hidden_width]
};

IngotSession *ingot_session_open(IngotModel *model, int sequences, int tokens, IngotError *error) {
    const ModelPlan *plan = model->core.plan;
    SessionLimits limits = {sequences, tokens, .outputs = max_of(sequences, LEAST_OUTPUTS)};
    Session *core = session_open(&model->core, limits, ERROR);
    if (!core) return NULL;
    IngotSession *session = malloc(sizeof *session);
    float *results = malloc(sizeof *results * limits.outputs * max_of(plan->logits_width, plan->hidden_width));
    if (session && results)
        return *session = (IngotSession){plan, core, session_limits(core), .results = results}, session;
    session_close(core), free(session), free(results);
    return error_set(ERROR, "out of memory"), NULL;
}

void ingot_session_close(IngotSession *session) {
    if (session) session_close(session->core), free(session->results);
    free(session);
}

int ingot_sequence_start(IngotSession *session, IngotAdapter *adapter, IngotError *error) {
    int sequence = session_start(session->core, ADAPTER(adapter));
    if (sequence < 0) error_set(ERROR, "all %d sequences of the session are in use", session->limits.sequences);
    else session->vocabularies[sequence] = adapter ? ADAPTER(adapter)->vocabulary : session->plan->vocabulary;
    return sequence;
}

void ingot_sequence_end(IngotSession *session, int sequence) {
    if (sequence < 0 || sequence >= session->limits.sequences || !session->vocabularies[sequence]) return;
    session_end(session->core, sequence);
    session->vocabularies[sequence] = 0;
}

// Feeding

static bool check_feeds(const IngotSession *session, const IngotFeed *feeds, int count, Error *error) {
    bool seen[MAX_SEQUENCES] = {0};
    for (const IngotFeed *feed = feeds; feed < feeds + count; feed++) {
        if (memcmp(feed->reserved, (IngotFeed){0}.reserved, sizeof feed->reserved) != 0)
            return FAIL(error, "a feed's reserved fields are not zero; this library has version %d of ingot.h",
                        INGOT_INTERFACE_VERSION);
        if (!feed->tokens) return FAIL(error, "a feed needs tokens, also beside embeddings");
        Feed whole = {feed->sequence, feed->tokens, feed->count, .outputs = feed->outputs};
        if (!session_check_feed(session->core, &whole, error)) return false;
        if (seen[feed->sequence]) return FAIL(error, "sequence %d is fed twice", feed->sequence);
        seen[feed->sequence] = true;
        if (!(isfinite(feed->temperature) && feed->temperature >= 0 && feed->top_p >= 0 && feed->top_p <= 1) ||
            feed->top_k < 0)
            return FAIL(error, "temperature and top_k cannot be negative, and top_p is from 0 to 1");
    }
    return true;
}

// One step's part of the feeds.
typedef struct Pieces {
    Feed feeds[MAX_SEQUENCES];
    const IngotFeed *sources[MAX_SEQUENCES];
    int first_outputs[MAX_SEQUENCES]; // among their sources'
    int count;
} Pieces;

// `done` has how many tokens of each feed are behind, and counts these too. False if none are left.
static bool cut_pieces(const IngotSession *session, const IngotFeed *feeds, int count, int *done, Pieces *pieces) {
    int rows = session->limits.step_tokens, outputs = session->limits.outputs;
    pieces->count = 0;
    for (int i = 0; i < count; i++) {
        const IngotFeed *feed = &feeds[i];
        int first_output = feed->count - feed->outputs, silent = max_of(first_output - done[i], 0);
        int taken = min_of(feed->count - done[i], min_of(rows, silent + outputs)), given = max_of(taken - silent, 0);
        if (!taken) continue;
        Sampling sampling = {feed->seed, feed->temperature, feed->top_p != 0 ? feed->top_p : 1, feed->top_k, 0};
        const float *embeddings = feed->embeddings;
        if (embeddings) embeddings += (size_t)done[i] * session->plan->embedding_width;
        pieces->sources[pieces->count] = feed;
        pieces->first_outputs[pieces->count] = done[i] + silent - first_output;
        pieces->feeds[pieces->count++] =
            (Feed){feed->sequence, feed->tokens + done[i], taken, given, sampling, .embeddings = embeddings};
        done[i] += taken, rows -= taken, outputs -= given;
    }
    return pieces->count;
}

static bool hand_out_rows(IngotSession *session, const Pieces *pieces, bool of_hidden, Error *error) {
    size_t stride = of_hidden ? session->plan->hidden_width : session->plan->logits_width;
    bool is_copied = false;
    for (int i = 0, output = 0; i < pieces->count; output += pieces->feeds[i++].outputs) {
        const IngotFeed *source = pieces->sources[i];
        float *to = of_hidden ? source->hidden : source->logits;
        if (!to || !pieces->feeds[i].outputs) continue;
        if (!is_copied &&
            !(of_hidden ? session_copy_hidden : session_copy_logits)(session->core, session->results, error))
            return false;
        is_copied = true;
        size_t width = of_hidden ? stride : (size_t)session->vocabularies[source->sequence];
        for (int row = 0; row < pieces->feeds[i].outputs; row++)
            memcpy(to + (pieces->first_outputs[i] + row) * width, session->results + (output + row) * stride,
                   width * sizeof *to);
    }
    return true;
}

static bool hand_out_tokens(const IngotSession *session, const Pieces *pieces, Error *error) {
    for (int i = 0, output = 0; i < pieces->count; i++) {
        int32_t *drawn = pieces->sources[i]->drawn, token;
        for (int row = 0; row < pieces->feeds[i].outputs; row++) {
            if (!session_token(session->core, output++, &token, error)) return false;
            if (drawn) drawn[pieces->first_outputs[i] + row] = token;
        }
    }
    return true;
}

// A pipeline's stages overlap on the whole pieces that need no logits. Each feed keeps a token for a step that is
// waited for.
static bool feed_ahead(IngotSession *session, const IngotFeed *feeds, int count, int *done, Error *error) {
    for (int i = 0; session_depth(session->core) > 1 && i < count; i++) {
        const IngotFeed *feed = &feeds[i];
        int silent = feed->count - max_of(feed->outputs, 1);
        done[i] = silent - silent % session_piece_tokens(session->core, silent);
        Feed ahead = {feed->sequence, feed->tokens, done[i], .embeddings = feed->embeddings};
        if (done[i] && !session_enqueue_pieces(session->core, ahead, error)) return false;
    }
    return true;
}

bool ingot_feed(IngotSession *session, const IngotFeed *feeds, int count, IngotError *error) {
    if (!check_feeds(session, feeds, count, ERROR)) return false;
    int done[MAX_SEQUENCES] = {0};
    if (!feed_ahead(session, feeds, count, done, ERROR)) return false;
    for (Pieces pieces; cut_pieces(session, feeds, count, done, &pieces);)
        if (!session_step(session->core, pieces.feeds, pieces.count, ERROR) ||
            !hand_out_tokens(session, &pieces, ERROR) || !hand_out_rows(session, &pieces, false, ERROR) ||
            !hand_out_rows(session, &pieces, true, ERROR))
            return false;
    return true;
}
