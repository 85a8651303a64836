// A session's bookkeeping, on a back end that only keeps the step for the test to read.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/backend.h"
#include "templates/random.h"

enum { VOCABULARY = 100, CONTEXT = 1500, SEQUENCES = 3, TOKENS = 1200, TABLE_STRIDE = 24, PAGES = 3 * 19 };
enum { POOLS = 2, WINDOW = 100, WINDOW_PAGES = 3 * 11, DEPTH = 3 };

typedef struct Fixture {
    Model model;
    Session *session;
    Step step;
    StepExtras extras;
    int page_table[SEQUENCES][POOLS][TABLE_STRIDE];
    int steps, copied_from[POOLS], copied_to[POOLS];

    // Of a pipeline
    ModelPlan plan;
    char calls[64];              // a letter for each submit, resume, draw and wait
    int resumed, failing_resume; // the second counts from 1
    uint64_t bytes_read;
} Fixture;

static void *open_session(const Model *model, const SessionSizes *sizes, HostBuffers *buffers, Error *error) {
    (void)error;
    Fixture *fixture = model->device;
    assert_int_equal(sizes->bytes[REGION_PAGE_TABLE], sizeof fixture->page_table);
    assert_int_equal(sizes->bytes[REGION_PAGES], PAGES * 256);
    assert_int_equal(sizes->bytes[REGION_PAGES + 1], WINDOW_PAGES * 512);
    *buffers = (HostBuffers){.step = &fixture->step, .page_table = fixture->page_table[0][0]};
    return fixture;
}

static void close_session(void *fixture) {
    (void)fixture;
}

static bool note_step(void *device, StepExtras extras, Error *error) {
    (void)error;
    Fixture *fixture = device;
    fixture->steps++;
    fixture->extras = extras;
    return true;
}

static bool note_copy(void *device, Region region, int to, int from, Error *error) {
    (void)error;
    Fixture *fixture = device;
    if (region == REGION_SLOTS) return true;
    fixture->copied_from[region - REGION_PAGES] = from;
    fixture->copied_to[region - REGION_PAGES] = to;
    return true;
}

static bool do_nothing(void *fixture, Error *error) {
    (void)fixture, (void)error;
    return true;
}

static bool draw_nothing(void *session, const Draw *draws, Error *error) {
    (void)draws;
    return do_nothing(session, error);
}

static const Backend backend = {.open = open_session,
                                .close = close_session,
                                .submit = note_step,
                                .draw = draw_nothing,
                                .wait = do_nothing,
                                .copy_state = note_copy};
static const ProgramPlan program = {.max_rows = CPU_STEP_ROWS};
static const ModelPlan plan = {
    .vocabulary = VOCABULARY,
    .logits_width = VOCABULARY,
    .context = CONTEXT,
    .cpu.device = {.program_count = 1, .programs = &program, .pool_count = POOLS, .pools = {{0, 256}, {WINDOW, 512}}}};
static const int32_t tokens[CONTEXT] = {7, 8, 9};

static bool note_call(Fixture *fixture, char letter) {
    size_t count = strlen(fixture->calls);
    assert_true(count + 1 < sizeof fixture->calls);
    fixture->calls[count] = letter;
    return true;
}

static bool note_submit(void *fixture, StepExtras extras, Error *error) {
    return note_step(fixture, extras, error) && note_call(fixture, 's');
}

static bool note_resume(void *device, Error *error) {
    Fixture *fixture = device;
    note_call(fixture, 'r');
    return ++fixture->resumed != fixture->failing_resume || FAIL(error, "a stage failed");
}

static bool note_draw(void *fixture, const Draw *draws, Error *error) {
    (void)draws, (void)error;
    return note_call(fixture, 'd');
}

static bool note_wait(void *fixture, Error *error) {
    (void)error;
    return note_call(fixture, 'w');
}

