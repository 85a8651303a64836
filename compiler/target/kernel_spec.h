// How a template is specialized and launched for one kernel. An operation's `lower` fills this in.
//
// By default the template's function is called in this way, less the parts that the operation has no need of:
//
//     CUDA   entry(&a, step, {inputs}, slots, workspace, counters)
//     CPU    entry(worker, &a, step, (TypeInputs){inputs}, slots, workspace, (Type){constants, epilogue})
//
// On CUDA the constants and the epilogue are static members of a struct, for which `@` stands in the entry.
#pragma once

#include "compiler/target/kernel_writer.h"
#include "templates/step.h"

// On the CPU a name such as "norm.eps" is a nested field. CUDA takes its last part.
typedef struct SpecConstant {
    const char *declaration; // what precedes it on CUDA; NULL for a function, which is a member there already
    const char *name, *value;
} SpecConstant;

// A step of the program that comes right before a kernel's launch.
typedef struct LibraryCall {
    GemmPlan gemm;
    Address arguments[GEMM_ARGUMENTS];
} LibraryCall;

struct KernelSpec {
    Arena *arena;
    const char *header; // the template's file in the back end's folder
    const char *entry;
    const char *arguments; // in place of those from `step` to `counters`, or NULL
    LIST(SpecConstant) constants;
    Text functions; // generated code; `@` starts the name of each
    // Its workspace has a fixed part, and more for each row that a step may have. Only a session knows how many those
    // are, so no index may depend on their number, and a workspace that grows is passed only by its start.
    uint64_t workspace_bytes, workspace_row_bytes;

    // CPU
    const char *type;
    const char *definer; // a macro that takes the kernel's name and the constants, which then are no argument; or NULL
    bool waits_itself;   // for the kernel before it

    // CUDA
    CudaKernelPlan launch;
    const LibraryCall *call; // or NULL
    int resident_blocks;     // leave registers for this many on a multiprocessor; 0 if it does not matter
    int counters;
    bool takes_counters;  // and a workspace, if only null ones
    bool shares_launches; // it asks Kernel::block() for its place in the grid
    bool uses_tensor_cores;
};

KernelSpec kernel_spec_new(Arena *arena);

// The template's file, its function and, on the CPU, the struct of its constants.
void use_template(KernelSpec *spec, const char *header, const char *entry, const char *type);

void define_int(KernelSpec *spec, const char *name, int value);
void define_float(KernelSpec *spec, const char *name, float value);
void define_constant(KernelSpec *spec, const char *declaration, const char *name, const char *value);

// Rules for the y of a grid.
#define FOR_EACH_ROW ((GridRule){.per_row = 1, .divisor = 1})
#define FOR_EACH_SPAN ((GridRule){.per_span = 1, .divisor = 1})

// One block for each `size` items of each span, at `per_row` items a row.
static inline GridRule for_pieces_of_spans(int per_row, int size) {
    return (GridRule){.per_row = per_row, .per_span = size - 1, .divisor = size};
}

// Of a Tile of 16-bit operands in shared memory (templates/cuda/tiles.cuh).
static inline int tile_bytes(int rows, int columns) {
    return rows * (columns + 8) * 2;
}

// Whether the program is one of the GPU's two for decoding. Their steps have too few rows to fill the card by
// themselves, and they give a short span the same bits (templates/step.h).
static inline bool writer_has_few_rows(const KernelWriter *writer) {
    return writer_is_for_gpu(writer) && writer->program->entry.max_rows <= BATCH_ROWS;
}
