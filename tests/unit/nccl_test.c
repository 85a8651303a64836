// runtime/exec/cuda/nccl.h declares NCCL's API without its header. This holds it against the real one.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <nccl.h>

#include "runtime/exec/cuda/nccl.h"

// An enumeration without negative values is compatible with unsigned.
static void functions_have_the_headers_types(void **state) {
    (void)state;
#define CommunicatorId ncclUniqueId
#define CommunicatorConfig ncclConfig_t
#define CHECK(name, ...)                                                                                               \
    if (!__builtin_types_compatible_p(__typeof__(nccl##name), unsigned(__VA_ARGS__))) fail_msg("nccl%s differs", #name);
    NCCL_FUNCTIONS(CHECK)
#undef CHECK
#undef CommunicatorConfig
#undef CommunicatorId
    Nccl nccl;
    assert_true(__builtin_types_compatible_p(__typeof__(&ncclGetErrorString), __typeof__(nccl.GetErrorString)));
    assert_true(__builtin_types_compatible_p(__typeof__(&ncclGetLastError), __typeof__(nccl.GetLastError)));
}

static void constants_have_the_headers_values(void **state) {
    (void)state;
    assert_int_equal(LEAST_NCCL, NCCL_VERSION(2, 26, 0));
    assert_int_equal(CALL_IN_PROGRESS, ncclInProgress);
    assert_int_equal(ELEMENTS_F32, ncclFloat32);
    assert_int_equal(REDUCE_BY_SUM, ncclSum);
    assert_int_equal(sizeof(CommunicatorId), sizeof(ncclUniqueId));
}

static void the_config_is_the_start_of_the_headers(void **state) {
    (void)state;
    CommunicatorConfig ours = NON_BLOCKING_CONFIG;
    ncclConfig_t theirs = NCCL_CONFIG_INITIALIZER;
    theirs.size = offsetof(ncclConfig_t, minCTAs);
    theirs.version = NCCL_VERSION(2, 14, 0);
    theirs.blocking = 0;
    assert_int_equal(sizeof ours, theirs.size);
    assert_memory_equal(&ours, &theirs, sizeof ours);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_have_the_headers_types),
        cmocka_unit_test(constants_have_the_headers_values),
        cmocka_unit_test(the_config_is_the_start_of_the_headers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
