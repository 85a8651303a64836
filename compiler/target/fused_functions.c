#include "compiler/target/fused_functions.h"

#include <ctype.h>

#include "compiler/target/statements.h"
#include "runtime/base/numbers.h"

static void write_function(KernelSpec *spec, const char *result, const char *name, const char *parameters,
                           const char *body) {
    text_add(&spec->functions, "INLINE %s @%s(const void *arguments, int row%s) {\n", result, name, parameters);
    if (strstr(body, "a->")) text_add(&spec->functions, "    const $_Arguments *a = (const $_Arguments *)arguments;\n");
    text_add(&spec->functions, "%s}\n\n", body);
}

// One that the template calls.
static void write_hook(KernelSpec *spec, const char *result, const char *field, const char *parameters,
                       const char *body) {
    const char *name = text_only(spec->arena, field, "");
    write_function(spec, result, name, parameters, body);
    define_constant(spec, NULL, field, arena_format(spec->arena, "@%s", name));
}

// What a hook takes after its row, and its name and result.
typedef struct Signature {
    const char *result, *name, *index;
    const char *parameters, *arguments; // after `n`, as they are declared and as they are passed on
} Signature;

// Such as "EpilogueValues": what a hook's fetch returns.
static const char *fetched_type(KernelWriter *writer, const char *hook) {
    return FORMAT("%c%sValues", toupper(hook[0]), hook + 1);
}

// On a GPU this is two functions, whose `type` of values the first returns and the second takes.
static void write_statements(KernelWriter *writer, KernelSpec *spec, Signature hook, const char *type,
                             Statements statements) {
    const char *place = FORMAT(", int %s, int n", hook.index), *parameters = FORMAT("%s%s", place, hook.parameters);
    if (statements.fetch) {
        write_function(spec, type, FORMAT("fetch_%s", hook.name), place, statements.fetch);
        parameters = FORMAT("%s, %s fetched", parameters, type);
    }
    write_function(spec, hook.result, hook.name, parameters, statements.body);
}

// A template that has nothing to do in between may call the hook without its fetch.
static void write_loop_hook(KernelWriter *writer, KernelSpec *spec, Signature hook, const char *values,
                            Statements statements) {
    const char *type = fetched_type(writer, hook.name), *place = FORMAT("arguments, row, %s, n", hook.index);
    write_statements(writer, spec, hook, type, statements);
    define_constant(spec, NULL, hook.name, FORMAT("@%s", hook.name));
    if (!statements.fetch) return;
    define_constant(spec, "using", type, FORMAT("%s<%d>", values, statements.fetched));
    write_function(spec, hook.result, hook.name, FORMAT(", int %s, int n%s", hook.index, hook.parameters),
                   FORMAT("    return %s(%s%s, fetch_%s(%s));\n", hook.name, place, hook.arguments, hook.name, place));
}

static void write_loader(KernelWriter *writer, KernelSpec *spec, const char *field, const Node *node) {
    write_hook(spec, "vec", field, ", int column, int n",
               FORMAT("    return %s;\n", write_load(writer, node, (Load){"row", "column", false})));
}

static void write_reduction(KernelWriter *writer, KernelSpec *spec, const Loop *loop) {
    Reduction reduction = loop_reduction(loop);
    define_int(spec, "norm.groups", reduction.groups);
    if (!reduction.groups) return;
    define_int(spec, "norm.group_width", loop->anchor->width / reduction.groups);
    define_float(spec, "norm.eps", reduction.eps);
    define_int(spec, "norm.centered", reduction.kind == REDUCE_CENTERED);
    define_int(spec, "norm.largest", reduction.kind == REDUCE_LARGEST);
    write_loader(writer, spec, "norm.input", node_input(loop->anchor, 0));
}

static const char *index_name(const Segment *segment) {
    return segment->pairing == PAIRING_ROTARY ? "pair" : "column";
}

static int segment_indices(const Segment *segment) {
    return segment->pairing == PAIRING_ROTARY ? segment->width / 2 : segment->width;
}

// Products

// Statements that turn a grouped product's row into its token, and `column` into one of a value whose parts lie
// `stride` apart.
static const char *split_row(const KernelWriter *writer, int stride) {
    int choices = node_choices(writer->kernel->anchor);
    return FORMAT("%s    row /= %d;\n", stride ? FORMAT("    column += row %% %d * %d;\n", choices, stride) : "",
                  choices);
}

