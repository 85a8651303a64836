// Runs a warp. Lanes that diverge become separate paths; the path that is earliest in the kernel runs first, so paths
// meet again where their branches join. Where that is not enough, an op that needs more lanes waits for them.
#include "tests/sim/warp.h"

#include <stdarg.h>
#include <stdio.h>

#include "tests/sim/module.h"

enum { MAX_POLLS = 1 << 21 }; // a block; far more than any reduction makes, and about a second of spinning

#define FOUR_BITS(first) 1u << (first), 2u << (first), 4u << (first), 8u << (first)
const Mask lane_bits[LANES] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                               FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};

void warp_fault(const Warp *warp, int lane, CUresult status, const char *format, ...) {
    char message[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    Block *block = warp->block;
    const Kernel *kernel = block->launch->kernel;
    const u32 *size = block->launch->block;
    u32 thread = warp->index * LANES + lane;
    int line = warp->next[-1].line;
    SourceLine source = syntax_line(&kernel->module->syntax, line);
    fault(status, "kernel %s, PTX line %d, block (%u,%u,%u), thread (%u,%u,%u): %s\n    %.*s", kernel->function->name,
          line, block->id[0], block->id[1], block->id[2], thread % size[0], thread / size[0] % size[1],
          thread / size[0] / size[1], message, source.length, source.text);
    longjmp(block->abandon, 1);
}

static void interrupt(Warp *warp) {
    warp->stop = warp->block->ops;
}

static void park(Warp *warp, const Op *next, Mask lanes, bool blocked) {
    warp->active &= ~lanes;
    interrupt(warp);
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (path->next != next) continue;
        path->lanes |= lanes;
        path->blocked = false;
        return;
    }
    warp->paths[warp->path_count++] = (Path){next, lanes, blocked};
}

void warp_branch(Warp *warp, const Op *target, Mask lanes) {
    if (lanes == warp->active) warp->next = target;
    else park(warp, target, lanes, false);
}

void warp_exit(Warp *warp, Mask lanes) {
    warp->alive &= ~lanes;
    warp->active &= ~lanes;
    for (int i = 0; i < warp->path_count; i++) warp->paths[i].blocked = false; // they may have waited for these
    interrupt(warp);
}

bool warp_converge(Warp *warp, const Op *op, Mask lanes, Mask members) {
    if (lanes & ~members)
        warp_fault(warp, first_lane(lanes & ~members), CUDA_ERROR_ILLEGAL_INSTRUCTION,
                   "the thread is not in its own member mask 0x%08x", members);
    members &= warp->alive;
    if (members == lanes) return true;
    if (warp->active != lanes) park(warp, warp->next, warp->active & ~lanes, false); // those the guard left out
    park(warp, op, lanes, true);
    return false;
}

void warp_suspend(Warp *warp, WarpState state) {
    warp->state = state;
    interrupt(warp);
}

void warp_poll(Warp *warp, const Op *op, Mask lanes) {
    if (++warp->block->polls > MAX_POLLS)
        warp_fault(warp, first_lane(lanes), CUDA_ERROR_LAUNCH_TIMEOUT,
                   "deadlock: the block spins at line %d, but no other block is bound to run meanwhile", op->line);
    warp_suspend(warp, YIELDED);
}

// Every path is blocked. Only bar.warp.sync may be met at different instructions; this lets such paths go on.
static void resolve_standoff(Warp *warp) {
    Mask synchronizing = 0;
    for (int i = 0; i < warp->path_count; i++)
        if (warp->paths[i].next->run == synchronize_lanes) synchronizing |= warp->paths[i].lanes;
    bool resolved = false;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++) {
        if (!(path->lanes & synchronizing)) continue;
        Mask members = operand_of(warp, path->next, 0)->u32[first_lane(path->lanes)];
        if (members & warp->alive & ~synchronizing) continue;
        *path = (Path){path->next + 1, path->lanes, false};
        resolved = true;
    }
    if (resolved) {
        order_lanes(warp);
        return;
    }
    const Path *first = &warp->paths[0], *other = &warp->paths[warp->path_count - 1];
    warp->next = first->next + 1;
    warp_fault(warp, first_lane(first->lanes), CUDA_ERROR_LAUNCH_FAILED,
               "divergent warp: lanes 0x%08x wait here for lanes 0x%08x, which wait at line %d", first->lanes,
               other->lanes, other->next->line);
}

static Path *earliest_ready_path(Warp *warp) {
    Path *earliest = NULL;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (!path->blocked && (!earliest || path->next < earliest->next)) earliest = path;
    return earliest;
}

static void choose_path(Warp *warp) {
    if (warp->active) park(warp, warp->next, warp->active, false);
    Path *chosen;
    while (!(chosen = earliest_ready_path(warp))) resolve_standoff(warp);
    warp->next = chosen->next;
    warp->active = chosen->lanes;
    *chosen = warp->paths[--warp->path_count];

    warp->stop = warp->block->ops + warp->block->launch->kernel->ops.count;
    for (Path *path = warp->paths; path < warp->paths + warp->path_count; path++)
        if (path->next > warp->next && path->next < warp->stop) warp->stop = path->next;
}

ALWAYS_INLINE void run(Warp *warp, bool counting, bool watching) {
    const u8 *registers = warp->registers;
    for (warp->state = RUNNING; warp->state == RUNNING && warp->alive;) {
        choose_path(warp);
        do {
            const Op *op = warp->next++;
            Mask lanes = warp->active & (((const Register *)(registers + op->guard))->predicate ^ op->guard_flip);
            if (lanes && counting) flight_use_operands(warp, op);
            if (lanes && watching && warp->products.pending.count) warpgroup_check_operands(warp, op);
            if (lanes) op->run(warp, op, lanes);
        } while (warp->next < warp->stop);
    }
    if (!warp->alive) warp->state = EXITED;
}

void warp_run(Warp *warp) {
    if (settings.counters_path) run(warp, true, true);
    else if (warp->block->launch->kernel->has_warpgroup_products) run(warp, false, true);
    else run(warp, false, false);
}
