#include "runtime/exec/session.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/backend.h"

// A pipeline's stages idle for depth - 1 pieces of a prompt, which should be at most an eighth of it. But a small piece
// spends its time on reading the weights. The sizes are reasoned, not measured.
enum { PIECES_FOR_EACH_IDLE = 8, CPU_LEAST_PIECE_TOKENS = 64, GPU_LEAST_PIECE_TOKENS = 256 };

typedef struct Sequence {
    bool open;
    bool in_step;     // while a step is checked
    bool is_new_fork; // the device's page table has none of its pages
    Adapter *adapter;
    int length;
    int tentative;                // of its last tokens
    uint64_t last_step;           // the last that drew a token for it, counted from 1
    int last_output;              // in that step
    int released[MAX_PAGE_POOLS]; // how many of its first pages it has given back
} Sequence;

typedef struct FreePages {
    int *pages, count;
    int *holders; // by page: how many sequences have it
    int *marks;   // by page; zero between calls
} FreePages;

static int take_page(FreePages *free_pages) {
    int page = free_pages->pages[--free_pages->count];
    free_pages->holders[page] = 1;
    return page;
}

typedef struct SubmittedStep {
    int outputs;
    FileStamp stamp; // of the weights, when it began
} SubmittedStep;

struct Session {
    const Model *model;
    SessionLimits limits;
    void *device; // the back end's session
    HostBuffers buffers;
    FreePages free[MAX_PAGE_POOLS];
    uint64_t steps; // that were submitted
    int carried[MAX_SEQUENCES];
    PageEntry *entries;
    SubmittedStep undrawn[MAX_RANKS]; // from the oldest
    int undrawn_count;
    SubmittedStep drawn;  // the last that was
    bool is_drawing;      // that draw has not been waited for
    Sequence sequences[]; // a sequence's index is its slot
};

uintptr_t *program_resolve(const ProgramPlan *program, const uintptr_t bases[REGION_COUNT], int rows) {
    int launches = program->stage_starts[STAGE_COUNT];
    Launch last = launches ? program->launches[launches - 1] : (Launch){0};
    int count = last.first_argument + last.argument_count;
    uintptr_t *addresses = malloc(max_of(count, 1) * sizeof *addresses);
    for (int i = 0; addresses && i < count; i++)
        addresses[i] = address_resolve(address_unpack(program->arguments[i]), bases, rows);
    return addresses;
}

static int pool_pages(PagePool pool, SessionLimits limits) {
    int each = pool_sequence_pages(pool, limits.tokens, limits.step_tokens), all = limits.sequences * each;
    return limits.all_tokens ? max_of(each, min_of(all, divide_up(limits.all_tokens, PAGE_TOKENS))) : all;
}

SessionSizes session_sizes(const Model *model, SessionLimits limits) {
    const DevicePlan *plan = model->device_plan;
    SessionSizes sizes = {limits, .scratch_rows = scratch_rows(limits.step_tokens)};
    int outputs = model->plan->rank == 0 ? limits.outputs : 0;
    sizes.bytes[REGION_STEP] = sizeof(Step);
    sizes.bytes[REGION_PAGE_TABLE] = sizeof(int) * page_table_start(model, limits.sequences, 0);
    sizes.bytes[REGION_SCRATCH] = plan->scratch_bytes;
    sizes.bytes[REGION_ROWS] = plan->scratch_row_bytes * sizes.scratch_rows;
    sizes.bytes[REGION_COUNTERS] = plan->counter_bytes;
    sizes.bytes[REGION_SLOTS] = plan->slot_bytes * limits.sequences;
    sizes.bytes[REGION_LOGITS] = sizeof(float) * outputs * model->plan->logits_width;
    sizes.bytes[REGION_EMBEDDINGS] = sizeof(float) * limits.step_tokens * model->plan->embedding_width;
    sizes.bytes[REGION_HIDDEN] = sizeof(float) * outputs * model->plan->hidden_width;
    for (int pool = 0; pool < plan->pool_count; pool++) {
        sizes.bytes[REGION_PAGES + pool] = plan->pools[pool].page_bytes * pool_pages(plan->pools[pool], limits);
        sizes.page_entries +=
            limits.sequences * pool_sequence_pages(plan->pools[pool], limits.tokens, limits.step_tokens);
    }
    return sizes;
}

