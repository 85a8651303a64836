#include "runtime/exec/weight_watch.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "runtime/base/numbers.h"
#include "runtime/base/team.h"

struct WeightWatch {
    const Image *image;
    Section matrices;
    const uint64_t *checksums;
    size_t block_count;
    int threads;

    pthread_mutex_t lock; // for all below
    FileStamp checked;    // from before the last check
    Error failure;        // empty until there is one
    bool is_left_out[];   // by block
};

// Returns a stamp that any write from now on will change. A write stamps the file before it copies its bytes, and by a
// clock that may tick only every 10 ms, so this waits for the tick and for a write that is under way.
static FileStamp settled_stamp(const Image *image) {
    enum { TICK_NS = 10000000 };
    FileStamp stamp = file_stamp_of(image->descriptor);
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    int64_t age_ns = now.tv_sec * INT64_C(1000000000) + now.tv_nsec - stamp.changed_ns;
    if (llabs(age_ns) < TICK_NS) nanosleep(&(struct timespec){.tv_nsec = TICK_NS}, NULL);
    lseek(image->descriptor, 0, SEEK_DATA); // takes the lock that a writer holds
    return stamp;
}

WeightWatch *weight_watch_open(const Image *executable, const Image *weights, int threads, Error *error) {
    Section matrices = image_find(weights, SECTION_MATRICES), blocks;
    if (!image_read(executable, SECTION_MATRIX_BLOCKS, &blocks, error)) return NULL;
    size_t block_count = divide_up(matrices.size, IMAGE_BLOCK_BYTES);
    if (blocks.size != block_count * sizeof(uint64_t))
        return error_set(error, "this executable is damaged: its weights do not belong to its checksums"), NULL;
    WeightWatch *watch = calloc(1, sizeof *watch + block_count * sizeof(bool));
    if (!watch) return error_set(error, "out of memory"), NULL;
    *watch = (WeightWatch){weights,
                           matrices,
                           (const uint64_t *)blocks.bytes,
                           block_count,
                           threads,
                           .lock = PTHREAD_MUTEX_INITIALIZER,
                           .checked = settled_stamp(weights)};
    madvise((void *)matrices.bytes, matrices.size, MADV_HUGEPAGE); // where the file system can
    return watch;
}

static size_t first_block(const MatrixPlan *matrix) {
    return matrix->offset / IMAGE_BLOCK_BYTES;
}

static size_t end_block(const MatrixPlan *matrix) {
    return divide_up(matrix->offset + matrix_image_bytes(matrix), IMAGE_BLOCK_BYTES);
}

void weight_watch_narrow(WeightWatch *watch, const ModelPlan *plan) {
    for (size_t block = 0; block < watch->block_count; block++) watch->is_left_out[block] = true;
    for (const MatrixPlan *matrix = plan->matrices; matrix < plan->matrices + plan->matrix_count; matrix++)
        for (size_t block = first_block(matrix); block < end_block(matrix); block++) watch->is_left_out[block] = false;
}

void weight_watch_close(WeightWatch *watch) {
    free(watch);
}

// Checking

typedef struct Check {
    const WeightWatch *watch;
    atomic_size_t next_block; // they are taken in order, as a disk gives them fastest
    atomic_bool found_damage;
} Check;

static size_t block_bytes(const WeightWatch *watch, size_t block) {
    return min_of(IMAGE_BLOCK_BYTES, watch->matrices.size - block * IMAGE_BLOCK_BYTES);
}

// Xxhash's SSE2 code keeps up with two thirds of the bytes that a core can read, so it is not chosen by the processor.
static bool is_block_whole(const WeightWatch *watch, size_t block, const void *bytes) {
    return XXH3_64bits(bytes, block_bytes(watch, block)) == watch->checksums[block];
}

static bool is_mapped_block_whole(const WeightWatch *watch, size_t block) {
    return is_block_whole(watch, block, watch->matrices.bytes + block * IMAGE_BLOCK_BYTES);
}

