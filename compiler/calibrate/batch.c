#include "compiler/calibrate/batch.h"

#include <sys/mman.h>

#include "runtime/exec/cpu/instruction_set.h"

enum { MOST_ARGUMENTS = 64 }; // of an unfused kernel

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
        if (batch.bytes[region]) batch.regions[region] = host_reserve(batch.bytes[region]);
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
    for (int launch = begin; launch < end; launch++) executor_pack_matrix(executor, executor_node(executor, launch));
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
