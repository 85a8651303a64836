// The cards that the simulator plays, and the other settings that it takes from the environment.
#pragma once

#include "tests/sim/support.h"

// Limits that every card shares.
enum {
    MAX_BLOCK_THREADS = 1024,
    MAX_BLOCK_Z = 64,
    MAX_GRID_X = INT32_MAX,
    MAX_GRID_YZ = 65535,
    MAX_PARAMETER_BYTES = 32764,
    DEFAULT_SHARED_BYTES = 48 << 10, // a kernel must opt in to more
    RESERVED_SHARED_BYTES = 1 << 10, // what the system takes of each block
    FIRST_DEPENDENT_LAUNCH_ARCH = 90,
};

enum { MAX_DEVICES = 32 };

typedef struct Card {
    int arch; // 10 * major + minor
    char name[16];
    int multiprocessors;
    int multiprocessor_threads, multiprocessor_blocks;
    int block_shared_kib; // after opting in
    int memory_gib;
} Card;

// One of a device's NCCL operations, counted from 1. 0 is the initialization of its communicators.
typedef struct Injection {
    bool is_set;
    u64 device, operation;
} Injection;

typedef struct Settings {
    const Card *card;
    u64 devices; // all alike
    u64 seed;
    u64 memory_bytes;
    u64 multiprocessors;
    const char *counters_path; // NULL: count nothing that costs time
    const char *only_kernels;  // NULL, or the names of those that run; fresh memory then holds zeros
    u64 timeout_seconds;       // for a rank that waits while nothing runs
    Injection nccl_failure, nccl_hang;
} Settings;

extern Settings settings;

// The device that the holder of the library's lock works on: that of its context, or of the stream that it runs.
extern int current_device;

// Fills `settings`, or says on standard error what is wrong with the environment.
bool settings_read(void);

// As cuDriverGetVersion gives it, which may be asked before cuInit.
int settings_driver_version(void);

// Likewise for ncclGetVersion. 0 if the setting is wrong.
int settings_nccl_version(int header_version);

// Whether the card can run PTX whose .target is, say, "sm_90a".
bool card_runs(const Card *card, const char *target);

// 90 for "sm_90a"; 0 for anything that is not an architecture.
int arch_of(const char *name);
