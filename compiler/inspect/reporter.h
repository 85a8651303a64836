// What the files that make the report share.
#pragma once

#include "compiler/inspect/json_tools.h"
#include "compiler/inspect/report.h"

enum { PROMPT_TOKENS = 512 }; // of the prefill that the report describes

typedef struct Reporter {
    Arena *arena;
    const Graph *written;
    const ModelSource *model;
    const CudaModule *modules;
    json_t *lines;        // of specs; the rest of the report has indices into them
    json_t *line_indices; // by place in a file
    int *places;          // by a written node's id: its index in the graph of its layer
} Reporter;

// report_graph.c
int report_line(Reporter *reporter, Location location);
json_t *report_operation(Reporter *reporter, const Node *node);
// Sets "layers", "graphs" and "outer_graph", and fills `places`.
void report_layers(Reporter *reporter, json_t *report);

// report_kernels.c
// Adds what the programs launch to `kernels`, a device's.
json_t *report_programs(Reporter *reporter, const DeviceCode *code, json_t *kernels);
json_t *report_sampling(const Reporter *reporter, const DeviceCode *code);
// A kernel's name, or for a collective its kind and width: "all_reduce_4096".
const char *launch_name(const DeviceCode *code, const EmittedLaunch *launch);

// report_memory.c
json_t *report_memory(const ModelSource *model, const RankSource *rank, bool on_gpu);
json_t *report_buffers(const Reporter *reporter, const Program *program);

// report_steps.c

// Each sequence brings so many tokens after `depth` others, and needs logits for its last.
typedef struct TypicalStep {
    const char *name;
    int sequences, tokens, depth;
} TypicalStep;

typedef struct TypicalSteps {
    TypicalStep items[4];
    int count;
} TypicalSteps;

TypicalSteps typical_steps(const ModelSource *model);
json_t *report_steps(const Reporter *reporter, const DeviceCode *code);

// report_occupancy.c: sets a GPU launch's "shape" on the newest target, and its "occupancy" by target
void report_launch_shape(const Reporter *reporter, const char *name, const CudaKernelPlan *launch, int rows,
                         int sequences, json_t *into);

// report_resources.c: by target
json_t *report_resources(const Reporter *reporter, const char *kernel_name);

static inline bool is_for_gpu(const DeviceCode *code) {
    return code->programs.items[0].program->target.kind == TARGET_CUDA;
}

static inline const Packing *packing_of(const Reporter *reporter, const Program *program) {
    return reporter->model->ranks.items[program->graph->rank].packing;
}
