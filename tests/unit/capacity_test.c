// The limits that models of real sizes get on real cards.
#include "runtime/serve/engine/capacity.h"

#include "runtime/cli/fit.h"
#include "runtime/exec/backend.h"
#include "tests/unit/check.h"

#define GB INT64_C(1000000000)

enum { CONTEXT = 131072 };

static uint64_t all_regions(const Model *model, const SessionSizes *sizes) {
    (void)model;
    uint64_t total = 0;
    for (int region = 0; region < REGION_COUNT; region++) total += sizes->bytes[region];
    return total;
}

static const Backend backend = {.session_bytes = all_regions};
static const ModelPlan plan = {.context = CONTEXT, .logits_width = 128256};
static const ProgramPlan program = {.max_rows = MAX_STEP_ROWS};

// Llama-3.1-8B and Bamba-9B.
static const DevicePlan dense = {
    .scratch_row_bytes = 100000, .pool_count = 1, .pools = {{0, 8 << 20}}, .program_count = 1, .programs = &program};
static const DevicePlan hybrid = {.scratch_row_bytes = 200000,
                                  .slot_bytes = 122000000,
                                  .pool_count = 1,
                                  .pools = {{0, 768 << 10}},
                                  .program_count = 1,
                                  .programs = &program};

static const SchedulerLimits least = {1, 256, .step_tokens = 128};
static const SchedulerLimits most = {256, CONTEXT, 1 << 30, ANY_PREFIX_BYTES, 256, 256, .step_tokens = 2048};

static uint64_t bytes_for(const DevicePlan *device, SchedulerLimits limits) {
    Model model = {&plan, .backend = &backend, .device_plan = device};
    return session_bytes(&model, scheduler_session_limits(&model, limits));
}

static SchedulerLimits choose(const DevicePlan *device, SchedulerLimits from, uint64_t room) {
    return capacity_choose(&(Model){&plan, .backend = &backend, .device_plan = device}, from, most, room);
}

TEST(a_large_card_gets_the_whole_batch_and_pages_for_the_rest) {
    SchedulerLimits limits = choose(&dense, least, 63 * GB);
    assert_true(limits.batch == 256 && limits.step_tokens == 2048 && limits.sequence_tokens == CONTEXT);
    assert_in_range(limits.cache_tokens, 470000, 63 * GB / 131072);
}

TEST(slots_leave_room_for_snapshots_and_pages) {
    SchedulerLimits limits = choose(&hybrid, least, 60 * GB);
    assert_int_equal(limits.batch, 256);
    assert_in_range(limits.snapshots, 64, 128);
    assert_true(limits.cache_tokens > 256 * 4096);
}

TEST(a_long_context_does_not_starve_the_batch) {
    SchedulerLimits limits = choose(&dense, least, 6 * GB);
    assert_in_range(limits.sequence_tokens, 40000, 6 * GB / 131072);
    assert_true(limits.batch >= 8 && limits.step_tokens >= 512);
}

TEST(any_room_is_filled_and_not_passed) {
    for (uint64_t room = GB / 4; room < 200 * GB; room += room / 7) {
        for (int i = 0; i < 2; i++) {
            const DevicePlan *device = i ? &hybrid : &dense;
            SchedulerLimits limits = choose(device, least, room);
            assert_in_range(bytes_for(device, limits), room - (9 << 20), room);
            assert_true(limits.cache_tokens >= limits.sequence_tokens && limits.step_tokens >= limits.batch);
        }
    }
}

TEST(the_least_stays_whatever_the_room) {
    SchedulerLimits asked = {100, 256, .step_tokens = 2048}, limits = choose(&hybrid, asked, GB);
    assert_true(limits.batch == 100 && limits.step_tokens == 2048 && limits.sequence_tokens == 256 &&
                !limits.snapshots);
}

TEST(a_specs_batch_gives_run_and_chat_no_more_than_their_one_sequence) {
    Options options = {.batch = 100};
    assert_int_equal(fit_least_limits(&options, (SchedulerLimits){1, CONTEXT, .step_tokens = 2048}).batch, 1);
    assert_int_equal(fit_least_limits(&options, (SchedulerLimits){100, CONTEXT, .step_tokens = 2048}).batch, 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_large_card_gets_the_whole_batch_and_pages_for_the_rest),
        cmocka_unit_test(slots_leave_room_for_snapshots_and_pages),
        cmocka_unit_test(a_long_context_does_not_starve_the_batch),
        cmocka_unit_test(any_room_is_filled_and_not_passed),
        cmocka_unit_test(the_least_stays_whatever_the_room),
        cmocka_unit_test(a_specs_batch_gives_run_and_chat_no_more_than_their_one_sequence),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
