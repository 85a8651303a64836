// The device keeps a table of adjustments for each answer that has any. One copy brings a step's draws, its masks and
// the edits to those tables.
#include "runtime/exec/cuda/sampler.h"

#include <stdlib.h>

#include "runtime/base/bitset.h"
#include "templates/cuda/sample.h"

enum { MOST_EDITS = 1 << 16 }; // in one copy; a step with more waits for each such copy

typedef enum Pass { EDIT, LIKELIEST, HISTOGRAM, NOISE, LOGPROBS, PASS_COUNT } Pass;

static const char *const kernel_names[PASS_COUNT] = {"sample_edit", SAMPLE_KERNEL, "sample_histogram", "sample_noise",
                                                     "sample_logprobs"};

// The parts of its device memory.
typedef enum Part { STATES, TABLES, CHUNKS, UPLOAD, TOKENS, PART_COUNT } Part;

typedef struct Table {
    uint64_t copy; // as in the Adjustments that it holds, and its own index modulo the count of tables
    uint64_t last_used;
} Table;

struct Sampler {
    const Gpu *gpu;
    Stream stream;
    Function kernels[PASS_COUNT];
    DevicePointer parts[PART_COUNT];
    MappedMemory results;
    SampleArguments arguments;

    char *upload;          // pinned
    AdjustmentEdit *edits; // the end of the upload so far
    int edit_count;

    uint64_t uses;
    int table_count;
    Table tables[];
};

static size_t mask_bytes(int vocabulary) {
    return round_up(bitset_bytes(vocabulary), sizeof(AdjustmentEdit));
}

static uint64_t part_bytes(const Model *model, SessionLimits limits, Part part) {
    uint64_t width = model->plan->logits_width, outputs = limits.outputs;
    uint64_t entries = limits.adjusted * width;
    return (uint64_t[PART_COUNT]){
        [STATES] = outputs * sizeof(SampleState),
        [TABLES] = entries * sizeof(Adjustment),
        [CHUNKS] = outputs * divide_up(width, CHUNK_TOKENS) * sizeof(ChunkSummary),
        [UPLOAD] = outputs * sizeof(DeviceDraw) + limits.adjusted * mask_bytes(width) +
                   min_of(entries, MOST_EDITS) * sizeof(AdjustmentEdit),
        [TOKENS] = outputs * sizeof(int),
    }[part];
}

uint64_t sampler_bytes(const Model *model, SessionLimits limits) {
    uint64_t bytes = 0;
    for (Part part = 0; part < PART_COUNT; part++) bytes += part_bytes(model, limits, part);
    return bytes;
}

static bool fill_sampler(Sampler *sampler, const Model *model, SessionLimits limits, Error *error) {
    const Gpu *gpu = sampler->gpu;
    const Driver *driver = &gpu->driver;
    for (Pass pass = 0; pass < PASS_COUNT; pass++)
        if (!CUDA(driver, error, ModuleGetFunction, &sampler->kernels[pass], gpu->module, kernel_names[pass]))
            return false;
    for (Part part = 0; part < PART_COUNT; part++)
        if (!gpu_allocate(gpu, &sampler->parts[part], part_bytes(model, limits, part), error)) return false;
    return CUDA(driver, error, MemsetD8Async, sampler->parts[STATES], 0, part_bytes(model, limits, STATES),
                sampler->stream) &&
           CUDA(driver, error, MemAllocHost, (void **)&sampler->upload, part_bytes(model, limits, UPLOAD)) &&
           gpu_allocate_mapped(gpu, &sampler->results, limits.outputs * (sizeof(Logprobs) + sizeof(int)), error);
}

Sampler *sampler_open(const Model *model, SessionLimits limits, DevicePointer step, DevicePointer logits, Stream stream,
                      HostBuffers *buffers, Error *error) {
    Sampler *sampler = calloc(1, sizeof *sampler + limits.adjusted * sizeof(Table));
    if (!sampler) return error_set(error, "out of memory"), NULL;
    *sampler = (Sampler){model->device, stream, .table_count = limits.adjusted};
    if (!fill_sampler(sampler, model, limits, error)) return sampler_close(sampler), NULL;
    Logprobs *logprobs = (Logprobs *)sampler->results.device;
    sampler->arguments = (SampleArguments){.step = (const Step *)step,
                                           .logits = (const float *)logits,
                                           .states = (SampleState *)sampler->parts[STATES],
                                           .chunks = (ChunkSummary *)sampler->parts[CHUNKS],
                                           .tokens = (int *)sampler->parts[TOKENS],
                                           .host_tokens = (int *)(logprobs + limits.outputs),
                                           .host_logprobs = logprobs,
                                           .logits_width = model->plan->logits_width};
    buffers->logprobs = sampler->results.host;
    buffers->tokens = (int *)(buffers->logprobs + limits.outputs);
    return sampler;
}

void sampler_close(Sampler *sampler) {
    if (!sampler) return;
    const Driver *driver = &sampler->gpu->driver;
    for (Part part = 0; part < PART_COUNT; part++)
        if (sampler->parts[part]) driver->MemFree(sampler->parts[part]);
    if (sampler->upload) driver->MemFreeHost(sampler->upload);
    if (sampler->results.host) driver->MemFreeHost(sampler->results.host);
    free(sampler);
}

DevicePointer sampler_tokens(const Sampler *sampler) {
    return sampler->parts[TOKENS];
}

