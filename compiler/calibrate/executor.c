#include "compiler/calibrate/executor.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "compiler/target/model_source.h"
#include "runtime/base/cores.h"
#include "runtime/base/staged_file.h"
#include "runtime/exec/cpu/instruction_set.h"

enum { MOST_ARGUMENTS = 64 }; // of an unfused kernel

// Only the pages that are touched take memory.
static char *reserve(uint64_t bytes) {
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        fatal("cannot allocate %s to calibrate: %s", progress_format_size(bytes).text, strerror(errno));
    return pages;
}

// The host

InstructionSet host_instruction_set(void) {
    InstructionSet isa = ISA_AVX512;
    while (!instruction_set_runs_here(isa)) isa--;
    return isa;
}

static char *new_lines(Arena *arena, size_t bytes) {
    char *start = arena_alloc(arena, bytes + CACHE_LINE);
    return start + -(uintptr_t)start % CACHE_LINE;
}

Host host_open(const Graph *graph, const char *workspace) {
    Arena *arena = graph->arena;
    size_t columns = 0;
    FOR_EACH (node, graph->nodes)
        if (node->weight) columns = max_of(columns, node->weight->layout.columns);
    int threads = cores_available();
    size_t row_bytes = columns * sizeof(float), own_bytes = (TILE_FLOAT_ROWS + 2) * row_bytes;
    Error error;
    Team *team = team_start(threads, new_lines(arena, (CPU_STEP_ROWS + TILE_FLOAT_ROWS) * row_bytes),
                            new_lines(arena, threads * own_bytes), own_bytes, &error);
    if (!team) fatal("%s", error.message);
    return (Host){arena, host_instruction_set(), toolchain_open(arena, workspace, cache_open(arena)), .team = team};
}

void host_close(Host *host) {
    team_stop(host->team);
    cache_trim(host->toolchain->cache);
}

void host_refuse_non_finite(const char *what) {
    progress_erase();
    fatal("cannot calibrate: a value of %s is not finite when the model runs", what);
}

static CpuKernel *const *load_kernels(Host *host, const Text *source) {
    Arena *arena = host->arena;
    write_whole_file(arena, workspace_path(arena, "cpu_kernels.c"), source->chars, source->length);
    Jobs jobs = {0};
    toolchain_add(host->toolchain, "calibration", "cpu_kernels.c", instruction_set_flags(arena, host->isa), &jobs);
    jobs_run(arena, jobs);
    const char *path = toolchain_link_module(host->toolchain, arena_format(arena, "kernels%d.so", host->modules++));
    void *module = dlopen(path, RTLD_NOW),
         *table = module ? dlsym(module, instruction_set_builds[host->isa].table) : NULL;
    if (!table) fatal("cannot load the kernels for calibration: %s; TMPDIR chooses another folder", dlerror());
    return table;
}

// Executors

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
    Executor *executor =
        NEW(arena, Executor, host, store, emitted->program, emitted->launches.items, emitted->launches.count,
            load_kernels(host, &code->source->text), .made_at = NEW_ARRAY(arena, int, graph->nodes.count),
            .last_read = NEW_ARRAY(arena, int, graph->nodes.count), .constants = reserve(store->constant_bytes),
            .matrices = reserve(store->matrix_bytes), .is_packed = NEW_ARRAY(arena, bool, store->ranks->matrices.count),
            .writer = matrix_writer_open(store, arena));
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
    const char *path = executor->file = workspace_path(executor->host->arena, "draft");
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

static void pack_matrix(const Executor *executor, const Node *node) {
    const Matrix *matrix = executor->store->ranks->matrix_of[node->id];
    if (!matrix || executor->file || executor->is_packed[matrix->index]) return;
    matrix_writer_write(executor->writer, matrix, append, &(char *){executor->matrices + matrix->plan.offset});
    executor->is_packed[matrix->index] = true;
}

void executor_drop_matrices(const Executor *executor) {
    madvise(executor->matrices, executor->store->matrix_bytes, MADV_DONTNEED);
    memset(executor->is_packed, 0, executor->store->ranks->matrices.count * sizeof(bool));
}

// Batches

Batch batch_open(const Executor *executor, int sequences) {
    const Program *program = executor->program;
    const Graph *graph = program->graph;
    Batch batch = {executor, sequences, .pages = divide_up(program->options.context, PAGE_TOKENS)};
    int entries = sequences * program->pools.count * batch.pages;
    batch.bytes[REGION_STEP] = sizeof(Step);
    batch.bytes[REGION_PAGE_TABLE] = entries * sizeof(int);
    batch.bytes[REGION_SCRATCH] = program->scratch.bytes;
    batch.bytes[REGION_SLOTS] = program->slot_bytes * sequences;
    batch.bytes[REGION_LOGITS] = sizeof(float) * CPU_STEP_ROWS * graph->output->width;
    batch.bytes[REGION_HIDDEN] = graph->hidden ? sizeof(float) * CPU_STEP_ROWS * graph->hidden->width : 0;
    FOR_EACH (pool, program->pools) batch.bytes[REGION_PAGES + pool_index] = pool.page_bytes * sequences * batch.pages;
    for (Region region = 0; region < REGION_COUNT; region++)
        if (batch.bytes[region]) batch.regions[region] = reserve(batch.bytes[region]);
    for (Region region = REGION_SLOTS; region < REGION_COUNT; region++) // a layer touches a little of each page
        if (region != REGION_LOGITS) madvise(batch.regions[region], batch.bytes[region], MADV_NOHUGEPAGE);
    batch.regions[REGION_CONSTANTS] = executor->constants, batch.regions[REGION_MATRICES] = executor->matrices;
    batch.step = (Step *)batch.regions[REGION_STEP];
    int *page_table = (int *)batch.regions[REGION_PAGE_TABLE];
    for (int i = 0; i < entries; i++) page_table[i] = i / (entries / sequences) * batch.pages + i % batch.pages;
    return batch;
}

