// The state of writing one launch's source, and the arguments that it takes.
//
// In the text, `$` stands for the kernel's name, and nothing tells one layer from another: equal text is one kernel.
#pragma once

#include "compiler/schedule/packing.h"
#include "compiler/schedule/program.h"
#include "compiler/target/literals.h"

// A pointer in the kernel's struct of arguments.
typedef struct KernelArgument {
    const char *type, *name;
    Address address;
} KernelArgument;

typedef LIST(KernelArgument) KernelArguments;
typedef LIST(TensorMapPlan) TensorMaps;

struct KernelWriter {
    Arena *arena; // lasts only for the launch
    const Program *program;
    const Packing *packing;
    const Kernel *kernel; // the one in hand
    int first_counter;    // that kernel's; those that share a launch have counters of their own
    TensorMaps *maps;     // of all launches, in the graph's arena
    Text text;
    int definitions; // how many specs the text has
    KernelArguments arguments;
    StringList shapes; // the names under which the launch is tuned
};

// For functions that have `writer` at hand.
#define FORMAT(...) arena_format(writer->arena, __VA_ARGS__)

// Each makes sure that the kernel has an argument, and returns its name.
const char *writer_argument(KernelWriter *writer, const char *type, const char *role, Address address);
const char *writer_step(KernelWriter *writer);
const char *writer_row_count(KernelWriter *writer);
const char *writer_page_table(KernelWriter *writer, const Node *cached); // of the pool that holds it
const char *writer_value(KernelWriter *writer, const Node *node);        // a constant or a stored value
const char *writer_state(KernelWriter *writer, const Node *node);
const char *writer_matrix(KernelWriter *writer, const Node *node);
const char *writer_site(KernelWriter *writer, const Node *node);

// Expressions for a node's Slots and for a weight's order of columns, through `arguments`.
const char *writer_slots(KernelWriter *writer, const Node *node, const char *arguments);
const char *writer_column_order(KernelWriter *writer, const Node *node, const char *arguments);

// The initializer of the anchor's Adapting, whose workspace is that of `holder`.
const char *writer_adapting(KernelWriter *writer, const Kernel *holder);

// The initializer of the anchor's MatmulWeights. A kernel that only prepares the input gets no matrix.
const char *writer_matmul_weights(KernelWriter *writer);

// The stride of the pages that hold a cached node, as a literal.
const char *writer_page_bytes(const KernelWriter *writer, const Node *cached);

// The anchor's inputs as "a.x, a.y, ...": values, pages, a Cache for entries, and zeros for what is left out.
const char *writer_inputs(KernelWriter *writer);

// The settings for a shape. Users' files hold these names, so they do not change.
Tunable *writer_tunable(KernelWriter *writer, const char *phase, const char *shape);
const char *writer_matmul_shape(const KernelWriter *writer);

// Both back ends' templates expect it as a macro.
void write_page_table_stride(Text *source, const Program *program);

static inline bool writer_is_for_gpu(const KernelWriter *writer) {
    return writer->program->target.kind == TARGET_CUDA;
}
