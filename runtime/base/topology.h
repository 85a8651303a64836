// The processors that a process may use, and which of them work on what.
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum ProcessorKind {
    PERFORMANCE_CORE,
    EFFICIENCY_CORE,
    SIBLING_THREAD, // of a core that has another among them
    PROCESSOR_KINDS,
} ProcessorKind;

typedef struct Processor {
    int16_t id, node, kind;
} Processor;

typedef struct Topology {
    bool is_numa; // the machine has several nodes, although these processors may be on one
    int count;
    Processor processors[CPU_SETSIZE]; // by node, then by kind, then by id
} Topology;

// `devices` is /sys/devices. Where it says nothing, a processor is a performance core on node 0.
void topology_read(Topology *topology, const char *devices, const cpu_set_t *allowed);

// For ranks that share the processors: keeps one of so many equal parts of each kind.
void topology_keep_part(Topology *topology, int part, int parts);

// How many of `threads` should decode: one for each performance core.
int topology_decoding_threads(const Topology *topology, int threads);

// Fills in a processor for each worker of a team that takes them all, or all performance cores. A node's workers are
// neighbours, so its part of every matrix is the same in both cases. Any other team is left to the scheduler, which
// knows what else runs there, and then the result is false.
bool topology_assign(const Topology *topology, int threads, Processor *assigned);