static bool note_read(void *fixture, Region region, void *to, uint64_t bytes, Error *error) {
    (void)region, (void)to, (void)error;
    ((Fixture *)fixture)->bytes_read = bytes;
    return true;
}

static const Backend pipeline_backend = {.open = open_session,
                                         .close = close_session,
                                         .submit = note_submit,
                                         .resume = note_resume,
                                         .draw = note_draw,
                                         .wait = note_wait,
                                         .read = note_read};

static int open_fixture(void **state, const Backend *own, const ParallelPlan *parallel) {
    Fixture *fixture = *state = calloc(1, sizeof *fixture);
    if (!fixture) return -1;
    fixture->plan = plan, fixture->plan.parallel = parallel;
    fixture->model =
        (Model){&fixture->plan, .backend = own, .device = fixture, .device_plan = &fixture->plan.cpu.device};
    fixture->session = session_open(&fixture->model, (SessionLimits){SEQUENCES, TOKENS, .outputs = 4}, &(Error){0});
    return fixture->session ? 0 : -1;
}

static int set_up(void **state) {
    return open_fixture(state, &backend, NULL);
}

static int set_up_pipeline(void **state) {
    static const ParallelPlan parallel = {.degrees = {1, DEPTH, 1}};
    return open_fixture(state, &pipeline_backend, &parallel);
}

static int tear_down(void **state) {
    session_close(((Fixture *)*state)->session);
    free(*state);
    return 0;
}

static void a_step_lists_rows_spans_and_outputs(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL), b = session_start(f->session, NULL);
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 63}, 1, &error));
    Feed feeds[] = {{b, tokens, 2, .outputs = 1, .sampling.seed = 5}, {a, tokens, 3, .outputs = 2}};
    assert_true(session_step(f->session, feeds, 2, &error));

    static const Row rows[] = {{NULL, 7, 0, 1, .pages = {1, 1}},
                               {NULL, 8, 1, 1, .pages = {1, 1}},
                               {NULL, 7, 63, 0, .pages = {0, 0}},
                               {NULL, 8, 64, 0, .pages = {2, 2}},
                               {NULL, 9, 65, 0, .pages = {2, 2}}};
    assert_true(a == 0 && b == 1);
    const Span spans[] = {{0, 2, 0, b, 0, .outputs = 1}, {2, 3, 63, a, 1, .outputs = 2}};
    assert_true(f->step.row_count == 5 && f->step.span_count == 2 && f->step.output_count == 3);
    for (int i = 0; i < 5; i++)
        assert_memory_equal(&f->step.rows[i], &rows[i], offsetof(Row, pages) + sizeof rows->pages);
    for (int i = 0; i < 2; i++) assert_memory_equal(&f->step.spans[i], &spans[i], sizeof(Span));
    assert_true(f->step.outputs[0].row == 1 && f->step.outputs[1].row == 3 && f->step.outputs[2].row == 4);
    assert_int_equal(f->step.outputs[0].sampling.seed, 5);
}

static void a_refused_step_changes_nothing(void **state) {
    Fixture *f = *state;
    int a = session_start(f->session, NULL), b = session_start(f->session, NULL);
    const int32_t beyond = VOCABULARY;
    const struct {
        Feed second;
        const char *message;
    } cases[] = {
        {{a, tokens, .count = 1}, "twice"},
        {{2, tokens, .count = 1}, "no sequence 2"},
        {{b, &beyond, .count = 1}, "token id 100"},
        {{b, NULL, .count = 1}, "carried token"},
        {{b, tokens, .count = 0}, "0 tokens"},
        {{b, tokens, 2, .tentative = 3}, "cannot leave 3 tentative"},
        {{b, tokens, 2, .tentative = -1}, "cannot leave -1 tentative"},
        {{b, tokens, SHORT_SPAN_ROWS, .tentative = MAX_TENTATIVE + 1}, "cannot leave 8 tentative"},
        {{b, tokens, SHORT_SPAN_ROWS + 1, .tentative = 1}, "cannot leave 1 tentative"},
        {{b, tokens, .count = CPU_STEP_ROWS}, "1 to 512 tokens"},
        {{b, tokens, 5, .outputs = 5}, "at most 4 outputs"},
        {{b, tokens, .count = TOKENS + 1}, "session's 1200"},
    };
    Error error;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(session_step(f->session, (Feed[]){{a, tokens, .count = 1}, cases[i].second}, 2, &error));
        if (!strstr(error.message, cases[i].message)) fail_msg("'%s' lacks '%s'", error.message, cases[i].message);
    }
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 1}, 1, &error));
    assert_true(f->steps == 1 && f->step.rows[0].position == 0 && f->step.rows[0].pages[0] == 0);
}

