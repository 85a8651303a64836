// Causal attention over paged keys and values. A score is score(scale * q . k, distance) - slope * distance, and a sink
// joins the softmax.
#include "compiler/ops/attend_tiles.h"
#include "compiler/ops/attributes.h"
#include "compiler/ops/definition.h"
#include "compiler/ops/streaming_attention.h"
#include "templates/cpu/worker.h"
#include "templates/step.h"

enum { Q, KEYS, VALUES, SLOPES, SINKS };

static int heads_of(const Node *node, int input) {
    return width_of(node, input) / ATTRIBUTES(Attention, node)->head_dim;
}

static const char *shape(Arena *arena, Node *node) {
    int q = width_of(node, Q), k = width_of(node, KEYS), v = width_of(node, VALUES);
    int head_dim = ATTRIBUTES(Attention, node)->head_dim;
    REQUIRE(head_dim <= MAX_ATTENTION_DIM, "head_dim is at most %d, not %d", MAX_ATTENTION_DIM, head_dim);
    REQUIRE(k == v, "keys have width %d but values %d", k, v);
    REQUIRE(q % head_dim == 0 && k % head_dim == 0, "widths %d and %d are not whole heads of %d", q, k, head_dim);
    REQUIRE(q % k == 0, "%d query heads cannot share %d heads of keys and values", q / head_dim, k / head_dim);
    for (int i = SLOPES; i <= SINKS; i++)
        REQUIRE(!node_optional_width(node, i) || width_of(node, i) == q / head_dim, "there are %d %s for %d heads",
                width_of(node, i), node->op->inputs[i].name, q / head_dim);
    return shape_same(arena, node);
}

// A score and its function, and a value's share.
static OpCost cost(const Node *node) {
    int operations = 0;
    FOR_EACH (term, ATTRIBUTES(Attention, node)->score) operations += term.op && op_is_pointwise(term.op);
    return (OpCost){.context_flops = 4 * (int64_t)node->width + (int64_t)operations * heads_of(node, Q)};
}

static bool shard(Arena *arena, Node *node, Part part, Part *inputs) {
    (void)arena;
    int head_dim = ATTRIBUTES(Attention, node)->head_dim;
    Part heads, groups;
    if (!part_in_units(part, head_dim, &heads) ||
        !part_groups(heads, heads_of(node, Q) / heads_of(node, KEYS), &groups))
        return false;
    inputs[Q] = part;
    inputs[KEYS] = inputs[VALUES] = part_times(groups, head_dim);
    inputs[SLOPES] = inputs[SINKS] = heads;
    return true;
}

static void add_score_function(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    static const char *const parameters[] = {"score", "distance"};
    Formula formula = ATTRIBUTES(Attention, node)->score;
    bool sloped = node_optional_width(node, SLOPES);
    if (writer_is_for_gpu(writer)) define_int(spec, "changes_scores", formula.count || sloped);
    if (!formula.count && !sloped) return;
    text_add(&spec->functions, "INLINE vec @changed_score(vec score, vec distance, float slope) {\n");
    const char *result = formula.count ? write_formula(&spec->functions, formula, parameters) : "score";
    text_add(&spec->functions, "    return %s%s;\n}\n\n", result, sloped ? " - slope * distance" : "");
    define_constant(spec, NULL, "changed_score", "@changed_score");
}

// Returns the initializer of AttendInputs.
static const char *add_sizes(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    const Attention *attention = node->attributes;
    const Node *keys = node_input(node, KEYS);
    define_int(spec, "heads", heads_of(node, Q));
    define_int(spec, "kv_heads", heads_of(node, KEYS));
    define_int(spec, "head_dim", attention->head_dim);
    define_float(spec, "scale", attention->scale);
    define_int(spec, "window", node_state(keys).window);
    define_int(spec, "in_head", node->stage == STAGE_HEAD);
    define_constant(spec, "static constexpr long long", "page_bytes", writer_page_bytes(writer, keys));
    add_score_function(writer, node, spec);
    const char *inputs = writer_inputs(writer);
    return FORMAT("{%s, a.%s}", inputs, writer_page_table(writer, keys));
}

// A stretch is long enough to be worth a softmax of its own, and a context has at most 32.
static void lower_cpu(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    const char *step = writer_step(writer), *inputs = add_sizes(writer, node, spec);
    use_template(spec, "attend.h", "attend", "Attend");
    define_int(spec, "stretch", max_of(256, round_up(divide_up(writer->program->options.context, 32), PAGE_TOKENS)));
    spec->definer = "DEFINE_ATTENTION";
    spec->workspace_bytes = ATTENTION_WORKSPACE_BYTES;
    spec->arguments = FORMAT("a.%s, (AttendInputs)%s, a.%s, $_stretch, $_shape", step, inputs,
                             writer_argument(writer, "char", "workspace", writer->kernel->workspace));
}

// All programs take the stripes of one, since those set the order of sums. A tile has up to 16 KiB of operands.
static void lower_short_spans(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    const Program *program = writer->program;
    int kv_heads = heads_of(node, KEYS), head_dim = ATTRIBUTES(Attention, node)->head_dim;
    int tile_keys = head_dim <= 128 ? 64 : head_dim <= 256 ? 32 : 16;
    const char *name = FORMAT("attention %d on %d x %d", heads_of(node, Q), kv_heads, head_dim);
    int stripes = tuning_choose(writer_tunable(writer, "cuda-decode", name), KNOB_CONTEXT_SPLITS,
                                stripes_for(&program->target, kv_heads));
    while (stripes / 2 >= divide_up(program->options.context, tile_keys)) stripes /= 2;
    use_template(spec, "attend.cuh", "Attend<@>::run", NULL);
    lower_streaming_attention(&program->target, spec,
                              (StreamingShape){head_dim, head_dim, tile_keys, stripes, .is_compute_bound = false});
}

static void lower_cuda(KernelWriter *writer, const Node *node, KernelSpec *spec) {
    const char *step = writer_step(writer);
    int head_dim = ATTRIBUTES(Attention, node)->head_dim;
    spec->arguments = FORMAT("a.%s, %s", step, add_sizes(writer, node, spec));
    spec->uses_tensor_cores = true;
    define_int(spec, "sloped", node_optional_width(node, SLOPES) > 0);
    define_int(spec, "has_sinks", node_optional_width(node, SINKS) > 0);
    if (writer->kernel->spans == SHORT_SPANS) lower_short_spans(writer, node, spec);
    else lower_attend_tiles(writer, spec, head_dim, node_state(node_input(node, KEYS)).window);
}

const OpDef op_attend = {
    "attend",
    .inputs = {INPUT(q, OPERAND), INPUT(keys, PAGES), INPUT(values, PAGES), OPTIONAL_INPUT(slopes, CONSTANT),
               OPTIONAL_INPUT(sinks, CONSTANT)},
    ATTRIBUTES_OF(Attention, ATTRIBUTE(Attention, head_dim), ATTRIBUTE(Attention, scale), ATTRIBUTE(Attention, score)),
    .shape = shape,
    .needs = "attention needs whole heads, and the keys and values of all the step's tokens",
    .runs_in_head = true,
    .cost = cost,
    .shard = shard,
    .lower = {lower_cpu, lower_cuda},
    .separates_spans = true,
};
