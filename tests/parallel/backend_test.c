// The back end of several ranks, over stand-in cards that record what they are given and fail when told to.
#include "runtime/exec/parallel/parallel.h"

#include <pthread.h>
#include <stdlib.h>

#include "tests/unit/check.h"

enum { RANKS = 4, GROUP = 2, CONTEXT = 2048, VOCABULARY = 10, WIDTH = 2 };

typedef struct Card {
    uint64_t free_bytes;
    uint64_t copy_bytes; // of all copies of state
    int threads, sessions, blocks;
    atomic_int steps;
    float embedding; // the last that was written
    int last_page;   // of the first row of the last step, by the card's own page table
    char adapter;    // the first byte of that row's block
    bool is_missing, fails_to_load, is_full, fails_to_step, is_slow;
} Card;

static Card cards[RANKS];
static atomic_int searches; // `find` is not told the rank

typedef struct CardSession {
    const Model *model;
    Card *card;
    Step step;
    int tokens[MAX_OUTPUTS];
    int page_table[];
} CardSession;

static bool find(Error *error) {
    return !cards[searches++ % RANKS].is_missing || FAIL(error, "no card");
}

// As NCCL's initialization, it ends only when its peers have come to it.
static bool load(Model *model, DeviceChoice choice, Error *error) {
    Card *card = model->device = &cards[model->plan->rank];
    card->threads = choice.threads;
    snprintf(model->device_name, sizeof model->device_name, "card %d", model->plan->rank);
    if (card->fails_to_load) return FAIL(error, "broken card");
    return model->transport->all_reduce(model->transport, &(float){0}, &(float){0}, 1, error);
}

static void unload(Model *model) {
    (void)model;
}

static const char *keep(const Model *model, const ByteView *block, Error *error) {
    Card *card = model->device;
    if (card->is_full) return error_set(error, "full card"), NULL;
    card->blocks++;
    return strndup((const char *)block->bytes, block->size);
}

static void discard(const Model *model, const char *address, size_t size) {
    (void)size;
    ((Card *)model->device)->blocks--;
    free((void *)address);
}

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    Card *card = model->device;
    if (card->is_full) return error_set(error, "full card"), NULL;
    CardSession *session = calloc(1, sizeof *session + sizes->bytes[REGION_PAGE_TABLE]);
    session->model = model, session->card = card, card->sessions++;
    *buffers = (HostBuffers){&session->step, session->page_table, .tokens = session->tokens};
    return session;
}

static void close_session(void *context) {
    ((CardSession *)context)->card->sessions--;
    free(context);
}

// A group adds its ranks' first tokens, and that is the token drawn. Nothing passes between the groups.
static bool submit(void *context, StepExtras extras, Error *error) {
    (void)extras;
    CardSession *session = context;
    Card *card = session->card;
    Row row = session->step.rows[0];
    if (card->fails_to_step) return FAIL(error, "broken card");
    card->last_page = session->page_table[page_table_start(session->model, row.slot, 0) + row.position / PAGE_TOKENS];
    card->adapter = *(row.adapter ? row.adapter : "-");
    if (card->is_slow) usleep(200);
    card->steps++;
    float sum = 0;
    Transport *transport = session->model->transport;
    bool ok = transport->all_reduce(transport, &(float){(float)row.token}, &sum, 1, error);
    session->tokens[0] = (int)sum;
    return ok;
}

static bool draw(void *context, const Draw *draws, Error *error) {
    (void)draws;
    return ((CardSession *)context)->model->plan->rank == 0 || FAIL(error, "a follower drew");
}

static bool read_region(void *context, Region region, void *to, uint64_t bytes, Error *error) {
    (void)context, (void)region, (void)to;
    return !bytes || FAIL(error, "there is nothing to read");
}

static bool write_region(void *context, Region region, uint64_t offset, const void *from, uint64_t bytes,
                         Error *error) {
    (void)region, (void)offset, (void)bytes, (void)error;
    ((CardSession *)context)->card->embedding = *(const float *)from;
    return true;
}

static bool copy_state(void *context, Region region, int to, int from, Error *error) {
    (void)to, (void)from, (void)error;
    const CardSession *session = context;
    session->card->copy_bytes += state_bytes(session->model->device_plan, region);
    return true;
}

static bool free_bytes(const Model *model, uint64_t *bytes, Error *error) {
    (void)error;
    *bytes = ((const Card *)model->device)->free_bytes;
    return true;
}

static uint64_t slots_bytes(const Model *model, const SessionSizes *sizes) {
    (void)model;
    return sizes->bytes[REGION_SLOTS];
}

static const Backend card_backend = {.find = find,
                                     .load = load,
                                     .unload = unload,
                                     .keep = keep,
                                     .discard = discard,
                                     .open = open_session,
                                     .close = close_session,
                                     .submit = submit,
                                     .draw = draw,
                                     .read = read_region,
                                     .write = write_region,
                                     .copy_state = copy_state,
                                     .free_bytes = free_bytes,
                                     .session_bytes = slots_bytes};

