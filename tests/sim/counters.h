// What ran, counted by kernel name and by device, and written as JSON when the library is unloaded.
#pragma once

#include "tests/sim/memory/heap.h"

// A request is one warp's execution of one memory instruction.
#define KERNEL_COUNTERS(X)                                                                                             \
    X(launches)                                                                                                        \
    X(programmatic_launches)                                                                                           \
    X(blocks)                                                                                                          \
    X(global_bytes_read)                                                                                               \
    X(global_bytes_written)                                                                                            \
    X(global_requests)                                                                                                 \
    X(global_sectors)                                                                                                  \
    X(shared_requests)                                                                                                 \
    X(bank_conflicts)                                                                                                  \
    X(main_loop_bank_conflicts)                                                                                        \
    X(loading_blocks)                                                                                                  \
    X(mean_bytes_in_flight)                                                                                            \
    X(most_bytes_in_flight)                                                                                            \
    X(bulk_copies)                                                                                                     \
    X(tensor_copies)                                                                                                   \
    X(warpgroup_instructions)                                                                                          \
    X(matrix_instructions)                                                                                             \
    X(atomics)

// One allocation's share of global_bytes_read.
typedef struct AllocationReads {
    u64 serial, allocation_bytes, bytes_read, sectors;
    u64 distinct_bytes;                // the sectors that each launch read, once each
    u64 block_bytes, most_block_bytes; // of the running block, and of the one that read most
} AllocationReads;

typedef struct Counters {
    char *kernel_name;
    u32 max_grid[3];
#define DECLARE_COUNTER(name) u64 name;
    KERNEL_COUNTERS(DECLARE_COUNTER)
#undef DECLARE_COUNTER
    ARRAY(AllocationReads) reads;
} Counters;

// The counters outlive the module, and kernels of one name share them.
Counters *counters_for(const char *kernel_name);

// When the library is unloaded.
void counters_write(void);
void counters_release(void);

// These three count for the current device.
void counters_add_launch(Counters *counters);
void counters_add_collective(const char *name, u64 bytes, bool is_in_graph);
void counters_note_memory(void); // after an allocation

void counters_add_read(Counters *counters, const Allocation *allocation, u32 bytes, u32 sectors);
void counters_add_first_read(Counters *counters, const Allocation *allocation); // of a sector, in a launch
void counters_end_block(Counters *counters);
void counters_add_graph(void); // one that was instantiated
void counters_add_graph_launch(void);
void counters_add_host_copy(void);
void counters_add_transfer(bool is_to_host, u64 bytes);
void counters_add_overlapped_wait(void); // for an event that has more work queued behind it
