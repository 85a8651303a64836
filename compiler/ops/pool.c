// The softmax-weighted mean so far of the token's run of `every` tokens (templates/pool_step.h).
#include "compiler/ops/definition.h"
#include "templates/step.h"

enum { VALUES, SCORES, BIAS };

typedef struct Pooling {
    int every;
    bool overlapping;
} Pooling;

static const char *shape(Arena *arena, Node *node) {
    const Pooling *pooling = node->attributes;
    int width = width_of(node, VALUES), halves = pooling->overlapping ? 2 : 1;
    int scores = node_optional_width(node, SCORES), biases = node_optional_width(node, BIAS);
    REQUIRE(!scores || scores == width, "values have width %d but scores %d", width, scores);
    REQUIRE(width % halves == 0, "runs that overlap need two halves, but the width is %d", width);
    REQUIRE(!biases || biases == (int64_t)pooling->every * width, "the bias must have %d rows of %d", pooling->every,
            width);
    node->width = width / halves;
    return NULL;
}

static StateNeed state(const Node *node) {
    int64_t values = width_of(node, VALUES), scores = node_optional_width(node, SCORES);
    return (StateNeed){STATE_SLOT, .elements = 3 * values, .journal = MAX_TENTATIVE * (values + scores)};
}

static OpCost cost(const Node *node) {
    return (OpCost){.row_flops = 10 * (int64_t)width_of(node, VALUES)};
}

static void add_sizes(const Node *node, KernelSpec *spec) {
    const Pooling *pooling = node->attributes;
    define_int(spec, "runs.width", node->width);
    define_int(spec, "runs.every", pooling->every);
    define_int(spec, "runs.overlapping", pooling->overlapping);
}

static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    (void)writer;
    use_template(spec, "pool.h", "pool", "Pool");
    add_sizes(node, spec);
}

static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    enum { THREADS = 32 }; // the columns are few, and the tokens go by one at a time
    (void)writer;
    use_template(spec, "pool.cuh", "pool<@>", NULL);
    spec->launch = (CudaKernelPlan){.threads = THREADS, divide_up(node->width, THREADS), 1, FOR_EACH_SPAN};
    spec->shares_launches = true;
    add_sizes(node, spec);
}

const OpDef op_pool = {
    "pool",
    "pool(values, scores, bias, every, overlapping=false)",
    .inputs = {INPUT(values, FLOAT), OPTIONAL_INPUT(scores, FLOAT), OPTIONAL_INPUT(bias, CONSTANT)},
    ATTRIBUTES_OF(Pooling, ATTRIBUTE(Pooling, every), ATTRIBUTE(Pooling, overlapping)),
    .shape = shape,
    .needs = "it needs the tokens in order",
    .state = state,
    .cost = cost,
    .lower = {lower_cpu, lower_cuda},
};