static bool check_limits(SessionLimits limits, int context, Error *error) {
    if (limits.sequences < 1 || limits.sequences > MAX_SEQUENCES || limits.outputs < 1 || limits.outputs > MAX_OUTPUTS)
        return FAIL(error, "a session has from 1 to %d sequences, and as many rows of logits", MAX_SEQUENCES);
    if (limits.tokens < 1 || limits.tokens > context)
        return FAIL(error, "a sequence of %d tokens does not fit the context of %d", limits.tokens, context);
    return true;
}

static bool fill_session(Session *session, const Session *other, Error *error) {
    const Model *model = session->model;
    for (int pool = 0; pool < model->device_plan->pool_count; pool++) {
        int count = pool_pages(model->device_plan->pools[pool], session->limits),
            *pages = calloc(count, 3 * sizeof *pages);
        if (!pages) return FAIL(error, "out of memory");
        for (int i = 0; i < count; i++) pages[i] = count - 1 - i;
        session->free[pool] = (FreePages){pages, count, pages + count, pages + count + count};
    }
    SessionSizes sizes = session_sizes(model, session->limits);
    if (other) sizes.other_backend = other->model->backend, sizes.other = other->device;
    session->entries = malloc(max_of(sizes.page_entries, 1) * sizeof *session->entries);
    if (!session->entries) return FAIL(error, "out of memory");
    session->device = model->backend->open(model, &sizes, &session->buffers, error);
    return session->device != NULL;
}

static SessionLimits with_budget(const Model *model, SessionLimits limits) {
    int64_t most = min_of(device_max_rows(model->device_plan), (int64_t)limits.sequences * limits.tokens);
    limits.step_tokens = min_of(limits.step_tokens ? limits.step_tokens : USUAL_STEP_ROWS, most);
    return limits;
}

uint64_t session_bytes(const Model *model, SessionLimits limits) {
    SessionSizes sizes = session_sizes(model, with_budget(model, limits));
    return model->backend->session_bytes(model, &sizes);
}

// A budget that was left to the session is halved until a GPU has an eighth to spare, but keeps a row for each
// sequence.
static bool choose_budget(const Model *model, SessionLimits *limits, Error *error) {
    bool may_shrink = !limits->step_tokens && model_is_on_gpu(model);
    *limits = with_budget(model, *limits);
    uint64_t free_bytes = 0;
    if (may_shrink && !model_free_bytes(model, &free_bytes, error)) return false;
    int least = max_of(limits->sequences, SCRATCH_ROW_UNIT);
    while (may_shrink && limits->step_tokens > least && session_bytes(model, *limits) > free_bytes / 8 * 7)
        limits->step_tokens = max_of(limits->step_tokens / 2, least);
    return true;
}

Session *session_open(const Model *model, SessionLimits limits, Error *error) {
    return session_open_beside(model, limits, NULL, error);
}

Session *session_open_beside(const Model *model, SessionLimits limits, const Session *other, Error *error) {
    if (!check_limits(limits, model->plan->context, error) || !choose_budget(model, &limits, error)) return NULL;
    Session *session = calloc(1, sizeof *session + limits.sequences * sizeof(Sequence));
    if (!session) return error_set(error, "out of memory"), NULL;
    session->model = model;
    session->limits = limits;
    if (fill_session(session, other, error)) return session;
    session_close(session);
    return NULL;
}

void session_close(Session *session) {
    if (!session) return;
    for (int i = 0; i < session->limits.sequences; i++)
        if (session->sequences[i].open) session_end(session, i);
    if (session->device) session->model->backend->close(session->device);
    for (int pool = 0; pool < MAX_PAGE_POOLS; pool++) free(session->free[pool].pages);
    free(session->entries);
    free(session);
}

SessionLimits session_limits(const Session *session) {
    return session->limits;
}

static int *pages_of(const Session *session, int sequence, int pool) {
    return session->buffers.page_table + page_table_start(session->model, sequence, pool);
}

static void give_back_page(FreePages *free_pages, int page) {
    if (!--free_pages->holders[page]) free_pages->pages[free_pages->count++] = page;
}

// Gives back a sequence's pages before `end`.
static void release_pages(Session *session, int sequence, int pool, int end) {
    for (int *page = &session->sequences[sequence].released[pool]; *page < end; ++*page)
        give_back_page(&session->free[pool], pages_of(session, sequence, pool)[*page]);
}

