// Stored matrices go up in rounds, each a run of the image's checksummed blocks. Threads read the blocks into pinned
// buffers, check them there and queue their copies to a window on the card. Then kernels unpack the panels that are
// whole. All that is one stream, on which the card works while the threads read the next round. Blocks that
// hold only other ranks' matrices are passed over.
//
//     staging:  [ the start of a panel that the last round cut | window ]
#include "runtime/exec/cuda/upload.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "runtime/base/clock.h"
#include "runtime/base/team.h"
#include "runtime/exec/cuda/advice.h"
#include "runtime/exec/parallel/transport.h"
#include "templates/cuda/service.h"

enum {
    MAX_READERS = 16, // each moves some GB/s, so these fill any PCIe link
    READER_BUFFERS = 2,
    READER_BLOCKS = 4, // in a round
};

// It fills one buffer while the card copies another.
typedef struct Reader {
    Event copied[READER_BUFFERS];
    unsigned blocks_read;
    Error error;
} Reader;

typedef struct Upload {
    const Gpu *gpu;
    Model *model;
    Function kernel; // draw, or unpack
    Stream stream;

    MatrixPlan *matrices; // the rank's, but for views, in the order of the file
    int matrix_count;
    uint8_t *wanted; // a bit for each block that any of them overlaps

    uint64_t carry_bytes, window_bytes; // the two parts of `staging`
    DevicePointer staging;
    void *pinned; // [reader_count][READER_BUFFERS][IMAGE_BLOCK_BYTES]
    int reader_count;
    Reader readers[MAX_READERS];

    uint64_t begin, end; // the round's bytes among the matrices
    _Atomic uint64_t next;
    int matrix, panel; // the first that is not unpacked
} Upload;

// Fills some panels of a matrix. `from` is 0 to draw them.
static bool fill_panels(const Upload *upload, const MatrixPlan *matrix, int first, int panels, DevicePointer from,
                        Error *error) {
    DevicePointer to = upload->gpu->matrices + matrix->device_offset + first * device_panel_bytes(matrix->layout);
    UploadArguments arguments = {(void *)to,     (void *)from,        panel_bytes(matrix->layout),
                                 matrix->layout, panels * PANEL_ROWS, matrix->seed};
    LaunchConfig config = {{matrix->layout.columns / COLUMN_UNIT, min_of(panels, 32), 1},
                           {SERVICE_THREADS, 1, 1},
                           .stream = upload->stream};
    return gpu_launch(upload->gpu, upload->kernel, config, false, &arguments, error);
}

static bool draw_matrices(const Upload *upload, Error *error) {
    for (const MatrixPlan *matrix = upload->matrices; matrix < upload->matrices + upload->matrix_count; matrix++)
        if (!fill_panels(upload, matrix, 0, matrix->rows / PANEL_ROWS, 0, error)) return false;
    return true;
}

// Stored matrices

// Where the byte at `offset` among the matrices lies during this round.
static DevicePointer staged(const Upload *upload, uint64_t offset) {
    return upload->staging + upload->carry_bytes + offset - upload->begin;
}

static bool send_block(const Upload *upload, Reader *reader, char *buffers, uint64_t offset) {
    const Driver *driver = &upload->gpu->driver;
    size_t turn = reader->blocks_read++ % READER_BUFFERS, size = min_of(IMAGE_BLOCK_BYTES, upload->end - offset);
    char *buffer = buffers + turn * IMAGE_BLOCK_BYTES;
    Error *error = &reader->error;
    return CUDA(driver, error, EventSynchronize, reader->copied[turn]) &&
           weight_watch_read(upload->model->watch, offset / IMAGE_BLOCK_BYTES, buffer, error) &&
           CUDA(driver, error, MemcpyHtoDAsync, staged(upload, offset), buffer, size, upload->stream) &&
           CUDA(driver, error, EventRecord, reader->copied[turn], upload->stream);
}