// Rank r has slots of 100 r bytes and pages of r bytes, so rank 0 has no state.
static const ProgramPlan program = {.max_rows = CPU_STEP_ROWS};
static struct {
    ModelPlan model;
    CudaPlan card;
} plans[RANKS];
static const ParallelPlan parallel = {
    {GROUP, RANKS / GROUP, 1},
    (const ModelPlan *const[]){&plans[0].model, &plans[1].model, &plans[2].model, &plans[3].model},
    .backend = &parallel_backend};
static Model model;
static Error error;
static const SessionLimits limits = {2, CONTEXT, .outputs = 1};
static const int32_t tokens[CONTEXT] = {3};

static int set_up(void **state) {
    (void)state;
    for (uint64_t rank = 0; rank < RANKS; rank++) {
        cards[rank] = (Card){.free_bytes = 1 << 20};
        plans[rank].card = (CudaPlan){
            {.slot_bytes = 100 * rank, .pool_count = 1, .pools = {{0, rank}}, .program_count = 1, .programs = &program},
            .backend = &card_backend};
        plans[rank].model = (ModelPlan){.vocabulary = VOCABULARY,
                                        .context = CONTEXT,
                                        .synthetic = true,
                                        .embedding_width = WIDTH,
                                        .rank = (int)rank,
                                        .parallel = &parallel,
                                        .cuda = &plans[rank].card};
    }
    model = (Model){&plans[0].model, .context = CONTEXT};
    return 0;
}

static int tear_down(void **state) {
    (void)state;
    model_close(&model);
    for (int rank = 0; rank < RANKS; rank++)
        if (cards[rank].sessions || cards[rank].blocks) return -1;
    return 0;
}

static bool load_model(void) {
    return model_load(&model, (DeviceChoice){0}, &error);
}

static Session *open_loaded(void) {
    assert_true(load_model());
    Session *session = session_open(&model, limits, &error);
    assert_non_null(session);
    return session;
}

TEST(ranks_share_the_threads_and_are_named) {
    setenv("INGOT_CORES", "64", true);
    assert_true(model_load(&model, (DeviceChoice){.threads = 9}, &error));
    unsetenv("INGOT_CORES");
    for (int rank = 0; rank < RANKS; rank++) assert_int_equal(cards[rank].threads, 2);
    assert_string_equal(model.device_name, "4 ranks, from card 0 to card 3");
}

TEST(a_rank_that_cannot_load_is_named_and_holds_up_nobody) {
    for (int rank = 0; rank < RANKS; rank++) {
        cards[rank].fails_to_load = true;
        assert_false(load_model());
        char wanted[64];
        snprintf(wanted, sizeof wanted, "rank %d: broken card", rank);
        assert_string_equal(error.message, wanted);
        cards[rank].fails_to_load = false;
        model_unload(&model);
    }
}

TEST(ranks_with_and_without_a_gpu_are_refused) {
    cards[1].is_missing = true;
    assert_false(load_model());
    assert_contains(error.message, "only 3 of 4 ranks have a GPU");
}

TEST(a_refusal_leaves_nothing_behind_and_the_model_usable) {
    assert_true(load_model());
    cards[2].is_full = true;
    assert_null(session_open(&model, limits, &error));
    assert_string_equal(error.message, "rank 2: full card");
    ByteView blocks[RANKS] = {BYTES_OF("a"), BYTES_OF("b"), BYTES_OF("c"), BYTES_OF("d")};
    assert_null(model.backend->keep(&model, blocks, &error));
    for (int rank = 0; rank < RANKS; rank++) assert_int_equal(cards[rank].sessions + cards[rank].blocks, 0);

    cards[2].is_full = false;
    Session *session = session_open(&model, limits, &error);
    assert_true(session_step(session, &(Feed){session_start(session, NULL), tokens, .count = 1}, 1, &error));
    session_close(session);
}

TEST(a_session_fits_exactly_if_it_fits_every_rank) {
    assert_true(load_model());
    cards[0].free_bytes = 50;
    for (cards[3].free_bytes = 599; cards[3].free_bytes <= 600; cards[3].free_bytes++) {
        uint64_t bytes;
        assert_true(model_free_bytes(&model, &bytes, &error));
        assert_int_equal(session_bytes(&model, limits) <= bytes, cards[3].free_bytes == 600);
    }
}

TEST(each_rank_has_its_own_pages_state_and_adapter) {
    Session *session = open_loaded();
    ByteView blocks[RANKS] = {BYTES_OF("a"), BYTES_OF("b"), BYTES_OF("c"), BYTES_OF("d")};
    Adapter adapter = {"adapter", VOCABULARY, .address = model.backend->keep(&model, blocks, &error)};
    int sequence = session_start(session, &adapter), fork;
    assert_true(session_step(session, &(Feed){sequence, tokens, .count = PAGE_TOKENS + 1}, 1, &error));
    assert_int_equal(session_fork_length(session, sequence, PAGE_TOKENS), 0); // although rank 0 has no slots
    assert_true(session_fork(session, sequence, PAGE_TOKENS + 1, &fork, &error));
    assert_true(session_step(session, &(Feed){fork, tokens, 1, .embeddings = (float[WIDTH]){5}}, 1, &error));
    session_close(session);
    for (int rank = 0; rank < RANKS; rank++) {
        assert_int_equal(cards[rank].last_page, 2);
        assert_int_equal(cards[rank].copy_bytes, 101 * rank);
        assert_int_equal(cards[rank].adapter, 'a' + rank);
        assert_int_equal((int)cards[rank].embedding, rank < RANKS - GROUP ? 0 : 5);
    }
    model.backend->discard(&model, adapter.address, 1);
}

