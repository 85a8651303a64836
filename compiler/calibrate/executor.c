#include "compiler/calibrate/executor.h"

#include <sys/mman.h>
#include <unistd.h>

#include "runtime/base/staged_file.h"

WeightStore *store_of_graph(Graph *graph) {
    return packing_plan((GraphList){&graph, 1, 1}, false);
}

static void append(void *next, const void *bytes, size_t size) {
    *(char **)next = mempcpy(*(char **)next, bytes, size);
}

Executor *executor_open(Host *host, Graph *graph, CodeOptions options) {
    Arena *arena = host->arena;
    const WeightStore *store = store_of_graph(graph);
    options.tuning = NEW(arena, Tuning, .arena = arena), options.pools = graph_page_pools(graph);
    const DeviceCode *code = cpu_code(store, options);
    const EmittedProgram *emitted = code->programs.items;
    Executor *executor = NEW(
        arena, Executor, host, store, emitted->program, emitted->launches.items, emitted->launches.count,
        host_load_kernels(host, &code->source->text), .made_at = NEW_ARRAY(arena, int, graph->nodes.count),
        .last_read = NEW_ARRAY(arena, int, graph->nodes.count), .constants = host_reserve(store->constant_bytes),
        .matrices = host_reserve(store->matrix_bytes),
        .is_packed = NEW_ARRAY(arena, bool, store->ranks->matrices.count), .writer = matrix_writer_open(store, arena));
    madvise(executor->matrices, store->matrix_bytes, MADV_HUGEPAGE);
    packing_write_constants(store, append, &(char *){executor->constants});
    for (int launch = 0; launch < executor->launch_count; launch++) {
        const Node *node = executor_node(executor, launch);
        executor->made_at[node->id] = launch;
        FOR_EACH (input, node->inputs) executor->last_read[node_viewed(input)->id] = launch;
    }
    return executor;
}

void executor_close(Executor *executor) {
    matrix_writer_close(executor->writer);
    munmap(executor->constants, executor->store->constant_bytes + 1);
    munmap(executor->matrices, executor->store->matrix_bytes + !executor->file);
    if (executor->file) unlink(executor->file);
}

static void write_to_file(void *file, const void *bytes, size_t size) {
    Error error;
    if (!staged_file_write(file, bytes, size, &error)) fatal("%s; TMPDIR chooses another folder", error.message);
}

void executor_store_matrices(Executor *executor) {
    static const char zeros[MATRIX_ALIGNMENT];
    const WeightStore *store = executor->store;
    const char *path = executor->file = workspace_path(executor->host->arena, "matrices");
    StagedFile file;
    MappedFile mapped;
    Error error;
    if (!staged_file_open(&file, path, 0600, &error)) fatal("%s", error.message);
    FOR_EACH (matrix, store->matrices) {
        matrix_writer_write(executor->writer, matrix, write_to_file, &file);
        write_to_file(&file, zeros, -matrix_image_bytes(&matrix->plan) % MATRIX_ALIGNMENT);
        countdown_update(&executor->host->countdown, (double)matrix->plan.offset / store->matrix_bytes);
    }
    if (!staged_file_commit(&file, &error) || !file_share(&mapped, path, NULL, &error)) fatal("%s", error.message);
    munmap(executor->matrices, store->matrix_bytes + 1);
    executor->matrices = (char *)mapped.bytes;
}

void executor_pack_matrix(const Executor *executor, const Node *node) {
    const Matrix *matrix = executor->store->ranks->matrix_of[node->id];
    if (!matrix || executor->file || executor->is_packed[matrix->index]) return;
    matrix_writer_write(executor->writer, matrix, append, &(char *){executor->matrices + matrix->plan.offset});
    executor->is_packed[matrix->index] = true;
}

void executor_drop_matrices(const Executor *executor) {
    madvise(executor->matrices, executor->store->matrix_bytes, MADV_DONTNEED);
    memset(executor->is_packed, 0, executor->store->ranks->matrices.count * sizeof(bool));
}
