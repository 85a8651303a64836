// What the runtime gives a CPU kernel. Every thread of a team runs every kernel, and takes its own share of the work.
// A kernel begins with a wait for the one before it, so that a product can fetch its weights meanwhile. The count of
// threads may change from one kernel to the next.
#pragma once

#include <stdatomic.h>
#include <stddef.h>

enum {
    CACHE_LINE = 64,
    TILE_FLOAT_ROWS = 16, // the most memory that a tile of a product's input takes, in rows of float32
};

// How many tasks have been taken from one thread's share. Rounds use the two counts in turn.
typedef struct Claims {
    _Alignas(CACHE_LINE) atomic_int taken[2];
} Claims;

// How a thread reads weights for a single row: so many panels side by side, each fetched so far ahead.
typedef struct Streaming {
    int streams, prefetch_bytes;
} Streaming;

typedef struct Worker {
    _Alignas(CACHE_LINE) int index;
    int count;
    Claims *claims; // one for each thread
    unsigned round; // how often this thread has waited in this job
    int emptied;    // shares that this thread has found no more tasks in, from its own on
    void *shared;   // the team's buffer for a product's input: CPU_STEP_ROWS + TILE_FLOAT_ROWS rows of float32
    void *own;      // this thread's: TILE_FLOAT_ROWS + 2 rows

    Streaming streaming; // what suits this processor
} Worker;

// A grouped product's workspace: its tables, and then its staged rows, with each member's padded to whole tiles.
static inline size_t grouped_table_bytes(int rows, int members) {
    return (sizeof(int) * (rows + 5 * (members + 2)) / CACHE_LINE + 1) * CACHE_LINE;
}

static inline size_t grouped_workspace_bytes(int rows, int members, int columns) {
    size_t padding = (size_t)(members < rows ? members : rows) * TILE_FLOAT_ROWS;
    return grouped_table_bytes(rows, members) + sizeof(float) * (rows + padding) * columns;
}

// For softmaxes over a stretch of context each: about 900 with heads of 128. A step that has more shares out none.
enum { ATTENTION_WORKSPACE_BYTES = 4256 << 10 };

// Returns once every thread of the team has called it. Until then it fetches some of `bytes` from `wanted`.
void worker_wait_fetching(Worker *worker, const char *wanted, size_t bytes);

static inline void worker_wait(Worker *worker) {
    worker_wait_fetching(worker, NULL, 0);
}

typedef struct Share {
    int begin, end;
} Share;

static inline Share share_of(int thread, int threads, int count) {
    return (Share){(long)count * thread / threads, (long)count * (thread + 1) / threads};
}

// This thread's part of `count` equal tasks.
static inline Share worker_share(const Worker *worker, int count) {
    return share_of(worker->index, worker->count, count);
}

// One of `count` tasks that nobody has taken since the last wait, or -1. They come from this thread's share in order,
// and then from its next few neighbours', so that a slow core holds up nobody.
static inline int worker_claim(Worker *worker, int count) {
    enum { MOST_SHARES = 4 };
    for (; worker->emptied < worker->count && worker->emptied < MOST_SHARES; worker->emptied++) {
        int owner = (worker->index + worker->emptied) % worker->count;
        Share share = share_of(owner, worker->count, count);
        int task = share.begin +
                   atomic_fetch_add_explicit(&worker->claims[owner].taken[worker->round % 2], 1, memory_order_relaxed);
        if (task < share.end) return task;
    }
    return -1;
}
