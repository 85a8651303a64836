// Keeps weights on the NUMA node of the threads that read them.
#pragma once

#include "runtime/base/team.h"
#include "runtime/exec/plan.h"

// The node for a byte of a matrix: that of the worker whose share it is in. `assigned` is from topology_assign.
static inline int numa_node_of(const Processor *assigned, int threads, uint64_t offset, uint64_t bytes) {
    return assigned[offset * threads / bytes].node;
}

// Moves the pages of the plan's matrices to the nodes of `threads` workers. A file's pages are moved within the page
// cache, so the next run finds them in place. Those that another process maps too stay, as do all if the user has set
// a memory policy.
void numa_place_matrices(Team *team, const Topology *topology, int threads, const ModelPlan *plan,
                         const char *matrices);