// The first of its pages that a sequence of this length will read again.
static int first_page_needed(const Session *session, int pool, int length) {
    int window = session->model->device_plan->pools[pool].window;
    return window ? max_of(length - window + 1, 0) / PAGE_TOKENS : 0;
}

int session_start(Session *session, Adapter *adapter) {
    for (int i = 0; i < session->limits.sequences; i++) {
        if (session->sequences[i].open) continue;
        if (adapter) atomic_fetch_add(&adapter->users, 1);
        session->sequences[i] =
            (Sequence){.open = true, .adapter = adapter}; // kernels take the state at position 0 as zeros
        return i;
    }
    return -1;
}

void session_end(Session *session, int sequence) {
    for (int pool = 0; pool < session->model->device_plan->pool_count; pool++)
        release_pages(session, sequence, pool, divide_up(session->sequences[sequence].length, PAGE_TOKENS));
    if (session->sequences[sequence].adapter) atomic_fetch_sub(&session->sequences[sequence].adapter->users, 1);
    session->sequences[sequence] = (Sequence){0};
}

void session_take_back(Session *session, int sequence, int count) {
    Sequence *own = &session->sequences[sequence];
    int pages_before = divide_up(own->length, PAGE_TOKENS);
    own->length -= count, own->tentative -= count;
    for (int pool = 0; pool < session->model->device_plan->pool_count; pool++)
        for (int page = divide_up(own->length, PAGE_TOKENS); page < pages_before; page++)
            give_back_page(&session->free[pool], pages_of(session, sequence, pool)[page]);
}

// Forks

int session_fork_length(const Session *session, int sequence, int wanted) {
    const Sequence *own = &session->sequences[sequence];
    const DevicePlan *plan = session->model->device_plan;
    if (wanted >= own->length) return own->length;
    for (int pool = 0; pool < plan->pool_count; pool++)
        if (first_page_needed(session, pool, wanted) < own->released[pool]) return 0;
    return plan->slot_bytes ? 0 : wanted;
}

// Returns the page that the fork's last one must become a copy of, or -1 if it has only whole ones.
static int share_pages(Session *session, int sequence, int fork, int pool) {
    int length = session->sequences[fork].length, whole = length / PAGE_TOKENS;
    int first = session->sequences[fork].released[pool] = first_page_needed(session, pool, length);
    const int *from = pages_of(session, sequence, pool);
    int *to = pages_of(session, fork, pool);
    for (int i = first; i < whole; i++) session->free[pool].holders[to[i] = from[i]]++;
    if (length % PAGE_TOKENS == 0) return -1;
    to[whole] = take_page(&session->free[pool]);
    return from[whole];
}

bool session_fork(Session *session, int sequence, int length, int *fork, Error *error) {
    const DevicePlan *plan = session->model->device_plan;
    const Backend *backend = session->model->backend;
    if (session_fork_length(session, sequence, length) != length)
        return FAIL(error, "sequence %d cannot be forked after %d tokens", sequence, length);
    *fork = -1;
    for (int pool = 0; pool < plan->pool_count; pool++)
        if (length % PAGE_TOKENS && !session->free[pool].count) return true;
    if ((*fork = session_start(session, session->sequences[sequence].adapter)) < 0) return true;
    session->sequences[*fork].length = length;
    session->sequences[*fork].tentative = plan->slot_bytes && length ? session->sequences[sequence].tentative : 0;
    session->sequences[*fork].is_new_fork = true;

    bool ok = !plan->slot_bytes || backend->copy_state(session->device, REGION_SLOTS, *fork, sequence, error);
    for (int pool = 0; pool < plan->pool_count; pool++) {
        int partial = share_pages(session, sequence, *fork, pool), end = divide_up(length, PAGE_TOKENS);
        const int *pages = pages_of(session, *fork, pool);
        ok = ok &&
             (partial < 0 || backend->copy_state(session->device, REGION_PAGES + pool, pages[end - 1], partial, error));
    }
    if (!ok) session_end(session, *fork);
    return ok;
}

// Returns how many of the sequences' pages had the other mark.
static int mark_pages(Session *session, const int *sequences, int count, int pool, int mark) {
    int *marks = session->free[pool].marks, changed = 0;
    for (const int *sequence = sequences; sequence < sequences + count; sequence++) {
        const Sequence *own = &session->sequences[*sequence];
        const int *pages = pages_of(session, *sequence, pool);
        for (int i = own->released[pool]; i < divide_up(own->length, PAGE_TOKENS); i++)
            changed += marks[pages[i]] != mark, marks[pages[i]] = mark;
    }
    return changed;
}