// Blocks are taken in order, as a disk gives them fastest.
static void send_blocks(Worker *worker, void *context) {
    Upload *upload = context;
    Reader *reader = &upload->readers[worker->index];
    bool ok = CUDA(&upload->gpu->driver, &reader->error, CtxSetCurrent, upload->gpu->context);
    for (uint64_t offset; ok && (offset = atomic_fetch_add(&upload->next, IMAGE_BLOCK_BYTES)) < upload->end;)
        ok = !bitset_has(upload->wanted, offset / IMAGE_BLOCK_BYTES) || send_block(upload, reader, worker->own, offset);
}

// What has come of the first panel that is not whole moves ahead of the window, where the next round continues it.
static bool unpack_round(Upload *upload, Error *error) {
    for (; upload->matrix < upload->matrix_count; upload->matrix++, upload->panel = 0) {
        const MatrixPlan *matrix = &upload->matrices[upload->matrix];
        uint64_t stride = panel_bytes(matrix->layout), start = matrix->offset + upload->panel * stride;
        if (start >= upload->end) break;
        int left = matrix->rows / PANEL_ROWS - upload->panel, whole = min_of(left, (upload->end - start) / stride);
        if (whole && !fill_panels(upload, matrix, upload->panel, whole, staged(upload, start), error)) return false;
        upload->panel += whole;
        if (whole == left) continue;
        uint64_t cut = upload->end - start - whole * stride;
        return !cut || CUDA(&upload->gpu->driver, error, MemcpyDtoDAsync, staged(upload, upload->begin) - cut,
                            staged(upload, upload->end) - cut, cut, upload->stream);
    }
    return true;
}

static bool send_round(Upload *upload, Team *team, Error *error) {
    upload->next = upload->begin = upload->end;
    upload->end = min_of(upload->begin + upload->window_bytes, upload->model->matrices.size);
    team_run(team, send_blocks, upload);
    for (const Reader *reader = upload->readers; reader < upload->readers + upload->reader_count; reader++)
        if (*reader->error.message) return *error = reader->error, false;
    return unpack_round(upload, error);
}

static bool send_matrices(Upload *upload, Error *error) {
    const Driver *driver = &upload->gpu->driver;
    size_t own_bytes = (size_t)READER_BUFFERS * IMAGE_BLOCK_BYTES;
    if (!CUDA(driver, error, MemAllocHost, &upload->pinned, upload->reader_count * own_bytes)) return false;
    for (Reader *reader = upload->readers; reader < upload->readers + upload->reader_count; reader++)
        for (int i = 0; i < READER_BUFFERS; i++)
            if (!CUDA(driver, error, EventCreate, &reader->copied[i], EVENT_UNTIMED)) return false;
    Team *team = team_start(upload->reader_count, NULL, upload->pinned, own_bytes, error);
    bool ok = team != NULL;
    Transport *transport = upload->model->transport;
    while (ok && upload->matrix < upload->matrix_count)
        ok = (!transport || transport->check(transport, error)) && send_round(upload, team, error);
    team_stop(team);
    return ok;
}

static int compare_offsets(const void *a, const void *b) {
    uint64_t first = ((const MatrixPlan *)a)->offset, second = ((const MatrixPlan *)b)->offset;
    return (first > second) - (first < second);
}

static bool list_matrices(Upload *upload, Error *error) {
    const ModelPlan *plan = upload->model->plan;
    upload->matrices = malloc(max_of(plan->matrix_count, 1) * sizeof(MatrixPlan));
    upload->wanted = calloc(bitset_bytes(plan->matrix_bytes / IMAGE_BLOCK_BYTES + 1), 1);
    if (!upload->matrices || !upload->wanted) return FAIL(error, "out of memory");
    for (const MatrixPlan *matrix = plan->matrices; matrix < plan->matrices + plan->matrix_count; matrix++) {
        if (matrix->is_view) continue;
        upload->matrices[upload->matrix_count++] = *matrix;
        uint64_t end = matrix->offset + matrix->rows / PANEL_ROWS * panel_bytes(matrix->layout);
        for (int block = matrix->offset / IMAGE_BLOCK_BYTES; block < divide_up(end, IMAGE_BLOCK_BYTES); block++)
            bitset_put(upload->wanted, block, true);
    }
    qsort(upload->matrices, upload->matrix_count, sizeof(MatrixPlan), compare_offsets);
    return true;
}