static void a_long_prefill_takes_several_steps(void **state) {
    Fixture *f = *state;
    Error error;
    assert_true(
        session_prefill(f->session, (Feed){session_start(f->session, NULL), tokens, 1100, .outputs = 1}, &error));
    assert_true(f->steps == 3 && f->step.spans[0].position == 1024 && f->step.output_count == 1);
    assert_int_equal(f->step.rows[f->step.outputs[0].row].position, 1099);
}

// `oldest` is the first position of each sequence that a step may still read.
static void assert_pages_distinct(const Fixture *f, int pool, int pages, const int *oldest, const int *lengths) {
    bool taken[PAGES] = {0};
    for (int s = 0; s < SEQUENCES; s++) {
        for (int i = oldest[s] / PAGE_TOKENS; i < divide_up(lengths[s], PAGE_TOKENS); i++) {
            assert_in_range(f->page_table[s][pool][i], 0, pages - 1);
            assert_false(taken[f->page_table[s][pool][i]]);
            taken[f->page_table[s][pool][i]] = true;
        }
    }
}

static void sequences_never_share_a_page(void **state) {
    Fixture *f = *state;
    Error error;
    int lengths[SEQUENCES] = {0}, in_window[SEQUENCES] = {0};
    for (int i = 0; i < SEQUENCES; i++) assert_int_equal(session_start(f->session, NULL), i);
    assert_int_equal(session_start(f->session, NULL), -1);
    for (int round = 0; round < 2000; round++) {
        int sequence = random_bits(1, round) % SEQUENCES, count = 1 + random_bits(2, round) % CPU_STEP_ROWS;
        if (lengths[sequence] + count > TOKENS) {
            session_end(f->session, sequence);
            assert_int_equal(session_start(f->session, NULL), sequence);
            lengths[sequence] = 0;
        }
        assert_true(session_step(f->session, &(Feed){sequence, tokens, .count = count}, 1, &error));
        in_window[sequence] = max_of(0, lengths[sequence] - WINDOW + 1);
        lengths[sequence] += count;
        assert_pages_distinct(f, 0, PAGES, (int[SEQUENCES]){0}, lengths);
        assert_pages_distinct(f, 1, WINDOW_PAGES, in_window, lengths);
    }
}

static void a_fork_shares_whole_pages_and_copies_the_last(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL), b;
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 150}, 1, &error));
    assert_true(session_fork(f->session, a, 140, &b, &error));
    for (int pool = 0; pool < POOLS; pool++) {
        const int *of_a = f->page_table[a][pool], *of_b = f->page_table[b][pool];
        assert_true(of_a[0] == of_b[0] && of_a[1] == of_b[1] && of_a[2] != of_b[2]);
        assert_true(f->copied_from[pool] == of_a[2] && f->copied_to[pool] == of_b[2]);
    }

    assert_int_equal(session_held_bytes(f->session, (int[]){a, b}, 2), 4 * (256 + 512));

    session_end(f->session, a);
    a = session_start(f->session, NULL);
    assert_true(session_step(f->session, (Feed[]){{b, tokens, .count = 1}, {a, tokens, .count = 300}}, 2, &error));
    assert_int_equal(f->step.rows[0].position, 140);
    assert_pages_distinct(f, 0, PAGES, (int[SEQUENCES]){0}, (int[SEQUENCES]){300, 141});
}