uint64_t session_held_bytes(Session *session, const int *sequences, int count) {
    const DevicePlan *plan = session->model->device_plan;
    uint64_t bytes = count * plan->slot_bytes;
    for (int pool = 0; pool < plan->pool_count; pool++) {
        bytes += mark_pages(session, sequences, count, pool, 1) * plan->pools[pool].page_bytes;
        mark_pages(session, sequences, count, pool, 0);
    }
    return bytes;
}

// Steps

bool session_find_pages(Session *session, const Feed *feeds, int count) {
    bool enough = true;
    for (int pool = 0; pool < session->model->device_plan->pool_count; pool++) {
        int needed = 0;
        for (const Feed *feed = feeds; feed < feeds + count; feed++) {
            int length = session->sequences[feed->sequence].length;
            int shortest = length - session->sequences[feed->sequence].tentative; // the step may never come
            release_pages(session, feed->sequence, pool, first_page_needed(session, pool, shortest));
            needed += divide_up(length + feed->count, PAGE_TOKENS) - divide_up(length, PAGE_TOKENS);
        }
        enough &= needed <= session->free[pool].count;
    }
    return enough;
}

bool session_check_feed(const Session *session, const Feed *feed, Error *error) {
    if (feed->sequence < 0 || feed->sequence >= session->limits.sequences || !session->sequences[feed->sequence].open)
        return FAIL(error, "there is no sequence %d", feed->sequence);
    if (feed->count < 1 || feed->outputs < 0 || feed->outputs > feed->count)
        return FAIL(error, "a feed of %d tokens cannot have %d outputs", feed->count, feed->outputs);
    int most_tentative = min_of(session->sequences[feed->sequence].tentative + (int64_t)feed->count, MAX_TENTATIVE);
    if (feed->tentative < 0 || feed->tentative > (feed->count > SHORT_SPAN_ROWS ? 0 : most_tentative))
        return FAIL(error, "a feed of %d tokens cannot leave %d tentative", feed->count, feed->tentative);
    const Adapter *adapter = session->sequences[feed->sequence].adapter;
    if (adapter && !adapter->address) return FAIL(error, "adapter %s is not loaded", adapter->name);
    int length = session->sequences[feed->sequence].length, vocabulary = model_vocabulary(session->model, adapter);
    if (feed->count > session->limits.tokens - length)
        return FAIL(error, "%d more tokens after %d exceed the session's %d", feed->count, length,
                    session->limits.tokens);
    for (int i = 0; feed->tokens && i < feed->count; i++)
        if (feed->tokens[i] < 0 || feed->tokens[i] >= vocabulary)
            return FAIL(error, "token id %d is out of range: the vocabulary has %d", feed->tokens[i], vocabulary);
    return true;
}

static bool can_carry(const Session *session, const Feed *feed) {
    return session_is_asynchronous(session) && feed->count == 1 && session->steps &&
           session->sequences[feed->sequence].last_step == session->steps;
}

static bool check_step(Session *session, const Feed *feeds, int count, Error *error) {
    int64_t rows = 0, outputs = 0;
    for (int i = 0; i < session->limits.sequences; i++) session->sequences[i].in_step = false;
    for (const Feed *feed = feeds; feed < feeds + count; feed++) {
        if (!session_check_feed(session, feed, error)) return false;
        Sequence *sequence = &session->sequences[feed->sequence];
        if (sequence->in_step) return FAIL(error, "sequence %d is in the step twice", feed->sequence);
        if (!feed->tokens && ((feed > feeds && feed[-1].tokens) || !can_carry(session, feed)))
            return FAIL(error, "sequence %d cannot have a carried token here", feed->sequence);
        sequence->in_step = true;
        rows += feed->count;
        outputs += feed->outputs;
    }
    if (rows >= 1 && rows <= session->limits.step_tokens && outputs <= session->limits.outputs)
        return session_find_pages(session, feeds, count) || FAIL(error, "the cache has no free page for this step");
    return FAIL(error, "a step takes from 1 to %d tokens and at most %d outputs", session->limits.step_tokens,
                session->limits.outputs);
}