// Ranks with different experts share kernels, so they load it.
static const char *first_expert(KernelWriter *writer, const Node *linear) {
    if (!writer->program->options.divides_experts) return FORMAT("%d", linear->weight->members.first);
    Address address = {REGION_CONSTANTS, writer->packing->first_expert_offsets[linear->id]};
    return FORMAT("*a->%s", writer_argument(writer, "const int", "first_expert", address));
}

static void write_member(KernelWriter *writer, KernelSpec *spec) {
    const Node *linear = writer->kernel->anchor, *chooser = node_chooser(linear);
    const char *choice = FORMAT("row %% %d", node_choices(linear));
    if (chooser) {
        const char *expert = write_load(writer, chooser, (Load){FORMAT("(row / %d)", chooser->width), choice, true});
        choice =
            FORMAT("member_among(first_lane(%s), %s, %d)", expert, first_expert(writer, linear), node_members(linear));
    }
    write_function(spec, "int", "member", "", FORMAT("    return %s;\n", choice));
}

// Puts `lines` before the statements, and before a fetch that loads anything.
static Statements preceded(KernelWriter *writer, Statements statements, const char *lines, const char *fetch_lines) {
    statements.body = FORMAT("%s%s", lines, statements.body);
    if (statements.fetched) statements.fetch = FORMAT("%s%s", fetch_lines, statements.fetch);
    return statements;
}

static void write_prologue(KernelWriter *writer, KernelSpec *spec) {
    const Loop *prologue = writer->kernel->prologue;
    const Node *linear = writer->kernel->anchor, *input = linear->matmul->input;
    write_reduction(writer, spec, prologue);
    Statements statements = prologue ? write_segment(writer, prologue, 0, input) : write_return_of(writer, input);
    if (node_members(linear)) {
        const char *split = split_row(writer, ATTRIBUTES(Linear, linear)->input_stride);
        statements = preceded(writer, statements, statements.fetch ? "" : split, split);
    }
    write_loop_hook(writer, spec, (Signature){"vec", "prologue", "column", ", Moments norm", ", norm"}, "Values",
                    statements);
}

static const char *find_owner(KernelWriter *writer, const Segment *segment, const char *statements) {
    const char *owner = "    int owner = @member(arguments, row), within = column;\n";
    return FORMAT("%s%s", statements && strstr(statements, "owner") ? owner : "", split_row(writer, segment->width));
}

static Statements write_matmul_part(KernelWriter *writer, const Segment *segment, int k) {
    int indices = segment_indices(segment);
    const char *index = index_name(segment);
    Statements part = write_segment(writer, writer->kernel->main, k, NULL);
    if (node_members(writer->kernel->anchor))
        part = preceded(writer, part, find_owner(writer, segment, part.body), find_owner(writer, segment, part.fetch));
    if (indices == segment_pairs(segment) * (segment->pairing == PAIRING_NONE ? 2 : 1)) return part;
    const char *fewer = part.fetch ? "" : FORMAT("    n = smaller(n, %d - %s);\n", indices, index);
    return preceded(writer, part, FORMAT("    if (%s >= %d) return; // padding\n%s", index, indices, fewer),
                    FORMAT("    if (%s >= %d) return {};\n", index, indices));
}

// Calls part `k` on a pair of the segment's results, or on each of the two.
static Statements call_matmul_part(KernelWriter *writer, const Segment *segment, int k, const char *pair,
                                   const char *indent) {
    bool paired = segment->pairing != PAIRING_NONE;
    Text calls = text_new(writer->arena);
    StringList fetches = {0};
    for (int side = 0; side < (paired ? 1 : 2); side++) {
        const char *place = FORMAT("arguments, row, %s, n", paired ? pair : FORMAT("paired_row(%s, %d)", pair, side));
        text_add(&calls, "%s@part%d(%s, %s%s);\n", indent, k, place,
                 paired ? "first, second"
                 : side ? "second"
                        : "first",
                 writer_is_for_gpu(writer) ? FORMAT(", fetched.sides[%d]", side) : "");
        PUSH(writer->arena, fetches, FORMAT("fetch_part%d(%s)", k, place));
    }
    return (Statements){.body = calls.chars,
                        .fetch = FORMAT("%sreturn {{%s}};\n", indent, text_join(writer->arena, fetches, ", "))};
}