TEST(after_a_rank_has_failed_every_step_does) {
    Session *session = open_loaded();
    Feed feed = {session_start(session, NULL), tokens, .count = 1};
    cards[1].fails_to_step = true;
    for (int step = 0; step < 2; step++) {
        assert_false(session_step(session, &feed, 1, &error));
        assert_string_equal(error.message, "rank 1: broken card");
    }
    assert_null(session_open(&model, limits, &error));
    session_close(session);
}

TEST(the_last_stage_runs_a_step_and_the_copies_behind_it_when_it_is_drawn) {
    Session *session = open_loaded();
    int sequence = session_start(session, NULL), fork;
    plans[0].card.device.slot_bytes = 1;
    assert_true(session_submit(session, &(Feed){sequence, tokens, 1, .outputs = 1}, 1, &error));
    assert_true(session_fork(session, sequence, 1, &fork, &error));
    session_end(session, sequence);
    assert_true(session_submit(session, &(Feed){fork, &(int32_t){4}, 1, .outputs = 1}, 1, &error));
    while (cards[RANKS - 1].steps < 2) usleep(100);
    assert_true(cards[0].steps == 0 && cards[0].copy_bytes == 0);
    for (int32_t step = 0, drawn; step < 2; step++) {
        assert_true(session_draw(session, NULL, &error) && session_wait(session, &error));
        assert_true(session_token(session, 0, &drawn, &error));
        assert_int_equal(drawn, GROUP * (3 + step));
        assert_true(cards[0].steps == step + 1 && cards[0].last_page == step && cards[0].copy_bytes == 1);
    }
    assert_true(session_submit(session, &(Feed){fork, tokens, .count = 1}, 1, &error));
    session_close(session);
    assert_int_equal(cards[0].steps, 3);
}

TEST(another_session_may_run_steps_early_but_never_swaps_their_tokens) {
    Session *session = open_loaded(), *other = session_open(&model, limits, &error);
    Feed first = {session_start(session, NULL), tokens, .count = 1}, second = {first.sequence, tokens, 1, .outputs = 1};
    Feed beside = {session_start(other, NULL), tokens, .count = 1};
    for (first.outputs = 0; first.outputs <= 1; first.outputs++) {
        assert_true(session_submit(session, &first, 1, &error) && session_submit(session, &second, 1, &error));
        assert_true(session_step(other, &beside, 1, &error));
        assert_int_equal(session_finish(session, &error), !first.outputs);
    }
    assert_contains(error.message, "logits are lost");
    session_close(session), session_close(other);
}

enum { STEPS = 700 }; // two threads' are more than a follower may be behind

// Returns NULL if a step drew another session's token, or a follower was too far behind.
static void *decode(void *token) {
    Error own;
    Session *session = session_open(&model, limits, &own);
    Feed feed = {session_start(session, NULL), token, 1, .outputs = 1};
    bool ok = true;
    for (int32_t step = 0, drawn; ok && step < STEPS; step++) {
        ok = session_step(session, &feed, 1, &own) && session_token(session, 0, &drawn, &own) &&
             drawn == GROUP * *feed.tokens;
        int ahead = cards[0].steps;
        ok = ok && ahead - cards[RANKS - 1].steps <= 4 * MAX_RANKS;
    }
    session_close(session);
    return ok ? token : NULL;
}

TEST(sessions_on_two_threads_keep_the_ranks_in_step) {
    assert_true(load_model());
    cards[RANKS - 1].is_slow = true;
    int32_t own_tokens[] = {1, 4};
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, decode, own_tokens), 0);
    void *first, *second = decode(own_tokens + 1);
    pthread_join(thread, &first);
    assert_true(first && second);
    for (int rank = 0; rank < RANKS; rank++) assert_int_equal(cards[rank].steps, 2 * STEPS);
}

#define CASE(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        CASE(ranks_share_the_threads_and_are_named),
        CASE(a_rank_that_cannot_load_is_named_and_holds_up_nobody),
        CASE(ranks_with_and_without_a_gpu_are_refused),
        CASE(a_refusal_leaves_nothing_behind_and_the_model_usable),
        CASE(a_session_fits_exactly_if_it_fits_every_rank),
        CASE(each_rank_has_its_own_pages_state_and_adapter),
        CASE(after_a_rank_has_failed_every_step_does),
        CASE(sessions_on_two_threads_keep_the_ranks_in_step),
        CASE(the_last_stage_runs_a_step_and_the_copies_behind_it_when_it_is_drawn),
        CASE(another_session_may_run_steps_early_but_never_swaps_their_tokens),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
