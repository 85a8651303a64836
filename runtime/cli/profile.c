#include "runtime/cli/profile.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/backend.h"

static int kernel_count(const Profile *profile) {
    return profile_time_count(profile->model->device_plan);
}

static const char *kernel_name(const Profile *profile, int kernel) {
    const DevicePlan *plan = profile->model->device_plan;
    static const char *const others[1 + COLLECTIVE_KINDS] = {SAMPLE_KERNEL, [1 + COLLECTIVE_ALL_REDUCE] = "all_reduce",
                                                             [1 + COLLECTIVE_SEND] = "send",
                                                             [1 + COLLECTIVE_RECEIVE] = "receive"};
    return kernel < plan->kernel_count ? plan->kernel_names[kernel] : others[kernel - plan->kernel_count];
}

// The stand-in driver says so in its cards' names.
static bool is_simulated(const Profile *profile) {
    return strstr(profile->model->device_name, "(Simulated ") != NULL;
}

bool profile_open(Profile *profile, const Model *model, Error *error) {
    *profile = (Profile){.model = model};
    profile->prefill.times = calloc(kernel_count(profile), sizeof(KernelTime));
    profile->decode.times = calloc(kernel_count(profile), sizeof(KernelTime));
    return (profile->prefill.times && profile->decode.times) || FAIL(error, "out of memory");
}

void profile_close(Profile *profile) {
    free(profile->prefill.times);
    free(profile->decode.times);
}

static void print_phase(const Profile *profile, const char *name, PhaseProfile phase) {
    static const char outside[] = "outside kernels";
    int width = strlen(outside);
    double inside = 0;
    for (int i = 0; i < kernel_count(profile); i++) {
        width = max_of(width, strlen(kernel_name(profile, i)));
        inside += phase.times[i].seconds;
    }
    if (!inside) return;
    printf("\n%s%s, %s %s\n", name, profile->model->plan->parallel ? " of rank 0" : "",
           is_simulated(profile) ? "the simulator's own time and no GPU's, for" : "measured on",
           profile->model->device_name);
    printf("  %-*s  launches    total ms   us a launch   share\n", width, "kernel");
    for (int i = 0; i < kernel_count(profile); i++) {
        KernelTime time = phase.times[i];
        if (!time.launches) continue;
        printf("  %-*s  %8" PRId64 "  %10.3f  %12.1f  %5.1f%%\n", width, kernel_name(profile, i), time.launches,
               time.seconds * 1e3, time.seconds * 1e6 / time.launches, 100 * time.seconds / phase.seconds);
    }
    double rest = phase.seconds - inside;
    printf("  %-*s  %8s  %10.3f  %12s  %5.1f%%\n", width, outside, "", rest * 1e3, "", 100 * rest / phase.seconds);
}

void profile_print(const Profile *profile) {
    print_phase(profile, "prefill", profile->prefill);
    print_phase(profile, "decode", profile->decode);
}

// Kernels' names are identifiers, and need no escapes.
static void print_phase_json(const Profile *profile, const char *name, PhaseProfile phase) {
    printf(", \"%s\": {\"seconds\": %.6g, \"kernels\": [", name, phase.seconds);
    const char *separator = "";
    for (int i = 0; i < kernel_count(profile); i++) {
        KernelTime time = phase.times[i];
        if (!time.launches) continue;
        printf("%s{\"name\": \"%s\", \"launches\": %" PRId64 ", \"seconds\": %.6g, \"share\": %.6g}", separator,
               kernel_name(profile, i), time.launches, time.seconds, time.seconds / phase.seconds);
        separator = ", ";
    }
    printf("]}");
}

void profile_print_json(const Profile *profile) {
    printf(", \"profile\": {\"simulated\": %s", is_simulated(profile) ? "true" : "false");
    print_phase_json(profile, "prefill", profile->prefill);
    print_phase_json(profile, "decode", profile->decode);
    printf("}");
}