// One function for each segment, and the epilogue to choose among them.
static void write_matmul_epilogue(KernelWriter *writer, KernelSpec *spec) {
    SegmentList segments = writer->kernel->main->segments;
    Text choice = text_new(writer->arena), fetch = text_new(writer->arena);
    int first = 0, fetched = 0;
    FOR_EACH (segment, segments) {
        int k = segment_index;
        bool paired = segment.pairing != PAIRING_NONE, last = k == segments.count - 1, branches = k || !last;
        Statements part = write_matmul_part(writer, &segment, k);
        write_statements(writer, spec,
                         (Signature){"void", FORMAT("part%d", k), index_name(&segment),
                                     paired ? ", vec first, vec second" : ", vec value", NULL},
                         "EpilogueValues::Side", part);
        fetched = max_of(fetched, part.fetched);

        Statements call = call_matmul_part(writer, &segment, k, first ? FORMAT("pair - %d", first) : "pair",
                                           branches ? "        " : "    ");
        first += segment_pairs(&segment);
        const char *opening =
            branches ? FORMAT("    %s%s{\n", k ? "} else " : "", last ? "" : FORMAT("if (pair < %d) ", first)) : "";
        const char *closing = k && last ? "    }\n" : "";
        text_add(&choice, "%s%s%s", opening, call.body, closing);
        text_add(&fetch, "%s%s%s", opening, call.fetch, closing);
    }
    write_loop_hook(writer, spec, (Signature){"void", "epilogue", "pair", ", vec first, vec second", ", first, second"},
                    "PairValues", (Statements){choice.chars, writer_is_for_gpu(writer) ? fetch.chars : NULL, fetched});
}

static void write_epilogue(KernelWriter *writer, KernelSpec *spec, const Loop *loop) {
    write_loop_hook(writer, spec, (Signature){"void", "epilogue", "column", ", vec value", ", value"}, "Values",
                    write_segment(writer, loop, 0, NULL));
}

void write_fused_functions(KernelWriter *writer, KernelSpec *spec) {
    const Kernel *kernel = writer->kernel;
    if (node_members(kernel->anchor)) write_member(writer, spec);
    if (kernel_stages(writer->program, kernel)) write_prologue(writer, spec);
    if (kernel_is_matmul(kernel)) write_matmul_epilogue(writer, spec);
    else if (kernel->main) write_epilogue(writer, spec, kernel->main);
}

// Row programs

int loop_indices(const Loop *loop) {
    return segment_indices(loop->segments.items);
}

int loop_run(const Loop *loop) {
    int edges = PANEL_PAIRS; // the run is the lowest bit of any
    FOR_EACH (segment, loop->segments)
        if (segment.pairing == PAIRING_ROTARY) edges |= segment.turned | segment.head_dim / 2;
    FOR_EACH (node, loop->nodes)
        if (node->inputs.count) edges |= node_access(node, 0).run;
    return edges & -edges;
}

int row_program_workspace(const RowProgram *rows) {
    int floats = 0;
    FOR_EACH (loop, rows->loops)
        if (loop->anchor->op->transform) floats = max_of(floats, loop->anchor->op->workspace_floats(loop->anchor));
    return floats;
}

static void write_transform(KernelWriter *writer, KernelSpec *spec, const Loop *loop) {
    const Node *anchor = loop->anchor;
    use_template(spec, NULL, "row_transform", "RowTransform");
    define_int(spec, "width", anchor->width);
    define_int(spec, "input_width", node_input(anchor, 0)->width);
    write_loader(writer, spec, "input", node_input(anchor, 0));
    write_hook(spec, "void", "transform", ", float *workspace", anchor->op->transform(writer, anchor));
    write_epilogue(writer, spec, loop);
}

static void write_map(KernelWriter *writer, KernelSpec *spec, const Loop *loop, int parts) {
    int part_indices = divide_up(loop_indices(loop), parts), edges = loop_run(loop);
    if (loop_gathers(loop) && parts > 1) edges |= part_indices;
    use_template(spec, NULL, "row_loop", "RowLoop");
    define_int(spec, "indices", loop_indices(loop));
    define_int(spec, "part_indices", part_indices);
    if (!writer_is_for_gpu(writer)) define_int(spec, "run", edges & -edges);
    write_reduction(writer, spec, loop);
    write_loop_hook(writer, spec,
                    (Signature){"void", "body", index_name(loop->segments.items), ", Moments norm", ", norm"}, "Values",
                    write_segment(writer, loop, 0, NULL));
}

KernelSpec write_row_loop(KernelWriter *writer, const Loop *loop, int parts) {
    KernelSpec spec = kernel_spec_new(writer->arena);
    if (loop->anchor->op->transform) write_transform(writer, &spec, loop);
    else write_map(writer, &spec, loop, parts);
    return spec;
}
