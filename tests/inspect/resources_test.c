// The assembler's log, with the spills that none of the shipped kernels has.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "compiler/inspect/reporter.h"

static const char log_text[] =
    "ptxas info    : Compiling entry function 'k01_up_proj' for 'sm_80'\n"
    "ptxas info    : Function properties for k01_up_proj\n"
    "    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads\n"
    "ptxas info    : Used 30 registers, used 0 barriers, 392 bytes cmem[0]\n"
    "ptxas info    : Compiling entry function 'k01_up' for 'sm_80'\n"
    "ptxas info    : Function properties for k01_up\n"
    "ptxas         .     136 bytes stack frame, 204 bytes spill stores, 312 bytes spill loads\n"
    "ptxas info    : Used 255 registers, used 1 barriers, 1024 bytes smem\n";

static void expect(const char *kernel, const char *want) {
    Arena arena = {0};
    CudaTarget targets[] = {{.name = "sm_80"}, {.name = "compute_80"}};
    const CudaModule modules[] = {{.log = log_text}, {.log = ""}};
    Reporter reporter = {&arena, .model = &(ModelSource){.targets = {targets, 2, 2}}, modules};
    json_t *found = report_resources(&reporter, kernel);
    assert_string_equal(json_text(&arena, found, JSON_COMPACT), want);
    json_decref(found);
    arena_free(&arena);
}

static void a_kernel_gets_its_own_figures(void **state) {
    (void)state;
    expect("k01_up", "{\"sm_80\":{\"registers\":255,\"static_shared_bytes\":1024,\"stack_bytes\":136,"
                     "\"spill_store_bytes\":204,\"spill_load_bytes\":312}}");
    expect("k01_up_proj", "{\"sm_80\":{\"registers\":30,\"static_shared_bytes\":0,\"stack_bytes\":0,"
                          "\"spill_store_bytes\":0,\"spill_load_bytes\":0}}");
    expect("k02_absent", "{}");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_kernel_gets_its_own_figures)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