static void a_fork_cannot_reach_behind_the_window(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL), b;
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 400}, 1, &error));
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 1}, 1, &error));
    int least = 4 * PAGE_TOKENS + WINDOW - 1;
    assert_int_equal(session_fork_length(f->session, a, least), least);
    assert_int_equal(session_fork_length(f->session, a, least - 1), 0);
    assert_int_equal(session_fork_length(f->session, a, 999), 401);
    assert_false(session_fork(f->session, a, least - 1, &b, &error));
}

static void a_forks_entries_go_with_its_first_step(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL), b;
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 300}, 1, &error));
    assert_true(session_fork(f->session, a, 300, &b, &error));
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = 1}, 1, &error));
    assert_int_equal(f->extras.entry_count, 0);
    assert_true(session_step(f->session, &(Feed){b, tokens, .count = 1}, 1, &error));
    assert_int_equal(f->extras.entry_count, 5 + 2); // the window has left three behind
    assert_int_equal(f->extras.entries[5].index, (b * POOLS + 1) * TABLE_STRIDE + 3);
    assert_int_equal(f->extras.entries[5].page, f->page_table[a][1][3]);
    assert_true(session_step(f->session, &(Feed){b, tokens, .count = 20}, 1, &error));
    assert_int_equal(f->extras.entry_count, POOLS);
}

static void a_carried_token_is_taken_back_with_its_page(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL), b = session_start(f->session, NULL);
    Feed prompts[] = {{a, tokens, 3, .outputs = 1}, {b, tokens, PAGE_TOKENS, .outputs = 2}};
    Feed carried = {b, NULL, 1, .outputs = 1, .tentative = 1};
    assert_true(session_enqueue(f->session, prompts, 2, &error));
    assert_false(session_submit(f->session, (Feed[]){{a, tokens, .count = 1}, carried}, 2, &error));
    assert_true(session_enqueue(f->session, &carried, 1, &error));
    assert_true(f->extras.carried_count == 1 && *f->extras.carried == 2);
    assert_false(session_submit(f->session, &(Feed){a, NULL, .count = 1}, 1, &error)); // its token is two steps old

    int page = f->step.rows[0].pages[0];
    session_take_back(f->session, b, 1);
    assert_int_equal(session_fork_length(f->session, b, TOKENS), PAGE_TOKENS);
    assert_true(session_step(f->session, &(Feed){a, tokens, .count = PAGE_TOKENS}, 1, &error));
    assert_int_equal(f->page_table[a][0][1], page);
}

// Steps one sequence, and returns its span.
static Span span_of_feed(Fixture *f, int sequence, int count, int tentative) {
    Error error;
    if (!session_step(f->session, &(Feed){sequence, tokens, count, .tentative = tentative}, 1, &error))
        fail_msg("%s", error.message);
    return f->step.spans[0];
}

static void a_journal_has_the_tentative_tokens_that_stayed(void **state) {
    Fixture *f = *state;
    int a = session_start(f->session, NULL);
    for (int i = 0; i < 3; i++) assert_int_equal(span_of_feed(f, a, 1, i + 1).journaled, i);
    session_take_back(f->session, a, 1);
    Span span = span_of_feed(f, a, 4, 5);
    assert_true(span.position == 2 && span.journaled == 2 && span.tentative == 5);
    assert_int_equal(span_of_feed(f, a, 20, 0).journaled, 5);
    assert_int_equal(span_of_feed(f, a, 1, 0).journaled, 0);
}

static void a_fork_has_the_journal_of_its_slot(void **state) {
    Fixture *f = *state;
    Error error;
    f->plan.cpu.device.slot_bytes = 64;
    int a = session_start(f->session, NULL), whole = -1, empty = -1;
    span_of_feed(f, a, 5, 3);
    assert_true(session_fork(f->session, a, 5, &whole, &error) && session_fork(f->session, a, 0, &empty, &error));
    assert_int_equal(span_of_feed(f, whole, 1, 0).journaled, 3);
    assert_int_equal(span_of_feed(f, empty, 1, 0).journaled, 0);
}