void batch_close(Batch *batch) {
    for (Region region = 0; region < REGION_COUNT; region++)
        if (batch->bytes[region]) munmap(batch->regions[region], batch->bytes[region] + 1);
    *batch = (Batch){0};
}

void batch_feed(const Batch *batch, const int32_t *tokens, int position, int count) {
    const int length = batch->executor->program->options.context;
    Step *step = batch->step;
    step->span_count = batch->sequences, step->row_count = step->output_count = batch->sequences * count;
    for (int row = 0; row < step->row_count; row++) {
        int slot = row / count, own = position + row % count;
        step->spans[slot] = (Span){slot * count, count, position, slot, slot * count, .outputs = count};
        step->outputs[row] = (Output){.row = row};
        step->rows[row] = (Row){.token = tokens[slot * length + own], .position = own, .slot = slot};
        for (int pool = 0; pool < MAX_PAGE_POOLS; pool++)
            step->rows[row].pages[pool] = slot * batch->pages + own / PAGE_TOKENS;
    }
}

static char *resolve(const Batch *batch, Address address) {
    return batch->regions[address.region] + address.offset;
}

typedef struct Run {
    const Batch *batch;
    int begin, end;
    Streaming streaming;
} Run;

static void run_launches(Worker *worker, void *context) {
    const Run *run = context;
    const Executor *executor = run->batch->executor;
    worker->streaming = run->streaming;
    for (const EmittedLaunch *launch = executor->launches + run->begin; launch < executor->launches + run->end;
         launch++) {
        void *addresses[MOST_ARGUMENTS];
        FOR_EACH (argument, launch->arguments)
            addresses[argument_index] = run->batch->regions[argument.region] ? resolve(run->batch, argument) : NULL;
        executor->kernels[launch->emitted](worker, addresses);
    }
}

void batch_run(const Batch *batch, int begin, int end) {
    const Executor *executor = batch->executor;
    for (int launch = begin; launch < end; launch++) pack_matrix(executor, executor_node(executor, launch));
    team_run(executor->host->team, run_launches,
             &(Run){batch, begin, end, instruction_set_streaming(executor->host->isa)});
}

static bool is_live_cache(const Executor *executor, const Node *node, int launch) {
    return node->type == TYPE_CACHED && executor_is_live(executor, node, launch);
}

void batch_advance(const Batch *batch, int launch) {
    const Executor *executor = batch->executor;
    batch_run(batch, launch, launch + 1);
    if (!op_has_template(executor_node(executor, launch)->op) || executor_node(executor, launch)->weight) return;
    madvise(batch->regions[REGION_SLOTS], batch->bytes[REGION_SLOTS], MADV_DONTNEED);
    FOR_EACH (node, executor->program->graph->nodes)
        if (is_live_cache(executor, node, launch + 1)) return;
    for (Region region = REGION_PAGES; region < REGION_COUNT; region++)
        madvise(batch->regions[region], batch->bytes[region], MADV_DONTNEED);
}

static void copy_cache(const Batch *to, const Batch *from, const Node *node) {
    const Program *program = from->executor->program;
    StateNeed need = node_state(node);
    Address address = placement_of(program, node)->state;
    for (int page = 0; page < from->sequences * from->pages; page++) {
        memcpy(resolve(to, address), resolve(from, address),
               need.elements * page_entries(need.every) * program->target.cached_bytes);
        address.offset += program->pools.items[pool_of(program, node)].page_bytes;
    }
}

Batch batch_fork(const Batch *batch, int launch) {
    Batch fork = batch_open(batch->executor, batch->sequences);
    *fork.step = *batch->step;
    FOR_EACH (node, batch->executor->program->graph->nodes) {
        if (!executor_is_live(batch->executor, node, launch)) continue;
        if (node->type == TYPE_CACHED) copy_cache(&fork, batch, node);
        else
            memcpy(batch_value(&fork, node), batch_value(batch, node),
                   sizeof(float) * batch->step->row_count * node->width);
    }
    return fork;
}

float *batch_value(const Batch *batch, const Node *node) {
    return (float *)resolve(batch, placement_of(batch->executor->program, node)->buffer);
}

int batch_member(const Batch *batch, const Node *linear, int row, int choice) {
    const Node *chooser = node_chooser(linear);
    if (!chooser) return choice;
    return member_among(batch_value(batch, chooser)[row * chooser->width + choice], linear->weight->members.first,
                        node_members(linear));
}

const float *batch_input(const Batch *batch, const Node *linear, int row, int choice) {
    const Node *input = node_input(linear, 0);
    return batch_value(batch, input) + (size_t)row * input->width + choice * ATTRIBUTES(Linear, linear)->input_stride;
}