// Gives the span's rows their pages in one pool.
static void assign_pages(Session *session, Span span, int pool) {
    int *pages = pages_of(session, span.slot, pool);
    Row *rows = session->buffers.step->rows + span.first_row;
    for (Row *row = rows; row < rows + span.rows; row++) {
        int *page = &pages[row->position / PAGE_TOKENS];
        if (row->position % PAGE_TOKENS == 0) *page = take_page(&session->free[pool]);
        row->pages[pool] = *page;
    }
}

// A snapshot is never stepped, so a fork's entries wait for its first step.
static void list_entries(Session *session, Span span, int pool, StepExtras *extras) {
    const Sequence *sequence = &session->sequences[span.slot];
    int start = (int)page_table_start(session->model, span.slot, pool);
    for (int i = sequence->is_new_fork ? sequence->released[pool] : divide_up(span.position, PAGE_TOKENS);
         i < divide_up(span.position + span.rows, PAGE_TOKENS); i++)
        session->entries[extras->entry_count++] = (PageEntry){start + i, session->buffers.page_table[start + i]};
}

static void add_feed(Session *session, const Feed *feed, StepExtras *extras) {
    Step *step = session->buffers.step;
    Sequence *sequence = &session->sequences[feed->sequence];
    const Adapter *adapter = sequence->adapter;
    if (!feed->tokens) session->carried[extras->carried_count++] = sequence->last_output;
    Span span = step->spans[step->span_count++] =
        (Span){step->row_count,    feed->count,   sequence->length,    feed->sequence,
               step->output_count, feed->outputs, sequence->tentative, feed->tentative};
    for (int i = 0; i < feed->count; i++, sequence->length++) {
        if (i >= feed->count - feed->outputs)
            step->outputs[step->output_count++] =
                (Output){feed->sampling, step->row_count, model_vocabulary(session->model, adapter)};
        step->rows[step->row_count++] =
            (Row){adapter ? adapter->address : NULL, feed->tokens ? feed->tokens[i] : 0, sequence->length,
                  feed->sequence, .is_embedded = feed->embeddings != NULL};
    }
    for (int pool = 0; pool < session->model->device_plan->pool_count; pool++) {
        assign_pages(session, span, pool);
        list_entries(session, span, pool, extras);
    }
    sequence->is_new_fork = false;
    sequence->tentative = feed->tentative;
    if (feed->outputs) sequence->last_step = session->steps, sequence->last_output = step->output_count - 1;
}

static bool send_embeddings(Session *session, const Feed *feeds, int count, Error *error) {
    uint64_t row_bytes = sizeof(float) * session->model->plan->embedding_width, row = 0;
    for (const Feed *feed = feeds; feed < feeds + count; row += feed++->count)
        if (feed->embeddings && !session->model->backend->write(session->device, REGION_EMBEDDINGS, row * row_bytes,
                                                                feed->embeddings, feed->count * row_bytes, error))
            return false;
    return true;
}

bool session_is_asynchronous(const Session *session) {
    return session->model->backend->wait && !session->model->plan->parallel;
}

int session_depth(const Session *session) {
    const Model *model = session->model;
    return model->backend->resume ? model->plan->parallel->degrees.pipeline : 1;
}

bool session_submit(Session *session, const Feed *feeds, int count, Error *error) {
    const Model *model = session->model;
    if (session->undrawn_count == session_depth(session))
        return FAIL(error, "a step must be drawn before another is submitted");
    SubmittedStep *submitted = &session->undrawn[session->undrawn_count];
    if (!check_step(session, feeds, count, error) || !weight_watch_begin(model->watch, &submitted->stamp, error) ||
        !send_embeddings(session, feeds, count, error))
        return false;
    Step *step = session->buffers.step;
    StepExtras extras = {.carried = session->carried, .entries = session->entries};
    step->row_count = step->span_count = step->output_count = 0;
    session->steps++;
    for (int i = 0; i < count; i++) add_feed(session, &feeds[i], &extras);
    submitted->outputs = step->output_count;
    if (!model->backend->submit(session->device, extras, error)) return false;
    session->undrawn_count++;
    return true;
}

bool session_draw(Session *session, const Draw *draws, Error *error) {
    const Backend *backend = session->model->backend;
    if (!session->undrawn_count) return FAIL(error, "there is no step to draw");
    session->drawn = session->undrawn[0];
    memmove(session->undrawn, session->undrawn + 1, --session->undrawn_count * sizeof *session->undrawn);
    return (!backend->resume || backend->resume(session->device, error)) && session_redraw(session, draws, error);
}

