// The draft model reads a generation's text only once it is asked for a guess. What it has read stays after the
// generation has gone, for the conversation's next turn.
#include "runtime/serve/engine/model_drafter.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/serve/engine/common_prefix.h"
#include "runtime/serve/engine/step_costs.h"

enum {
    MOST_DRAFTS = BATCH_ROWS / 2,
    STEP_TOKENS = MOST_DRAFTS * SHORT_SPAN_ROWS, // also the most that one call catches up by, since others wait
    FIRST_CATCH_UPS = 2,                         // that find out what it costs; the very first may load kernels
    FIRST_TOKENS = 32,                           // of those
    GUESS_TOKENS = 4,                            // that a guess is taken to cost as much as, until it has been measured
};

// It has pages for a quarter of the main model's tokens, since a full server drafts little, or for so many in each
// text.
enum { CACHE_DIVISOR = 4, USUAL_TEXT_TOKENS = 2048 };

// What one of the session's sequences has been fed.
typedef struct Text {
    bool is_open;
    const Generation *generation; // NULL once that has gone
    Scope scope;
    uint64_t last_used;
    int length, tentative;
    int32_t *tokens;
} Text;

typedef struct ModelDrafter {
    Drafter drafter;
    const Model *model;
    Session *session;
    SessionLimits limits;
    uint64_t uses;
    StepCosts costs;      // of guessing, by the count of drafts
    double token_seconds; // of catching up
    uint64_t catch_ups;
    bool lacks_room[MAX_SEQUENCES]; // by a generation's own sequence, until another text is done with
    int32_t *tokens;                // all texts'
    Text texts[];                   // by sequence
} ModelDrafter;

SessionLimits model_drafter_limits(const Model *draft, SessionLimits main, int batch) {
    int drafts = min_of(batch, MOST_DRAFTS);
    int all_tokens = max_of(main.all_tokens / CACHE_DIVISOR, min_of(main.all_tokens, drafts * USUAL_TEXT_TOKENS));
    return (SessionLimits){drafts + 1, min_of(main.tokens, draft->plan->context), drafts, all_tokens,
                           .step_tokens = STEP_TOKENS};
}

// Texts

static int text_length(Draft draft) {
    return draft.generation->count + draft.count;
}

// -1 if it has none.
static int sequence_of(const ModelDrafter *self, const Generation *generation) {
    for (int i = 0; i < self->limits.sequences; i++)
        if (self->texts[i].generation == generation) return i;
    return -1;
}

static int shared_length(const Text *text, const int32_t *tokens, int from, int most) {
    return from + common_prefix_length(text->tokens + from, tokens + from, min_of(most, text->length) - from);
}

// Takes back the tentative tokens that are not among the generation's first `most`.
static void rewind_text(ModelDrafter *self, int sequence, int most) {
    Text *text = &self->texts[sequence];
    int excess = text->length - shared_length(text, text->generation->tokens, text->length - text->tentative, most);
    session_take_back(self->session, sequence, excess);
    text->length -= excess, text->tentative -= excess;
}

// Ends the text that has been without a generation the longest, other than `spared`. False if there is none.
static bool drop_oldest(ModelDrafter *self, int spared) {
    Text *oldest = NULL;
    for (Text *text = self->texts; text < self->texts + self->limits.sequences; text++)
        if (text->is_open && !text->generation && text - self->texts != spared &&
            (!oldest || text->last_used < oldest->last_used))
            oldest = text;
    if (oldest) session_end(self->session, (int)(oldest - self->texts)), oldest->is_open = false;
    return oldest != NULL;
}

static bool is_reusable(const Text *text, const Generation *generation) {
    return text->is_open && !text->generation &&
           memcmp(&text->scope, &generation->request->scope, sizeof text->scope) == 0;
}

// How many tokens a generation can take over from an earlier one's text. That is no more than the main model has
// reused, so the time tells a client nothing new of others' prompts.
static int find_prefix(const ModelDrafter *self, const Generation *generation, int *sequence) {
    int best = 0;
    *sequence = -1;
    for (int i = 0; i < self->limits.sequences; i++) {
        const Text *text = &self->texts[i];
        if (!is_reusable(text, generation)) continue;
        int length = session_fork_length(self->session, i,
                                         shared_length(text, generation->tokens, 0, generation->cached_tokens));
        if (length > best) best = length, *sequence = i;
    }
    return best;
}