// A window holds any panel, so that a cut one never moves onto itself.
static void plan_staging(Upload *upload, int threads) {
    const ModelPlan *plan = upload->model->plan;
    int64_t widest = 0, all = upload->model->matrices.size;
    for (int i = 0; i < plan->matrix_count; i++) widest = max_of(widest, panel_bytes(plan->matrices[i].layout));
    upload->reader_count = min_of(min_of(threads, MAX_READERS), divide_up(all, IMAGE_BLOCK_BYTES));
    int64_t blocks = max_of((int64_t)upload->reader_count * READER_BLOCKS, divide_up(widest, IMAGE_BLOCK_BYTES));
    upload->window_bytes = min_of(blocks * IMAGE_BLOCK_BYTES, all);
    upload->carry_bytes = blocks * IMAGE_BLOCK_BYTES < all ? round_up(widest, IMAGE_ALIGNMENT) : 0;
}

static void close_upload(const Upload *upload) {
    const Driver *driver = &upload->gpu->driver;
    if (upload->stream) driver->StreamSynchronize(upload->stream), driver->StreamDestroy(upload->stream);
    for (const Reader *reader = upload->readers; reader < upload->readers + upload->reader_count; reader++)
        for (int i = 0; i < READER_BUFFERS; i++)
            if (reader->copied[i]) driver->EventDestroy(reader->copied[i]);
    if (upload->pinned) driver->MemFreeHost(upload->pinned);
    if (upload->staging) driver->MemFree(upload->staging);
    free(upload->matrices);
    free(upload->wanted);
}

// `other_bytes` are needed beside the matrices.
static bool check_room(const Upload *upload, uint64_t other_bytes, Error *error) {
    const ModelPlan *plan = upload->model->plan;
    if (gpu_check_free(upload->gpu, plan->cuda->matrix_bytes + other_bytes, "the weights", error)) return true;
    upload->model->lacks_memory = true;
    size_t free_bytes;
    if (!upload->model->owner && upload->gpu->driver.MemGetInfo(&free_bytes, &(size_t){0}) == 0)
        advise_parallelism(plan, other_bytes, free_bytes, error);
    return false;
}

bool upload_weights(Gpu *gpu, Model *model, int threads, Error *error) {
    const Driver *driver = &gpu->driver;
    double start = clock_seconds();
    bool is_stored = model->matrices.size > 0;
    Upload upload = {gpu, .model = model};
    plan_staging(&upload, threads);
    uint64_t matrix_bytes = model->plan->cuda->matrix_bytes, staging_bytes = upload.carry_bytes + upload.window_bytes;
    Section constants;
    bool ok = image_read(&model->image, SECTION_CONSTANTS, &constants, error) &&
              check_room(&upload, constants.size + staging_bytes, error) && list_matrices(&upload, error) &&
              gpu_allocate(gpu, &gpu->matrices, matrix_bytes, error) &&
              gpu_allocate(gpu, &gpu->constants, constants.size, error) &&
              gpu_allocate(gpu, &upload.staging, staging_bytes, error) &&
              CUDA(driver, error, ModuleGetFunction, &upload.kernel, gpu->module, is_stored ? "unpack" : "draw") &&
              CUDA(driver, error, StreamCreate, &upload.stream, STREAM_NON_BLOCKING) &&
              (!constants.size ||
               CUDA(driver, error, MemcpyHtoDAsync, gpu->constants, constants.bytes, constants.size, upload.stream)) &&
              (is_stored ? send_matrices(&upload, error) : draw_matrices(&upload, error)) &&
              CUDA(driver, error, StreamSynchronize, upload.stream);
    close_upload(&upload);
    if (ok && is_stored) model->upload_seconds = clock_seconds() - start;
    return ok;
}
