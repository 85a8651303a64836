// Which kernels a session loads, and how many blocks they get, from a driver that only takes notes.
#include "runtime/exec/cuda/launcher.h"
#include "tests/unit/check.h"

enum { RESIDENT = 2 };

static char loaded[8]; // the kernels' names are single letters
static int carveouts;

static unsigned get_function(Function *function, Module module, const char *name) {
    (void)module;
    loaded[strlen(loaded)] = *name;
    *function = (Function)name;
    return 0;
}

static unsigned set_attribute(Function function, unsigned attribute, int value) {
    (void)function;
    carveouts += attribute == FUNCTION_SHARED_CARVEOUT_PERCENT && value == 100;
    return 0;
}

static unsigned occupancy(int *blocks, Function function, int threads, size_t shared_bytes) {
    (void)function, (void)threads;
    *blocks = shared_bytes > 100000 ? 0 : RESIDENT;
    return 0;
}

static Gpu gpu = {.driver = {.ModuleGetFunction = get_function,
                             .FuncSetAttribute = set_attribute,
                             .OccupancyMaxActiveBlocksPerMultiprocessor = occupancy}};

// Each program has a kernel for its body and one for its head. The first two share their head.
static const char *kernels_for(int step_tokens, int outputs) {
    static const CudaKernelPlan kernels[] = {{.name = "a"}, {.name = "A"}, {.name = "b"}, {.name = "c"}, {.name = "C"}};
    static const Launch launches[] = {{.index = 0}, {.index = 1}, {.index = 2},
                                      {.index = 1}, {.index = 3}, {.index = 4, .argument_count = 1}};
    static const PackedAddress arguments[1];
    static const ProgramPlan programs[] = {{"decode", 8, {0, 1, 2}, launches, arguments},
                                           {"batch", 64, {0, 1, 2}, launches + 2, arguments},
                                           {"prefill", MAX_STEP_ROWS, {0, 1, 2}, launches + 4, arguments}};
    static const CudaPlan cuda = {{.kernel_count = COUNT_OF(kernels), .program_count = 3, .programs = programs},
                                  .kernels = kernels};
    Model model = {&(ModelPlan){.cuda = &cuda}, .device = &gpu, .device_plan = &cuda.device};
    SessionSizes sizes = {.limits = {.outputs = outputs, .step_tokens = step_tokens}};
    memset(loaded, 0, sizeof loaded), carveouts = 0;
    Launcher *launcher = launcher_open(&model, &sizes, (uintptr_t[REGION_COUNT]){0}, NULL, NULL, &(Error){0});
    assert_non_null(launcher);
    launcher_close(launcher);
    assert_int_equal(carveouts, strlen(loaded));
    return loaded;
}

TEST(only_what_a_step_can_need_is_loaded) {
    assert_string_equal(kernels_for(8, 100), "aA");
    assert_string_equal(kernels_for(9, 9), "abA");
    assert_string_equal(kernels_for(2048, 64), "abcA");
    assert_string_equal(kernels_for(2048, 65), "abcAC");
}

TEST(a_persistent_grid_has_only_resident_blocks) {
    memset(loaded, 0, sizeof loaded);
    for (int asked = 0; asked <= 4; asked++) {
        CudaKernelPlan plan = {"k", .grid_x = 1000, .grid_y.divisor = 1, .blocks_per_multiprocessor = asked};
        GpuKernel kernel;
        assert_true(gpu_load_kernel(&gpu, &plan, &kernel, &(Error){0}));
        assert_int_equal(kernel_grid(&kernel.plan, false, 1, 1, 10).x, asked ? 10 * min_of(asked, RESIDENT) : 1000);
    }
    Error error;
    assert_false(gpu_load_kernel(&gpu, &(CudaKernelPlan){"k", .shared_bytes = 200000}, &(GpuKernel){0}, &error));
    assert_contains(error.message, "does not fit");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_a_step_can_need_is_loaded),
        cmocka_unit_test(a_persistent_grid_has_only_resident_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
