// The plan: the tables in a generated model.c, which tell the runtime what to allocate and what to launch.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/dtype.h"
#include "runtime/exec/lora_plan.h"
#include "runtime/exec/parallel_plan.h"
#include "templates/layout.h"
#include "templates/step.h"

// The allocations that kernels' arguments point into.
typedef enum Region {
    REGION_STEP,       // a Step
    REGION_PAGE_TABLE, // int [slots][pools][pages of a full context]
    REGION_CONSTANTS,
    REGION_MATRICES,
    REGION_SCRATCH,    // activations, and partial results within a kernel
    REGION_ROWS,       // the same where they grow with a session's budget; an offset counts bytes for each of its rows
    REGION_COUNTERS,   // unsigned; zero between kernels
    REGION_SLOTS,      // [slots][slot_bytes]: state of a fixed size
    REGION_LOGITS,     // float [outputs][logits_width]
    REGION_EMBEDDINGS, // float [rows][embedding_width]
    REGION_HIDDEN,     // float [outputs][hidden_width]
    REGION_MAPS,       // a GPU's tensor maps
    REGION_PAGES,      // [pages][page_bytes]: state that grows with a sequence; one region for each pool
    REGION_COUNT = REGION_PAGES + MAX_PAGE_POOLS,
} Region;

typedef struct Address {
    Region region;
    uint64_t offset;
} Address;

// As a plan's long lists of arguments have it.
typedef uint64_t PackedAddress;
#define PACKED_ADDRESS(region, offset) ((PackedAddress)(offset) << 8 | (region))

static inline Address address_unpack(PackedAddress packed) {
    return (Address){packed & 0xff, packed >> 8};
}

// A session's budget of tokens for a step, unless it asks for another or its device takes fewer.
enum { USUAL_STEP_ROWS = 2048 };

// REGION_ROWS is laid out for a multiple of this many rows, which keeps its buffers aligned.
enum { SCRATCH_ROW_UNIT = 128 };

// Under a budget. No step is launched for more rows than that, whatever its bucket.
static inline int scratch_rows(int step_rows) {
    return round_up(step_rows, SCRATCH_ROW_UNIT);
}

// A kernel takes one struct that holds a pointer for each argument.
typedef enum LaunchKind {
    LAUNCH_KERNEL,
    LAUNCH_GEMM, // a call of cuBLAS, whose arguments are the input, the matrix and the results
    LAUNCH_COLLECTIVE,
} LaunchKind;

// One step of a program.
typedef struct Launch {
    LaunchKind kind;
    int index;                          // among the device's kernels, its GEMMs or its collectives
    int first_argument, argument_count; // in the program's `arguments`
} Launch;

// A step runs one stage over all its rows, then one over the rows that need logits.
typedef enum Stage { STAGE_BODY, STAGE_HEAD, STAGE_COUNT } Stage;

// An entry point: one way to run the model. A device's programs agree on their state and on what passes between stages,
// so each stage may come from a different one.
typedef struct ProgramPlan {
    const char *name;
    int max_rows;
    int stage_starts[STAGE_COUNT + 1]; // in `launches`
    const Launch *launches;
    const PackedAddress *arguments;
} ProgramPlan;

// Paged state with the same reach. A page that falls behind the window is free for other tokens.
typedef struct PagePool {
    int window; // how many tokens, itself included, a token reads; 0 for all
    uint64_t page_bytes;
} PagePool;

// The most pages that a sequence of so many tokens holds. Under a window, that is what its longest step reads,
// and what its tentative tokens did.
static inline int pool_sequence_pages(PagePool pool, int tokens, int step_rows) {
    int64_t whole = divide_up(tokens, PAGE_TOKENS), reach = pool.window - 1 + MAX_TENTATIVE + step_rows;
    return pool.window ? min_of(whole, divide_up(reach, PAGE_TOKENS) + 1) : whole;
}

// The kernel that draws tokens is the runtime's, and in no program.
#define SAMPLE_KERNEL "sample"