// A device's pages, as the steps' rows and entries and the forks' copies leave them. Each token fed has its own mark.
typedef struct PagedDevice {
    int table[SEQUENCES * POOLS * TABLE_STRIDE];
    int pages[POOLS][PAGES][PAGE_TOKENS];
    int marks[SEQUENCES][TOKENS], last_mark;
} PagedDevice;

static void run_step_on(PagedDevice *device, const Fixture *f) {
    for (int i = 0; i < f->extras.entry_count; i++)
        device->table[f->extras.entries[i].index] = f->extras.entries[i].page;
    for (const Row *row = f->step.rows; row < f->step.rows + f->step.row_count; row++) {
        device->marks[row->slot][row->position] = ++device->last_mark;
        for (int pool = 0; pool < POOLS; pool++)
            device->pages[pool][row->pages[pool]][row->position % PAGE_TOKENS] = device->last_mark;
    }
    Span span = f->step.spans[0];
    for (int pool = 0; pool < POOLS; pool++) {
        const int *table = device->table + (span.slot * POOLS + pool) * TABLE_STRIDE;
        for (int i = pool ? max_of(span.position + 1 - WINDOW, 0) : 0; i < span.position + span.rows; i++)
            if (device->pages[pool][table[i / PAGE_TOKENS]][i % PAGE_TOKENS] != device->marks[span.slot][i])
                fail_msg("a span at %d reads another token at %d in pool %d", span.position, i, pool);
    }
}

static void fork_on(PagedDevice *device, Fixture *f, int sequence, int length, int expected) {
    int fork = -1;
    assert_true(session_fork(f->session, sequence, length, &fork, &(Error){0}));
    assert_int_equal(fork, expected);
    memcpy(device->marks[fork], device->marks[sequence], sizeof device->marks[fork]);
    for (int pool = 0; length % PAGE_TOKENS && pool < POOLS; pool++)
        memcpy(device->pages[pool][f->copied_to[pool]], device->pages[pool][f->copied_from[pool]],
               sizeof device->pages[pool][0]);
}

// Pages are also sought for steps that never come, as when another sequence lacks them.
static void every_span_reads_its_own_tokens_whatever_was_taken_back(void **state) {
    static PagedDevice device;
    Fixture *f = *state;
    int lengths[SEQUENCES] = {0}, tentative[SEQUENCES] = {0};
    for (int i = 0; i < SEQUENCES; i++) session_start(f->session, NULL);
    for (int round = 0; round < 30000; round++) {
        int own = random_bits(1, round) % SEQUENCES, other = (own + 1) % SEQUENCES,
            choice = random_bits(2, round) % 200;
        int count = 1 + random_bits(3, round) % (choice < 2 ? CPU_STEP_ROWS : SHORT_SPAN_ROWS);
        int amount = random_bits(4, round) % 1000;
        if (lengths[own] + count > TOKENS) {
            session_end(f->session, own), session_start(f->session, NULL);
            lengths[own] = tentative[own] = 0;
        } else if (choice == 2) {
            session_end(f->session, other);
            lengths[other] = session_fork_length(f->session, own, max_of(lengths[own] - amount % 3 * count, 0));
            fork_on(&device, f, own, lengths[other], other);
            tentative[own] = tentative[other] = 0;
        } else if (choice >= 120) {
            if (choice % 2) assert_true(session_find_pages(f->session, &(Feed){own, tokens, .count = count}, 1));
            count = amount % (tentative[own] + 1);
            session_take_back(f->session, own, count);
            lengths[own] -= count, tentative[own] -= count;
        } else {
            tentative[own] =
                count > SHORT_SPAN_ROWS ? 0 : min_of(amount % 12, min_of(tentative[own] + count, MAX_TENTATIVE));
            assert_int_equal(span_of_feed(f, own, count, tentative[own]).position, lengths[own]);
            lengths[own] += count;
            run_step_on(&device, f);
        }
    }
    for (int i = 0; i < SEQUENCES; i++) session_end(f->session, i), session_start(f->session, NULL);
    Feed all[] = {{0, .count = WINDOW_PAGES * PAGE_TOKENS}, {1, .count = 1}}; // no page was lost or freed twice
    assert_true(session_find_pages(f->session, all, 1) && !session_find_pages(f->session, all, 2));
}