// `*sequence` is -1 if all belong to other generations.
static bool start_text(ModelDrafter *self, const Generation *generation, int *sequence, Error *error) {
    int earlier, length = find_prefix(self, generation, &earlier);
    *sequence = -1;
    while (length && *sequence < 0) {
        if (!session_fork(self->session, earlier, length, sequence, error)) return false;
        if (*sequence < 0 && !drop_oldest(self, earlier)) length = 0;
    }
    while (!length && (*sequence = session_start(self->session, NULL)) < 0)
        if (!drop_oldest(self, -1)) return self->lacks_room[generation->sequence] = true, true;
    self->texts[*sequence] = (Text){true, generation, generation->request->scope, .length = length,
                                    .tokens = self->tokens + (size_t)*sequence * self->limits.tokens};
    memcpy(self->texts[*sequence].tokens, generation->tokens, length * sizeof(int32_t));
    return true;
}

static void forget(Drafter *drafter, const Generation *generation) {
    ModelDrafter *self = (ModelDrafter *)drafter;
    int sequence = sequence_of(self, generation);
    self->lacks_room[generation->sequence] = false;
    if (sequence < 0) return;
    memset(self->lacks_room, 0, sizeof self->lacks_room);
    rewind_text(self, sequence, generation->count - 1);
    self->texts[sequence].generation = NULL, self->texts[sequence].last_used = ++self->uses;
}

// Steps

typedef struct DraftStep {
    int count, rows;
    Feed feeds[MOST_DRAFTS];
    int32_t tokens[STEP_TOKENS];
} DraftStep;

// Adds a text's next tokens, unless there are no pages for them. A token that the model lacks, such as an adapter's,
// becomes token 0.
static bool add_feed(ModelDrafter *self, DraftStep *step, Feed feed) {
    Text *text = &self->texts[feed.sequence];
    if (step->count == self->limits.outputs) return false;
    feed.tokens = step->tokens + step->rows;
    step->feeds[step->count] = feed;
    while (!session_find_pages(self->session, step->feeds, step->count + 1))
        if (!drop_oldest(self, -1)) return self->lacks_room[text->generation->sequence] = true, false;
    for (int i = 0; i < feed.count; i++, text->length++) {
        int32_t token = text->tokens[text->length] = text->generation->tokens[text->length];
        step->tokens[step->rows++] = token < self->model->plan->vocabulary ? token : 0;
    }
    text->tentative = feed.tentative;
    step->count++;
    return true;
}

// For the texts that lack more than a short span.
static bool catch_up(ModelDrafter *self, const Draft *drafts, const int *sequences, int count, Error *error) {
    DraftStep step = {0};
    int most_rows = min_of(self->limits.step_tokens, self->catch_ups < FIRST_CATCH_UPS ? FIRST_TOKENS : STEP_TOKENS);
    for (int i = 0; i < count; i++) {
        if (sequences[i] < 0) continue;
        int length = self->texts[sequences[i]].length;
        int tokens = min_of(drafts[i].generation->count - 1 - length, most_rows - step.rows);
        if (text_length(drafts[i]) - length > SHORT_SPAN_ROWS && tokens > 0)
            add_feed(self, &step, (Feed){sequences[i], .count = tokens});
    }
    if (!step.count) return true;
    double start = clock_seconds();
    if (!session_step(self->session, step.feeds, step.count, error)) return false;
    double seconds = (clock_seconds() - start) / step.rows;
    if (!self->catch_ups++ || seconds < self->token_seconds) self->token_seconds = seconds;
    else self->token_seconds += (seconds - self->token_seconds) * step.rows / STEP_TOKENS / 2;
    return true;
}

// The main model takes a token more often than the draft model gives it.
static Guess guess_of(const ModelDrafter *self, int output) {
    int32_t token;
    if (!session_token(self->session, output, &token, &(Error){0})) return (Guess){0};
    return (Guess){token, fminf(expf(session_logprobs(self->session, output)->drawn.value / 2), 0.98f)};
}