typedef struct DevicePlan {
    uint64_t scratch_bytes, scratch_row_bytes, counter_bytes, slot_bytes;
    int pool_count;
    PagePool pools[MAX_PAGE_POOLS];
    int kernel_count, program_count;
    const ProgramPlan *programs; // by rising max_rows
    const char *const *kernel_names;
    int collective_count;
    const CollectivePlan *collectives;
} DevicePlan;

static inline int device_max_rows(const DevicePlan *plan) {
    return plan->programs[plan->program_count - 1].max_rows;
}

// A packed matrix.
typedef struct MatrixPlan {
    uint64_t offset;        // in the image's section
    uint64_t device_offset; // in a GPU's REGION_MATRICES
    int rows;               // padded
    Layout layout;
    int seed;     // of its synthetic values; the same on all ranks that have it
    bool is_view; // it is some panels of another of the rank's matrices, as a part of a tied head is
} MatrixPlan;

static inline uint64_t matrix_image_bytes(const MatrixPlan *matrix) {
    return (uint64_t)(matrix->rows / PANEL_ROWS) * panel_bytes(matrix->layout);
}

// The CPU's kernels are compiled once for each of these.
typedef enum InstructionSet { ISA_PORTABLE, ISA_AVX2, ISA_AVX512, ISA_AVX512_BF16, ISA_AMX, ISA_COUNT } InstructionSet;

struct Worker;
typedef void CpuKernel(struct Worker *worker, void *const *addresses);

typedef struct CpuPlan {
    DevicePlan device;
    int widest_input;                     // of any product, padded
    CpuKernel *const *kernels[ISA_COUNT]; // NULL for a set that the build left out
} CpuPlan;

// The grid's y size: (rows * per_row + spans * per_span + constant) / divisor.
typedef struct GridRule {
    int per_row, per_span, constant, divisor;
} GridRule;

enum { GEMM_INPUT, GEMM_MATRIX, GEMM_RESULTS, GEMM_ARGUMENTS };

// A product that cuBLAS computes. The next kernel is its epilogue.
typedef struct GemmPlan {
    int packed_rows;
    int columns, stride; // of the input, and between the matrix's rows
} GemmPlan;

typedef struct CudaKernelPlan {
    const char *name;
    int threads;
    int grid_x, grid_z;
    GridRule grid_y;
    int shared_bytes;              // dynamic shared memory
    int warpgroup_shared_bytes;    // in place of shared_bytes on sm_90a, where that is more
    int warpgroup_threads;         // in place of threads there, unless 0
    int blocks_per_multiprocessor; // unless 0, these bound the grid's x, and blocks take their tasks in turn
    int warpgroup_blocks;          // in place of those on sm_90a, unless 0
    SpanKind spans;                // a step that has none of these need not launch it
} CudaKernelPlan;

enum { TENSOR_MAP_BYTES = 128 };

// Operands as [blocks][32 rows][columns]. A copy takes 64 columns of `box_rows` rows from each of `box_blocks` blocks.
// In REGION_ROWS a tensor ends with the session's rows.
typedef struct TensorMapPlan {
    Address start;
    int blocks, columns;
    int box_blocks, box_rows;
} TensorMapPlan;

typedef struct Grid {
    int x, y, z;
} Grid;

static inline Grid kernel_grid(const CudaKernelPlan *kernel, bool has_warpgroups, int rows, int spans,
                               int multiprocessors) {
    GridRule rule = kernel->grid_y;
    int y = (rows * rule.per_row + spans * rule.per_span + rule.constant) / rule.divisor;
    bool replaced = has_warpgroups && kernel->warpgroup_blocks;
    int most = (replaced ? kernel->warpgroup_blocks : kernel->blocks_per_multiprocessor) * multiprocessors;
    return (Grid){most ? min_of(kernel->grid_x, most) : kernel->grid_x, y, kernel->grid_z};
}

static inline int kernel_threads(const CudaKernelPlan *kernel, bool has_warpgroups) {
    return has_warpgroups && kernel->warpgroup_threads ? kernel->warpgroup_threads : kernel->threads;
}