static void a_pipeline_draws_its_oldest_step(void **state) {
    Fixture *f = *state;
    Error error;
    int a = session_start(f->session, NULL);
    assert_false(session_draw(f->session, NULL, &error));
    for (int i = 1; i <= DEPTH; i++)
        assert_true(session_submit(f->session, &(Feed){a, tokens, 3, .outputs = i}, 1, &error));
    assert_false(session_submit(f->session, &(Feed){a, tokens, .count = 1}, 1, &error));
    assert_int_equal(session_fork_length(f->session, a, TOKENS), 3 * DEPTH);
    for (int i = 1; i <= DEPTH; i++) {
        assert_true(session_draw(f->session, NULL, &error) && session_wait(f->session, &error));
        assert_true(session_redraw(f->session, NULL, &error) && session_wait(f->session, &error));
        assert_true(session_copy_logits(f->session, NULL, &error));
        assert_int_equal(f->bytes_read, sizeof(float) * VOCABULARY * i);
    }
    assert_string_equal(f->calls, "sssrdwdwrdwdwrdwdw");
    assert_false(session_submit(f->session, &(Feed){a, NULL, .count = 1}, 1, &error));
}

static void a_prefill_keeps_a_pipeline_full(void **state) {
    Fixture *f = *state;
    Error error;
    assert_true(
        session_prefill(f->session, (Feed){session_start(f->session, NULL), tokens, 300, .outputs = 1}, &error));
    assert_string_equal(f->calls, "sssrdswrdswrdwrdwrdw");
    assert_true(f->step.spans[0].position == 256 && f->step.output_count == 1);
    assert_int_equal(session_piece_tokens(f->session, 3000), 128);
    assert_int_equal(session_piece_tokens(f->session, 100000), CPU_STEP_ROWS);
}

static void a_failure_leaves_no_step_in_a_pipeline(void **state) {
    Fixture *f = *state;
    Error error;
    Feed feed = {session_start(f->session, NULL), tokens, 300, .outputs = 1};
    f->failing_resume = 2;
    assert_false(session_prefill(f->session, feed, &error));
    assert_string_equal(error.message, "a stage failed");
    assert_true(f->steps == DEPTH + 1 && f->resumed == f->steps);
    assert_true(session_step(f->session, &feed, 1, &error));
    assert_int_equal(f->resumed, f->steps);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(a_step_lists_rows_spans_and_outputs, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_refused_step_changes_nothing, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_long_prefill_takes_several_steps, set_up, tear_down),
        cmocka_unit_test_setup_teardown(sequences_never_share_a_page, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fork_shares_whole_pages_and_copies_the_last, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fork_cannot_reach_behind_the_window, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_forks_entries_go_with_its_first_step, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_carried_token_is_taken_back_with_its_page, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_journal_has_the_tentative_tokens_that_stayed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_fork_has_the_journal_of_its_slot, set_up, tear_down),
        cmocka_unit_test_setup_teardown(every_span_reads_its_own_tokens_whatever_was_taken_back, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_pipeline_draws_its_oldest_step, set_up_pipeline, tear_down),
        cmocka_unit_test_setup_teardown(a_prefill_keeps_a_pipeline_full, set_up_pipeline, tear_down),
        cmocka_unit_test_setup_teardown(a_failure_leaves_no_step_in_a_pipeline, set_up_pipeline, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
