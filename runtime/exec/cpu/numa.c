#include "runtime/exec/cpu/numa.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/base/numbers.h"

enum { PAGE_BYTES = 4096, PAGES_AT_ONCE = 1024 };

typedef struct Placement {
    const ModelPlan *plan;
    const char *matrices;
    int threads;
    Processor assigned[CPU_SETSIZE];
} Placement;

// Unlike mbind this does not split the mapping, of which a process may have only so many. A page that cannot move is
// just slower to read, so failures do not count.
static void place_matrix(const Placement *placement, const char *start, uint64_t bytes) {
    const void *pages[PAGES_AT_ONCE];
    int nodes[PAGES_AT_ONCE], results[PAGES_AT_ONCE];
    for (uint64_t offset = -(uintptr_t)start % PAGE_BYTES; offset < bytes;) {
        unsigned long count = 0;
        for (; count < PAGES_AT_ONCE && offset < bytes; count++, offset += PAGE_BYTES) {
            pages[count] = start + offset;
            nodes[count] = numa_node_of(placement->assigned, placement->threads, offset, bytes);
        }
        syscall(SYS_move_pages, 0, count, pages, nodes, results, MPOL_MF_MOVE);
    }
}

static void place_matrices(Worker *worker, void *context) {
    const Placement *placement = context;
    for (int index; (index = worker_claim(worker, placement->plan->matrix_count)) >= 0;) {
        const MatrixPlan *matrix = &placement->plan->matrices[index];
        if (!matrix->is_view) place_matrix(placement, placement->matrices + matrix->offset, matrix_image_bytes(matrix));
    }
}

static bool has_default_policy(void) {
    int mode;
    return syscall(SYS_get_mempolicy, &mode, NULL, 0UL, NULL, 0UL) == 0 && mode == MPOL_DEFAULT;
}

void numa_place_matrices(Team *team, const Topology *topology, int threads, const ModelPlan *plan,
                         const char *matrices) {
    Placement placement = {plan, matrices, .threads = threads};
    if (topology->is_numa && topology_assign(topology, threads, placement.assigned) && has_default_policy())
        team_run(team, place_matrices, &placement);
}