static inline int kernel_shared_bytes(const CudaKernelPlan *kernel, bool has_warpgroups) {
    return max_of(kernel->shared_bytes, has_warpgroups * kernel->warpgroup_shared_bytes);
}

typedef struct CudaTarget {
    const char *name;
    int capability; // 10 * major + minor
    bool exact;     // runs on that capability alone
    bool has_cubin;
} CudaTarget;

static inline bool target_has_warpgroups(CudaTarget target) {
    return target.exact && target.capability == 90;
}

typedef struct CudaPlan {
    DevicePlan device;
    const struct Backend *backend; // named here, so that only an executable with a GPU target links it
    uint64_t matrix_bytes;
    DType operand_dtype;
    const CudaKernelPlan *kernels;
    int target_count;
    const CudaTarget *targets;
    int map_count;
    const TensorMapPlan *maps; // what REGION_MAPS holds
    const GemmPlan *gemms;     // NULL if it does not use cuBLAS
} CudaPlan;

// Is added to the logit of the last of `tokens`, where the text ends with the others.
typedef struct SequenceBias {
    const int32_t *tokens;
    int count;
    float bias;
    bool first_only; // of an answer's tokens
} SequenceBias;

// Finite, so that a schema which leaves no other token still has one.
#define BANNING_BIAS (-1e30f)

enum { MAX_STOPS = 16, MAX_STOP_BYTES = 1024 };

typedef struct StopString {
    const char *text;
    uint64_t size; // never 0
} StopString;

// How an answer is drawn and where it ends, in transformers' terms. A count of 0 is for none.
typedef struct GenerationSettings {
    Sampling sampling;
    bool states_sampling;                      // the checkpoint does; otherwise `sampling` is the plain softmax
    float presence_penalty, frequency_penalty; // on the answer's own tokens
    float repetition_penalty;                  // on the prompt's too; 1 for none
    int no_repeat_ngram_size;
    int bias_count;
    const SequenceBias *biases;
    int min_new_tokens, max_new_tokens;
    int min_length, max_length; // with the prompt
    int stop_count;
    StopString stops[MAX_STOPS];
} GenerationSettings;

struct Model;
struct Options;
struct Error;
typedef bool PlannedCommand(struct Model *model, const struct Options *options, struct Error *error);

typedef struct ModelPlan {
    const char *name, *family;
    int vocabulary, context, layers;
    uint64_t parameters;
    bool precise, fused;
    bool synthetic; // the image has no matrices: they are drawn at load
    int end_token_count;
    const int32_t *end_tokens;
    int batch;                                    // the default of each command's --batch; 0 leaves that to the command
    const char *formats, *activations, *kv_cache; // in a spec's words
    int logits_width;                             // the vocabulary, and room for the tokens that adapters add
    int embedding_width, hidden_width;            // 0 except in a library
    int rank, first_layer, layer_count;           // those that it runs
    const ParallelPlan *parallel;                 // NULL if there is one rank
    int matrix_count;
    const MatrixPlan *matrices; // this rank's, in no order
    uint64_t matrix_bytes;      // of the image's section, which has all ranks'
    uint64_t own_matrix_bytes;  // this rank's part of those
    CpuPlan cpu;
    const CudaPlan *cuda;                         // NULL without a GPU target
    const LoraPlan *lora;                         // NULL if the model takes no adapters
    const struct ModelPlan *draft;                // NULL without a draft model
    GenerationSettings defaults;                  // of chat and serve
    PlannedCommand *chat, *bench_prompts, *serve; // NULL if the spec leaves them out
} ModelPlan;

extern const ModelPlan model_plan;

static inline int plan_rank_count(const ModelPlan *plan) {
    return plan->parallel ? rank_count(plan->parallel->degrees) : 1;
}

static inline const ModelPlan *plan_of_rank(const ModelPlan *plan, int rank) {
    return plan->parallel ? plan->parallel->ranks[rank] : plan;
}
