// The lengths of drafts, on made-up machines whose clock is only a sum.
#include "runtime/serve/engine/speculation.h"

#include <math.h>

#include "runtime/exec/backend.h"
#include "templates/random.h"
#include "tests/unit/check.h"

enum { PROMPT_TOKENS = 50, MOST_NEW_TOKENS = 1000, MOST_CLIENTS = 20, RIGHT = 1, WRONG = 2 };

typedef struct Machine {
    double (*seconds)(int rows);
    int clients, new_tokens, answers; // each client has so many answers, one after another
    int draft_tokens;

    double guess_seconds;                // 0 for a free drafter
    double claimed, hit_rate, late_rate; // the third is for the second half of the answers' tokens
    int drafter_context;                 // 0 for any
    int slow_steps;                      // the first so many with drafts take five times as long
} Machine;

typedef struct Run {
    Drafter drafter;
    Machine machine;
    double seconds;
    uint64_t guesses, tokens;
    int most_rows;
    int read[MOST_CLIENTS]; // tokens that the drafter has caught up with
} Run;

static uint64_t all_tokens(Machine machine) {
    return (uint64_t)machine.clients * machine.answers * machine.new_tokens;
}

static double cpu(int rows) {
    return fmax(0.045 + 0.002 * rows, 0.011 * rows);
}

static double blocks_of_six(int rows) {
    return rows == 1 ? 0.045 : 0.015 + 0.060 * divide_up(rows, 6);
}

static double gpu(int rows) {
    return 0.005 + 0.00002 * rows;
}

// What tells a GPU from the CPU.
static bool free_bytes(const Model *model, uint64_t *bytes, Error *error) {
    (void)model, (void)error;
    return *bytes = 1, true;
}

static double bound_by_arithmetic(int rows) {
    return 0.001 * rows;
}

static GuessCost cost(const Drafter *drafter, const Draft *drafts, int count) {
    const Run *run = (const Run *)drafter;
    GuessCost cost = {.seconds = run->machine.guess_seconds};
    for (const Draft *draft = drafts; draft < drafts + count; draft++)
        cost.catch_up_seconds +=
            cost.seconds / 4 * max_of(draft->generation->count - 1 - run->read[draft->generation->sequence], 0);
    return cost;
}

static bool can_guess(const Drafter *drafter, Draft draft) {
    int context = ((const Run *)drafter)->machine.drafter_context;
    return !context || draft.generation->count + draft.count <= context;
}

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)error;
    Run *run = (Run *)drafter;
    const Machine *machine = &run->machine;
    GuessCost taken = cost(drafter, drafts, count);
    run->seconds += taken.seconds + taken.catch_up_seconds;
    bool is_late = run->tokens > all_tokens(*machine) / 2;
    for (int i = 0; i < count; i++) {
        bool is_right = random_fraction(1, run->guesses++) < (is_late ? machine->late_rate : machine->hit_rate);
        guesses[i] = (Guess){is_right ? RIGHT : WRONG, (float)machine->claimed};
        run->read[drafts[i].generation->sequence] = drafts[i].generation->count + drafts[i].count;
    }
    return true;
}

static void forget(Drafter *drafter, const Generation *generation) {
    ((Run *)drafter)->read[generation->sequence] = 0;
}

static void close_drafter(Drafter *drafter) {
    (void)drafter;
}

// Steps are up to a tenth slower at random. A client whose answer has ended starts the next.
static void step(Run *run, Speculation *speculation, Generation *generations) {
    static Batch batch;
    batch.count = run->machine.clients, batch.only_decodes = true;
    for (int i = 0; i < batch.count; i++)
        batch.fed[i] = &generations[i], batch.feeds[i] = (Feed){i, generations[i].tokens, 1, .outputs = 1};
    assert_true(speculation_draft(speculation, &batch, &(Error){0}));
    int rows = 0;
    for (int i = 0; i < batch.count; i++) {
        Generation *own = &generations[i];
        assert_true(own->new_tokens + batch.feeds[i].count <= run->machine.new_tokens);
        rows += batch.feeds[i].count;
        for (int row = 0, drafted = RIGHT; row < batch.feeds[i].count && drafted == RIGHT; row++, run->tokens++)
            drafted = own->tokens[own->count], own->tokens[own->count++] = RIGHT, own->new_tokens++;
        if (own->new_tokens < run->machine.new_tokens) continue;
        speculation_forget(speculation, own);
        own->count = PROMPT_TOKENS, own->new_tokens = 0;
    }
    double seconds = run->machine.seconds(rows) * (rows > batch.count && run->machine.slow_steps-- > 0 ? 5 : 1);
    speculation_add_time(speculation, &batch, seconds * (1 + random_fraction(2, run->tokens) / 10));
    run->seconds += seconds, run->most_rows = max_of(run->most_rows, rows);
}