bool session_redraw(Session *session, const Draw *draws, Error *error) {
    int adjusted = 0;
    bool all_plain = true;
    for (int i = 0; draws && i < session->drawn.outputs; i++) {
        adjusted += draws[i].adjustments || draws[i].mask;
        all_plain &= !adjusted && !draws[i].logprobs.kind && !draws[i].is_skipped;
    }
    if (adjusted > session->limits.adjusted)
        return FAIL(error, "a step adjusts or masks at most %d outputs", session->limits.adjusted);
    return session->is_drawing = session->model->backend->draw(session->device, all_plain ? NULL : draws, error);
}

bool session_wait(Session *session, Error *error) {
    const Model *model = session->model;
    if (!session->is_drawing) return true;
    session->is_drawing = false;
    return (!model->backend->wait || model->backend->wait(session->device, error)) &&
           weight_watch_end(model->watch, session->drawn.stamp, error);
}

// The earlier stages of a pipeline have begun their steps, so the last stage takes them all. The first error is kept.
bool session_finish(Session *session, Error *error) {
    Error later;
    bool ok = session_wait(session, error);
    while (session->undrawn_count) {
        Error *own = ok ? error : &later;
        ok &= session_draw(session, NULL, own) && session_wait(session, own);
    }
    return ok;
}

bool session_enqueue(Session *session, const Feed *feeds, int count, Error *error) {
    bool ok = session_submit(session, feeds, count, error) &&
              (session->undrawn_count < session_depth(session) ||
               (session_wait(session, error) && session_draw(session, NULL, error)));
    if (!ok) session_finish(session, &(Error){0});
    return ok;
}

bool session_step(Session *session, const Feed *feeds, int count, Error *error) {
    return session_enqueue(session, feeds, count, error) && session_finish(session, error);
}

int session_piece_tokens(const Session *session, int64_t tokens) {
    int most = session->limits.step_tokens, idle = session_depth(session) - 1;
    if (!idle) return most;
    int least = model_is_on_gpu(session->model) ? GPU_LEAST_PIECE_TOKENS : CPU_LEAST_PIECE_TOKENS;
    return min_of(max_of(tokens / idle / PIECES_FOR_EACH_IDLE / least, 1) * least, most);
}

bool session_enqueue_pieces(Session *session, Feed feed, Error *error) {
    if (!session_check_feed(session, &feed, error)) return session_finish(session, &(Error){0}), false;
    for (int most = session_piece_tokens(session, feed.count); feed.count > most;
         feed.tokens += most, feed.count -= most) {
        Feed piece = {feed.sequence, feed.tokens, most, .embeddings = feed.embeddings};
        if (!session_enqueue(session, &piece, 1, error)) return false;
        if (feed.embeddings) feed.embeddings += (size_t)most * session->model->plan->embedding_width;
    }
    return session_enqueue(session, &feed, 1, error);
}

bool session_prefill(Session *session, Feed feed, Error *error) {
    return session_enqueue_pieces(session, feed, error) && session_finish(session, error);
}

bool session_token(const Session *session, int output, int32_t *token, Error *error) {
    *token = session->buffers.tokens[output];
    return *token >= 0 || FAIL(error, "the logits are not finite: a value overflowed");
}

const Logprobs *session_logprobs(const Session *session, int output) {
    return &session->buffers.logprobs[output];
}

static bool copy_outputs(Session *session, Region region, int width, float *to, Error *error) {
    uint64_t bytes = sizeof *to * session->drawn.outputs * width;
    return session->model->backend->read(session->device, region, to, bytes, error);
}

bool session_copy_logits(Session *session, float *to, Error *error) {
    return copy_outputs(session, REGION_LOGITS, session->model->plan->logits_width, to, error);
}

bool session_copy_hidden(Session *session, float *to, Error *error) {
    return copy_outputs(session, REGION_HIDDEN, session->model->plan->hidden_width, to, error);
}

bool session_read_weights(Session *session, uint64_t *bytes, Error *error) {
    return session->model->backend->read_weights(session->device, bytes, error);
}

bool session_profile(Session *session, KernelTime *times, Error *error) {
    return session->model->backend->profile(session->device, times, error);
}
