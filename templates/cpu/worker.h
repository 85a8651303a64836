// What the runtime gives a CPU kernel. Every thread of a team runs every kernel, and takes its own share of the work.
#pragma once

#include <stdatomic.h>
#include <stddef.h>

enum {
    CACHE_LINE = 64,
    MAX_TILE_ROWS = 12, // the most rows that a product keeps in registers
};

typedef struct Barrier {
    _Alignas(CACHE_LINE) atomic_uint arrived;
    atomic_uint round;
    atomic_uint sleepers;
    _Alignas(CACHE_LINE) atomic_int next_task; // zero after each round
} Barrier;

typedef struct Worker {
    _Alignas(CACHE_LINE) int index;
    int count;
    int patience; // how often to look at the barrier before sleeping
    Barrier *barrier;
    void *shared; // the team's room for a product's input: STEP_ROWS + MAX_TILE_ROWS rows of float32
    void *own;    // this thread's: MAX_TILE_ROWS + 2 rows
} Worker;

// A grouped product's workspace: its tables, and then its staged rows, with each member's padded to whole tiles.
static inline size_t grouped_table_bytes(int rows, int members) {
    return (sizeof(int) * (rows + 5 * (members + 2)) / CACHE_LINE + 1) * CACHE_LINE;
}

static inline size_t grouped_room_bytes(int rows, int members, int columns) {
    size_t padding = (size_t)(members < rows ? members : rows) * MAX_TILE_ROWS;
    return grouped_table_bytes(rows, members) + sizeof(float) * (rows + padding) * columns;
}

// Returns once every thread of the team has called it.
void worker_wait(Worker *worker);

// Hands out 0, 1, 2, ... to whichever thread asks first, until the next wait.
static inline int worker_next_task(Worker *worker) {
    return atomic_fetch_add_explicit(&worker->barrier->next_task, 1, memory_order_relaxed);
}

typedef struct Share {
    int begin, end;
} Share;

// This thread's part of `count` equal tasks.
static inline Share worker_share(const Worker *worker, int count) {
    return (Share){(long)count * worker->index / worker->count, (long)count * (worker->index + 1) / worker->count};
}
