#include "tests/sim/card.h"

#include <ctype.h>
#include <cuda.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_MULTIPROCESSORS = 1024, DEFAULT_TIMEOUT_SECONDS = 300 };

static const Card cards[] = {
    {75, "T4", 40, 1024, 16, 64, 16},
    {80, "A100", 108, 2048, 32, 163, 80},
    {86, "RTX 3090", 82, 1536, 16, 99, 24},
    {87, "Jetson AGX Orin", 16, 1536, 16, 163, 64},
    {89, "RTX 4090", 128, 1536, 24, 99, 24},
    {90, "H100", 132, 2048, 32, 227, 80},
    {100, "B200", 148, 2048, 32, 227, 180},
    {103, "B300", 148, 2048, 32, 227, 270},
    {110, "Jetson AGX Thor", 20, 1536, 24, 227, 128},
    {120, "RTX 5090", 170, 1536, 24, 99, 32},
    {121, "GB10", 48, 1536, 24, 99, 128},
};

Settings settings;
int current_device;

int arch_of(const char *name) {
    if (strncmp(name, "sm_", 3) != 0) return 0;
    char *suffix;
    int arch = strtol(name + 3, &suffix, 10);
    return !*suffix || !strcmp(suffix, "a") || !strcmp(suffix, "f") ? arch : 0;
}

bool card_runs(const Card *card, const char *target) {
    int arch = arch_of(target);
    if (!arch || arch > card->arch) return false;
    switch (target[strlen(target) - 1]) {
    case 'a': return arch == card->arch;
    case 'f': return arch / 10 == card->arch / 10;
    default: return true;
    }
}

// An empty variable counts as unset.
static const char *variable(const char *name) {
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

// Leaves `*number` alone when the variable is unset or wrong.
static bool read_number(const char *name, u64 *number) {
    const char *text = variable(name);
    if (!text) return true;
    char *end;
    u64 value = strtoull(text, &end, 10);
    if (*end || !isdigit((u8)*text)) {
        fprintf(stderr, "ingot-sim: %s is '%s', which is not a whole number\n", name, text);
        return false;
    }
    *number = value;
    return true;
}

static const Card *read_card(void) {
    const char *name = variable("INGOT_SIM_ARCH");
    if (!name) name = "sm_90a";
    for (size_t i = 0; i < COUNT_OF(cards); i++)
        if (cards[i].arch == arch_of(name)) return &cards[i];
    fprintf(stderr, "ingot-sim: INGOT_SIM_ARCH is '%s'; the cards are", name);
    for (size_t i = 0; i < COUNT_OF(cards); i++) fprintf(stderr, " sm_%d", cards[i].arch);
    fputc('\n', stderr);
    return NULL;
}

static bool read_count(const char *name, u64 *count, u64 most) {
    if (!read_number(name, count)) return false;
    if (*count && *count <= most) return true;
    fprintf(stderr, "ingot-sim: %s is not from 1 to %" PRIu64 "\n", name, most);
    return false;
}

static bool read_injection(const char *name, Injection *injection) {
    const char *text = variable(name);
    if (!text) return true;
    char *end;
    injection->device = strtoull(text, &end, 10);
    if (isdigit((u8)*text) && *end == ':' && isdigit((u8)end[1])) {
        injection->operation = strtoull(end + 1, &end, 10);
        injection->is_set = !*end;
    }
    if (!injection->is_set) fprintf(stderr, "ingot-sim: %s is '%s', which is not DEVICE:NUMBER\n", name, text);
    return injection->is_set;
}

int settings_driver_version(void) {
    u64 version = CUDA_VERSION;
    return read_number("INGOT_SIM_DRIVER_VERSION", &version) ? (int)version : 0;
}

int settings_nccl_version(int header_version) {
    u64 version = header_version;
    return read_number("INGOT_SIM_NCCL_VERSION", &version) ? (int)version : 0;
}

bool settings_read(void) {
    const Card *card = read_card();
    if (!card) return false;
    settings = (Settings){
        .card = card,
        .devices = 1,
        .timeout_seconds = DEFAULT_TIMEOUT_SECONDS,
        .memory_bytes = (u64)card->memory_gib << 30,
        .multiprocessors = card->multiprocessors,
        .counters_path = variable("INGOT_SIM_COUNTERS"),
        .only_kernels = variable("INGOT_SIM_ONLY"),
    };
    return read_number("INGOT_SIM_SEED", &settings.seed) &&
           read_count("INGOT_SIM_MULTIPROCESSORS", &settings.multiprocessors, MAX_MULTIPROCESSORS) &&
           read_count("INGOT_SIM_DEVICES", &settings.devices, MAX_DEVICES) &&
           read_number("INGOT_SIM_TIMEOUT", &settings.timeout_seconds) &&
           read_injection("INGOT_SIM_NCCL_FAIL", &settings.nccl_failure) &&
           read_injection("INGOT_SIM_NCCL_HANG", &settings.nccl_hang) && settings_nccl_version(1) &&
           read_number("INGOT_SIM_MEMORY_BYTES", &settings.memory_bytes) && settings_driver_version();
}