static bool draw_guesses(ModelDrafter *self, const Draft *drafts, const int *sequences, int count, Guess *guesses,
                         Error *error) {
    DraftStep step = {0};
    Draw draws[MOST_DRAFTS];
    int fed[MOST_DRAFTS] = {0}; // the drafts, by output
    for (int i = 0; i < count; i++) {
        int tokens = sequences[i] < 0 ? 0 : text_length(drafts[i]) - self->texts[sequences[i]].length;
        Feed feed = {
            sequences[i], NULL, tokens, 1, generation_sampling(drafts[i].generation), .tentative = drafts[i].count};
        if (tokens < 1 || tokens > SHORT_SPAN_ROWS || !add_feed(self, &step, feed)) continue;
        draws[step.count - 1] = (Draw){.logprobs.kind = LOGPROBS_OF_DRAWN}, fed[step.count - 1] = i;
    }
    if (!step.count) return true;
    double start = clock_seconds();
    if (!session_submit(self->session, step.feeds, step.count, error) || !session_draw(self->session, draws, error) ||
        !session_wait(self->session, error))
        return false;
    step_costs_add(&self->costs, step.count, clock_seconds() - start);
    for (int i = 0; i < step.count; i++) guesses[fed[i]] = guess_of(self, i);
    return true;
}

// After a failure nothing says how far the sequences have come.
static void drop_all(ModelDrafter *self) {
    for (int i = 0; i < self->limits.sequences; i++) self->texts[i].generation = NULL;
    while (drop_oldest(self, -1)) {
    }
}

static bool can_guess(const Drafter *drafter, Draft draft) {
    const ModelDrafter *self = (const ModelDrafter *)drafter;
    return text_length(draft) <= self->limits.tokens && !self->lacks_room[draft.generation->sequence];
}

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    ModelDrafter *self = (ModelDrafter *)drafter;
    int sequences[BATCH_ROWS];
    bool ok = true;
    for (int i = 0; ok && i < count; i++) {
        bool fits = can_guess(drafter, drafts[i]);
        sequences[i] = fits ? sequence_of(self, drafts[i].generation) : -1;
        if (sequences[i] >= 0) rewind_text(self, sequences[i], text_length(drafts[i]) - 1);
        else if (fits) ok = start_text(self, drafts[i].generation, &sequences[i], error);
    }
    ok = ok && catch_up(self, drafts, sequences, count, error) &&
         draw_guesses(self, drafts, sequences, count, guesses, error);
    if (!ok) drop_all(self);
    return ok;
}

// How much of the generation it has read, or could take over at most.
static int tokens_read(const ModelDrafter *self, const Generation *generation) {
    int sequence = sequence_of(self, generation), longest = 0;
    if (sequence >= 0) return self->texts[sequence].length;
    for (const Text *text = self->texts; text < self->texts + self->limits.sequences; text++)
        if (is_reusable(text, generation)) longest = max_of(longest, text->length);
    return min_of(longest, generation->cached_tokens);
}

static GuessCost cost(const Drafter *drafter, const Draft *drafts, int count) {
    const ModelDrafter *self = (const ModelDrafter *)drafter;
    int64_t unread = 0;
    for (const Draft *draft = drafts; draft < drafts + count; draft++)
        unread += max_of(text_length(*draft) - 1 - tokens_read(self, draft->generation), 0);
    double token_seconds = self->catch_ups < FIRST_CATCH_UPS ? 0 : self->token_seconds;
    double seconds = step_costs_seconds(&self->costs, count);
    return (GuessCost){seconds == 0 ? GUESS_TOKENS * token_seconds : seconds, (double)unread * token_seconds};
}

static void close_drafter(Drafter *drafter) {
    ModelDrafter *self = (ModelDrafter *)drafter;
    session_close(self->session);
    free(self->tokens);
    free(self);
}

Drafter *model_drafter_open(const Model *draft, SessionLimits limits, const Session *main, Error *error) {
    ModelDrafter *self = calloc(1, sizeof *self + limits.sequences * sizeof(Text));
    if (!self) return error_set(error, "out of memory"), NULL;
    self->drafter = (Drafter){guess, cost, can_guess, .forget = forget, .close = close_drafter};
    self->model = draft;
    self->tokens = calloc((size_t)limits.sequences * limits.tokens, sizeof *self->tokens);
    if (!self->tokens) error_set(error, "out of memory");
    else if ((self->session = session_open_beside(draft, limits, main, error))) {
        self->limits = session_limits(self->session);
        return &self->drafter;
    }
    close_drafter(&self->drafter);
    return NULL;
}