static Run simulate(Machine machine) {
    static const ModelPlan plan = {.vocabulary = 3};
    static int32_t tokens[MOST_CLIENTS][PROMPT_TOKENS + MOST_NEW_TOKENS];
    Backend backend = {.free_bytes = machine.seconds == gpu ? free_bytes : NULL};
    Model model = {&plan, .context = 1 << 20, .backend = &backend};
    Request request = {
        .prompt.count = PROMPT_TOKENS, .settings.max_new_tokens = machine.new_tokens, .ignores_end = true};
    Generation generations[MOST_CLIENTS];
    for (int i = 0; i < machine.clients; i++)
        generations[i] = (Generation){&request, .tokens = tokens[i], .count = PROMPT_TOKENS, .sequence = i};

    Run run = {{guess, machine.guess_seconds > 0 ? cost : NULL, can_guess, .forget = forget, close_drafter},
               .machine = machine};
    SessionLimits limits = {MOST_CLIENTS, .outputs = MAX_OUTPUTS, .step_tokens = MAX_OUTPUTS};
    Speculation *speculation =
        speculation_open(&model, limits, machine.draft_tokens ? machine.draft_tokens : SPECULATE_AUTO);
    assert_true(speculation_add_drafter(speculation, &run.drafter));
    while (run.tokens < all_tokens(machine)) step(&run, speculation, generations);
    speculation_close(speculation);
    return run;
}

static double speedup(Machine machine) {
    Run run = simulate(machine);
    return run.tokens / run.seconds * machine.seconds(machine.clients) / machine.clients;
}

static double best_fixed_speedup(Machine machine) {
    double best = 1;
    for (machine.draft_tokens = 1; machine.draft_tokens <= MAX_TENTATIVE; machine.draft_tokens++)
        best = fmax(best, speedup(machine));
    return best;
}

static void assert_at_least(double value, double least) {
    if (!(value >= least)) fail_msg("%.3f is less than %.3f", value, least);
}

// The best fixed length is chosen in hindsight, and the drafter misjudges its own chances.
TEST(lengths_are_about_the_best_fixed_one) {
    enum { CASES = 4 * 4 * 2 * 2 };
    double (*const machines[])(int) = {cpu, blocks_of_six, gpu, bound_by_arithmetic};
    const double rates[] = {0.3, 0.6, 0.8, 0.95};
    double shares = 0;
    for (int i = 0; i < CASES; i++) {
        double (*seconds)(int) = machines[i / 16], rate = rates[i / 4 % 4];
        Machine machine = {seconds, i / 2 % 2 ? 8 : 1, 500, 4, .guess_seconds = i % 2 * seconds(1) / 15, 0.6, rate,
                           rate};
        double own = speedup(machine), share = own / best_fixed_speedup(machine);
        assert_at_least(own, 0.97);
        assert_at_least(share, 0.85);
        shares += share;
    }
    assert_at_least(shares / CASES, 0.97);
}

TEST(drafts_that_never_match_cost_little) {
    for (int i = 0; i < 4; i++)
        assert_at_least(speedup((Machine){cpu, i / 2 ? 8 : 1, 128, 8, .guess_seconds = i % 2 * 0.004, 0.9}), 0.975);
}

TEST(a_drafter_that_knows_nothing_is_soon_left_out) {
    assert_in_range(simulate((Machine){gpu, 1, 128, 1, .guess_seconds = 0.0003, 0.05}).guesses, 1, 12);
}

TEST(a_busy_machine_loses_nothing) {
    assert_at_least(speedup((Machine){cpu, 8, 128, 1, .guess_seconds = 0.004, 0.8, 0.8, 0.8}), 0.98);
}

TEST(a_drafter_that_improves_is_taken_up_again) {
    for (int i = 0; i < 2; i++)
        assert_at_least(speedup((Machine){cpu, 1, 250, 16, .guess_seconds = i * 0.004, 0.8, 0, 0.9}), 1.3);
}

TEST(a_drafter_is_not_asked_in_vain) {
    assert_int_equal(simulate((Machine){gpu, 1, 100, 1, .guess_seconds = 1e-4, 1, 1, 1, PROMPT_TOKENS - 1}).guesses, 0);
}

TEST(a_slow_start_is_forgotten) {
    Machine machine = {cpu, 1, 1000, 8, .guess_seconds = 0.004, 0.8, 0.8, 0.8};
    double undisturbed = speedup(machine);
    machine.slow_steps = 4;
    assert_at_least(speedup(machine), 0.9 * undisturbed);
}

TEST(steps_keep_to_the_rows_whose_bits_are_promised) {
    assert_int_equal(simulate((Machine){gpu, 1, 300, 1, .claimed = 1, 1, 1}).most_rows, SHORT_SPAN_ROWS);
    assert_int_equal(simulate((Machine){gpu, MOST_CLIENTS, 300, 1, .claimed = 1, 1, 1}).most_rows, BATCH_ROWS);
    assert_int_equal(simulate((Machine){bound_by_arithmetic, 2, 50, 1, 3, .claimed = 0.01}).most_rows, 2 * (1 + 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lengths_are_about_the_best_fixed_one),
        cmocka_unit_test(drafts_that_never_match_cost_little),
        cmocka_unit_test(a_drafter_that_knows_nothing_is_soon_left_out),
        cmocka_unit_test(a_busy_machine_loses_nothing),
        cmocka_unit_test(a_drafter_that_improves_is_taken_up_again),
        cmocka_unit_test(a_drafter_is_not_asked_in_vain),
        cmocka_unit_test(a_slow_start_is_forgotten),
        cmocka_unit_test(steps_keep_to_the_rows_whose_bits_are_promised),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