static void check_blocks(Worker *worker, void *context) {
    (void)worker;
    Check *check = context;
    const WeightWatch *watch = check->watch;
    for (size_t block; !check->found_damage && (block = check->next_block++) < watch->block_count;)
        if (!watch->is_left_out[block] && !is_mapped_block_whole(watch, block)) check->found_damage = true;
}

// False if it could not be done.
static bool run_check(Check *check, Error *error) {
    Team *team = team_start(min_of(check->watch->threads, check->watch->block_count), NULL, NULL, 0, error);
    if (!team) return false;
    team_run(team, check_blocks, check);
    team_stop(team);
    return true;
}

bool weight_watch_check(WeightWatch *watch, Error *error) {
    Check check = {.watch = watch};
    return !watch || (run_check(&check, error) &&
                      (!check.found_damage || image_fail_as_damaged(watch->image, SECTION_MATRICES, error)));
}

bool weight_watch_include(WeightWatch *watch, const MatrixPlan *matrix, Error *error) {
    if (!watch) return true;
    bool is_whole = true;
    for (size_t block = first_block(matrix); is_whole && block < end_block(matrix); block++) {
        pthread_mutex_lock(&watch->lock); // for one block, so that steps go on
        is_whole = !watch->is_left_out[block] || is_mapped_block_whole(watch, block);
        if (is_whole) watch->is_left_out[block] = false;
        pthread_mutex_unlock(&watch->lock);
    }
    return is_whole || image_fail_as_damaged(watch->image, SECTION_MATRICES, error);
}

// Not through the mapping, whose page faults would cost more than the copy.
bool weight_watch_read(const WeightWatch *watch, size_t block, void *to, Error *error) {
    const Image *image = watch->image;
    uint64_t offset = watch->matrices.bytes - image->file.bytes + block * IMAGE_BLOCK_BYTES;
    bool is_read = file_read_at(image->descriptor, to, block_bytes(watch, block), offset);
    if (!is_read && errno != ENODATA) return FAIL(error, "cannot read %s: %s", image->path, strerror(errno));
    return (is_read && is_block_whole(watch, block, to)) || image_fail_as_damaged(image, SECTION_MATRICES, error);
}

// Changes

static void fail_as_changed(WeightWatch *watch) {
    error_set(&watch->failure,
              "%s changed under the running model, or can no longer be read; start again, and replace such a file "
              "with 'mv', never by writing to it",
              watch->image->path);
}

static bool is_sound(const WeightWatch *watch, Error *error) {
    if (*watch->failure.message) *error = watch->failure;
    return !*watch->failure.message;
}

static void check_again(WeightWatch *watch) {
    const Image *image = watch->image;
    watch->checked = settled_stamp(image);
    Check check = {watch, .found_damage = watch->checked.size != image->file.size};
    if (run_check(&check, &watch->failure) &&
        (check.found_damage || !image_verify_others(image, SECTION_MATRICES, &(Error){0})))
        fail_as_changed(watch);
}

// Checksums cannot tell what was read before a second write undid the first. But a write sets the time of modification
// alone, where `touch` sets that of access with it.
static bool shows_write(FileStamp before, FileStamp after) {
    return after.modified_ns != before.modified_ns && after.modified_ns != after.accessed_ns;
}

static bool look(WeightWatch *watch, FileStamp *stamp, bool has_read, Error *error) {
    if (!watch) return true;
    pthread_mutex_lock(&watch->lock);
    FileStamp now = file_stamp_of(watch->image->descriptor);
    if (mapping_guard_has_faulted(watch->image->guard) || (has_read && shows_write(*stamp, now)))
        fail_as_changed(watch);
    if (!*watch->failure.message && file_stamps_differ(now, watch->checked)) check_again(watch);
    *stamp = watch->checked;
    bool ok = is_sound(watch, error);
    pthread_mutex_unlock(&watch->lock);
    return ok;
}

bool weight_watch_begin(WeightWatch *watch, FileStamp *stamp, Error *error) {
    return look(watch, stamp, false, error);
}

bool weight_watch_end(WeightWatch *watch, FileStamp stamp, Error *error) {
    return look(watch, &stamp, true, error);
}