// Uploads

static const void *on_device(const Sampler *sampler, const void *in_upload) {
    return (const void *)(sampler->parts[UPLOAD] + ((const char *)in_upload - sampler->upload));
}

// Sends all of the upload so far, and applies its edits.
static bool send(const Sampler *sampler, Error *error) {
    EditArguments arguments = {on_device(sampler, sampler->edits), sampler->edit_count};
    LaunchConfig config = {
        {divide_up(sampler->edit_count, SAMPLE_THREADS), 1, 1}, {SAMPLE_THREADS, 1, 1}, .stream = sampler->stream};
    return CUDA(&sampler->gpu->driver, error, MemcpyHtoDAsync, sampler->parts[UPLOAD], sampler->upload,
                (const char *)(sampler->edits + sampler->edit_count) - sampler->upload, sampler->stream) &&
           (!sampler->edit_count || gpu_launch(sampler->gpu, sampler->kernels[EDIT], config, false, &arguments, error));
}

static Adjustment *table_entries(const Sampler *sampler, const Adjustments *adjustments) {
    return (Adjustment *)sampler->parts[TABLES] +
           adjustments->copy % sampler->table_count * sampler->arguments.logits_width;
}

// Adjustments that have no table, or have lost it, get the one that has gone unused the longest. It is cleared, so a
// lost table's entries are all listed as changed again. A step has no more adjustments than there are tables.
static bool find_table(Sampler *sampler, Adjustments *adjustments, Error *error) {
    Table *tables = sampler->tables, *table = &tables[adjustments->copy % sampler->table_count];
    bool is_held = adjustments->copy && table->copy == adjustments->copy;
    for (int i = 0; !is_held && i < sampler->table_count; i++)
        if (tables[i].last_used < table->last_used) table = &tables[i];
    table->last_used = ++sampler->uses;
    if (is_held) return true;
    for (int token = 0; adjustments->copy && token < adjustments->vocabulary; token++)
        if (!adjustment_is_zero(adjustments->entries[token])) adjustments_at(adjustments, token);
    adjustments->copy = table->copy = sampler->uses * sampler->table_count + (table - tables);
    return CUDA(&sampler->gpu->driver, error, MemsetD8Async, (DevicePointer)table_entries(sampler, adjustments), 0,
                adjustments->vocabulary * sizeof(Adjustment), sampler->stream);
}

static bool add_edits(Sampler *sampler, Adjustments *adjustments, Error *error) {
    Adjustment *entries = table_entries(sampler, adjustments);
    while (adjustments->changed_count) {
        if (sampler->edit_count == MOST_EDITS) {
            if (!send(sampler, error) || !CUDA(&sampler->gpu->driver, error, StreamSynchronize, sampler->stream))
                return false;
            sampler->edit_count = 0;
        }
        int32_t token = adjustments_take_changed(adjustments);
        sampler->edits[sampler->edit_count++] = (AdjustmentEdit){entries + token, adjustments->entries[token]};
    }
    return true;
}

static bool upload(Sampler *sampler, const Step *step, const Draw *draws, Error *error) {
    DeviceDraw *sent = (DeviceDraw *)sampler->upload;
    char *end = (char *)(sent + step->output_count);
    for (int i = 0; i < step->output_count; i++) {
        Adjustments *adjustments = draws[i].adjustments;
        sent[i] = (DeviceDraw){.logprobs = draws[i].logprobs};
        if (adjustments) {
            if (!find_table(sampler, adjustments, error)) return false;
            sent[i].adjustments = table_entries(sampler, adjustments), sent[i].penalties = adjustments->penalties;
        }
        if (draws[i].mask) {
            sent[i].mask = on_device(sampler, memcpy(end, draws[i].mask, bitset_bytes(step->outputs[i].vocabulary)));
            end += mask_bytes(step->outputs[i].vocabulary);
        }
    }
    sampler->edits = (AdjustmentEdit *)end, sampler->edit_count = 0;
    for (int i = 0; i < step->output_count; i++)
        if (draws[i].adjustments && !add_edits(sampler, draws[i].adjustments, error)) return false;
    return send(sampler, error);
}

// Draws

bool sampler_draw(Sampler *sampler, const Step *step, const Draw *draws, Error *error) {
    bool needed[PASS_COUNT] = {[LIKELIEST] = true};
    for (int i = 0; i < step->output_count; i++) {
        needed[HISTOGRAM] |= sampling_has_cut(step->outputs[i]);
        needed[NOISE] |= step->outputs[i].sampling.temperature > 0;
        needed[LOGPROBS] |= draws && draws[i].logprobs.kind;
    }
    if (draws && !upload(sampler, step, draws, error)) return false;

    SampleArguments arguments = sampler->arguments;
    arguments.draws = draws ? on_device(sampler, sampler->upload) : NULL;
    int blocks = sample_blocks(arguments.logits_width, step->output_count);
    LaunchConfig config = {{blocks, step->output_count, 1}, {SAMPLE_THREADS, 1, 1}, .stream = sampler->stream};
    bool follows_kernel = draws && sampler->edit_count;
    for (Pass pass = LIKELIEST; pass < PASS_COUNT; pass++, follows_kernel = true)
        if (needed[pass] &&
            !gpu_launch(sampler->gpu, sampler->kernels[pass], config, follows_kernel, &arguments, error))
            return false;
    return true;
}
