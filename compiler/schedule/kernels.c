// Gathers loops into kernels. A collective's loop is one, and a template's one, or one for each kind of span. A loop of
// row operations takes the first place that it can:
//
// 1. the prologue of the products that read it, each of which computes it again;
// 2. the kernel that makes its input, if a block there comes to hold all that a part of the loop reads. In a row
//    program the block has computed that itself. In a product it is the last block to arrive, and runs a tail;
// 3. a row program of its own.
#include "compiler/schedule/program.h"
#include "runtime/base/numbers.h"
#include "templates/layout.h"

enum {
    MAX_LOOPS = 16,           // of a kernel, whose arguments must fit in 4 KiB
    MAX_PROLOGUE_GROUPS = 32, // a product keeps one scale for each row and group of its input

    // One block works through a part of a row. Beyond these sizes that takes longer than a launch of many blocks.
    MAX_PART_COLUMNS = 4096,
    MAX_TAIL_COLUMNS = 1024, // for up to eight rows, whose transforms' workspaces must fit a GEMV's shared memory
    MAX_PART_GROUPS = 4,

    FAIR_PART_COLUMNS = 128, // a row is cut no finer unless its groups are
};

Kernel *loop_latest_maker(const Program *program, const Loop *loop) {
    Kernel *latest = NULL;
    FOR_EACH (node, loop->nodes) {
        FOR_EACH (input, node->inputs) {
            Kernel *maker = kernel_that_makes(program, input);
            if (maker && maker != loop->kernel && (!latest || maker->launch > latest->launch)) latest = maker;
        }
    }
    return latest;
}

// Prologues

static bool rounds_to_fp8(const Node *node) {
    return node->op == &op_linear && node->weight->rounding != ROUND_PLAINLY;
}

static bool changes_its_input(const Node *linear) {
    return linear->weight->column_order || rounds_to_fp8(linear);
}

static bool needs_preparing(const Program *program, const Node *linear) {
    return !program->entry.stages_input && changes_its_input(linear);
}

// A stored input is rounded to 16 bits before FP8, so what feeds FP8 is a prologue in all of a GPU's programs or in
// none.
static const char *why_reader_cannot_compute(const Program *program, const Loop *loop, const Node *reader) {
    if (reader->op != &op_linear) return "other kernels read its results too";
    if (!program->entry.stages_input && !needs_preparing(program, reader))
        return "its input is copied asynchronously, which leaves no place for a prologue";
    if (program->target.kind == TARGET_CUDA && loop->feeds_fp8 && !changes_its_input(reader))
        return "another product rounds it to FP8, and must get what it gets in a batch";
    return node_members(reader) ? "each of a token's members would compute that input again" : NULL;
}

static const char *why_no_prologue(const Program *program, const Loop *loop) {
    if (!program->options.fuse) return "fusion is off";
    if (!loop_is_rows(loop)) return op_linear.needs;
    if (loop_gathers(loop) || loop->anchor->op->transform) return "a prologue cannot read other columns";
    if (loop->segments.items->pairing != PAIRING_NONE) return "a prologue cannot pair columns for rope";
    int results = 0;
    FOR_EACH (node, loop->nodes) results += placement_of(program, node)->stored + (node->op == &op_output);
    if (results > 1) return "that kernel has other results to store";
    return loop_reduction(loop).groups > MAX_PROLOGUE_GROUPS ? "the norm has too many groups for a prologue" : NULL;
}

static void find_prologues(Program *program) {
    FOR_EACH (loop, program->loops) loop->not_prologue = why_no_prologue(program, loop);
    FOR_EACH (node, program->graph->nodes)
        if (rounds_to_fp8(node)) loop_that_makes(program, node_input(node, 0))->feeds_fp8 = true;
    FOR_EACH (loop, program->loops) {
        FOR_EACH (node, loop->nodes) {
            FOR_EACH (input, node->inputs) {
                Loop *maker = loop_that_makes(program, input);
                if (maker && maker != loop && !maker->not_prologue)
                    maker->not_prologue = why_reader_cannot_compute(program, maker, node);
            }
        }
    }
    FOR_EACH (loop, program->loops)
        FOR_EACH (node, loop->nodes) placement_of(program, node)->stored &= loop->not_prologue != NULL;
}

// Row programs

static int greatest_common_divisor(int a, int b) {
    return b ? greatest_common_divisor(b, a % b) : a;
}

static int finest_cut_of_segment(const Segment *segment) {
    return segment->pairing == PAIRING_ROTARY ? segment->width / segment->head_dim : segment->width;
}

// The most parts that a loop's row can be cut into.
static int finest_cut_of_loop(const Loop *loop) {
    if (loop->anchor->op->transform) return 1;
    return greatest_common_divisor(finest_cut_of_segment(loop->segments.items), loop_reduction(loop).groups);
}

// The most parts of which each reads only the same part of an input.
static int finest_cut_of_input(const Node *node, int index) {
    Access access = node_access(node, index);
    Node *input = node_input(node, index);
    if (node_viewed(input) != input || input->width != node->width) return 1;
    if (access.kind == ACCESS_ELEMENT) return node->width;
    return access.kind == ACCESS_PAIR || access.kind == ACCESS_GROUP ? node->width / access.columns : 1;
}

// The columns that a block works on for one part.
static int part_columns(const Loop *loop, int parts) {
    const Node *anchor = loop->anchor;
    return anchor->op->transform ? anchor->op->workspace_floats(anchor) : anchor->width / parts;
}

static int first_packed_row(const Loop *matmul, int segment) {
    int rows = 0;
    for (int i = 0; i < segment; i++) rows += 2 * segment_pairs(&matmul->segments.items[i]);
    return rows;
}

// What a row program reads of its own kernel's results.
typedef struct Dependences {
    int finest_cut;
    int first_segment, last_segment; // of the main loop, if there is one
} Dependences;

static Dependences find_dependences(const Program *program, const Kernel *host, const RowProgram *rows) {
    Dependences found = {0, INT32_MAX, -1};
    FOR_EACH (loop, rows->loops) {
        FOR_EACH (node, loop->nodes) {
            FOR_EACH (input, node->inputs) {
                const Placement *source = placement_of(program, node_viewed(input));
                if (!source->loop || source->loop == loop || source->loop->kernel != host) continue;
                found.finest_cut = greatest_common_divisor(found.finest_cut, finest_cut_of_input(node, input_index));
                if (source->loop != host->main) continue;
                found.first_segment = min_of(found.first_segment, source->segment);
                found.last_segment = max_of(found.last_segment, source->segment);
            }
        }
    }
    return found;
}

// A divisor of `finest`, as great as the program's loops allow.
static int choose_parts(const RowProgram *rows, int finest) {
    bool reduces = false;
    FOR_EACH (loop, rows->loops) {
        finest = greatest_common_divisor(finest, finest_cut_of_loop(loop));
        reduces |= loop_reduction(loop).groups > 0;
    }
    int parts = reduces ? finest : min_of(finest, max_of(rows->loops.items[0]->anchor->width / FAIR_PART_COLUMNS, 1));
    while (finest % parts) parts--;
    return parts;
}

// Only a tail that reads one segment can be cut.
static void cut_tail(const Loop *matmul, Dependences reads, RowProgram *tail) {
    const Segment *segment = &matmul->segments.items[reads.first_segment];
    int finest = greatest_common_divisor(reads.finest_cut, finest_cut_of_segment(segment));
    tail->parts = choose_parts(tail, reads.first_segment == reads.last_segment ? finest : 1);
    tail->first_row = first_packed_row(matmul, reads.first_segment);
    tail->part_rows = tail->parts > 1 ? segment->width / tail->parts * (segment->pairing == PAIRING_ZIP ? 2 : 1)
                                      : first_packed_row(matmul, reads.last_segment + 1) - tail->first_row;
}

// Cuts the program's rows into parts. Returns why those would be too much for one block, or NULL.
static const char *cut(const Program *program, const Kernel *host, RowProgram *rows) {
    Dependences reads = find_dependences(program, host, rows);
    if (host->main) cut_tail(host->main, reads, rows);
    else rows->parts = choose_parts(rows, reads.finest_cut);

    int most = host->main ? MAX_TAIL_COLUMNS : MAX_PART_COLUMNS;
    FOR_EACH (loop, rows->loops) // a wide group is one block's work in any case
        if (!host->main) most = max_of(most, part_columns(loop, finest_cut_of_loop(loop)));
    FOR_EACH (loop, rows->loops) {
        bool reads_widely =
            host->main && loop_gathers(loop) && node_input(loop->anchor, 0)->width / rows->parts > MAX_PART_COLUMNS;
        if (part_columns(loop, rows->parts) > most || reads_widely)
            return "one block would have too many columns to work through";
        if (loop_reduction(loop).groups > MAX_PART_GROUPS * rows->parts)
            return "one block would have too many groups to work through";
    }
    return NULL;
}

// The last block to arrive with some columns of a token's choices holds just those columns of each choice.
static bool sums_choices(const Program *program, const Kernel *host, const Loop *loop) {
    const Segment *segment = host->main->segments.items;
    if (host->rows.count || host->main->segments.count > 1 || segment->pairing != PAIRING_NONE) return false;
    if (!loop_gathers(loop) || loop->segments.items->pairing != PAIRING_NONE || loop->anchor->width != segment->width)
        return false;
    FOR_EACH (node, loop->nodes) {
        FOR_EACH (input, node->inputs) {
            Access access = node_access(node, input_index);
            bool by_choice =
                node_viewed(input) == input && access.kind == ACCESS_PARTS && access.columns == segment->width;
            if (kernel_that_makes(program, input) == host && !by_choice) return false;
        }
    }
    return true;
}

static bool reads_from(const Program *program, const Loop *loop, const RowProgram *rows) {
    FOR_EACH (node, loop->nodes)
        FOR_EACH (input, node->inputs)
            FOR_EACH (other, rows->loops)
                if (loop_that_makes(program, input) == other) return true;
    return false;
}

// Adds a loop to a row program of the host's, or as a new tail. Returns why it cannot, or NULL.
static const char *join_kernel(Program *program, Kernel *host, Loop *loop) {
    Arena *arena = program->graph->arena;
    if (host->anchor->layer != loop->anchor->layer || host->anchor->stage != loop->anchor->stage)
        return "that kernel belongs to another layer, or has other rows";
    if (host->loops.count == MAX_LOOPS) return "that kernel has too many loops already";
    bool grouped = host->main && node_members(host->anchor);
    if (host->main && !(kernel_is_matmul(host) && program->entry.stages_input))
        return "only a product of few rows has a tail";
    if (grouped && !sums_choices(program, host, loop)) return "a grouped product's tail can only add up its parts";

    RowProgram *joined = NULL, grown = {.parts = 1};
    FOR_EACH (rows, host->rows) {
        if (!reads_from(program, loop, rows)) continue;
        if (joined) return "it reads two tails, which different blocks run";
        joined = rows;
        FOR_EACH (earlier, rows->loops) PUSH(arena, grown.loops, earlier);
    }
    PUSH(arena, grown.loops, loop);
    const char *why = grouped ? NULL : cut(program, host, &grown);
    if (why) return why;
    if (joined) *joined = grown;
    else PUSH(arena, host->rows, arena_copy(arena, &grown, sizeof grown));
    PUSH(arena, host->loops, loop);
    loop->kernel = host;
    return NULL;
}

// Kernels

static Kernel *add_kernel(Program *program, Kernel kernel) {
    Arena *arena = program->graph->arena;
    kernel.id = kernel.launch = program->kernels.count;
    if (kernel.prologue) PUSH(arena, kernel.loops, kernel.prologue);
    if (kernel.main) PUSH(arena, kernel.loops, kernel.main);
    Kernel *added = arena_copy(arena, &kernel, sizeof kernel);
    PUSH(arena, program->kernels, added);
    return added;
}

static void place_rows(Program *program, Loop *loop) {
    Arena *arena = program->graph->arena;
    Kernel *host = loop_latest_maker(program, loop);
    const char *apart = loop->apart;
    if (host && program->options.fuse) {
        const char *why = join_kernel(program, host, loop);
        if (!why) return;
        apart = apart ? arena_format(arena, "%s, and %s", apart, why) : why;
    }
    RowProgram *rows = NEW(arena, RowProgram, .parts = loop->anchor->op->transform ? 1 : loop_reduction(loop).groups);
    loop->kernel = add_kernel(program, (Kernel){KERNEL_ROWS, .anchor = loop->anchor, .before = host, .apart = apart});
    PUSH(arena, rows->loops, loop);
    PUSH(arena, loop->kernel->rows, rows);
    PUSH(arena, loop->kernel->loops, loop);
}

static Kernel *latest_maker_of_inputs(const Program *program, Node *node) {
    return loop_latest_maker(program, &(Loop){.nodes = INPUTS(node)});
}

// An expert's products share it, if they have tiles of one size.
static Kernel *sorting_for(Program *program, Node *linear) {
    FOR_EACH (kernel, program->kernels) {
        if (kernel->kind != KERNEL_SORT || node_chooser(kernel->anchor) != node_chooser(linear)) continue;
        const Weight *sorted = kernel->anchor->weight, *wanted = linear->weight;
        if (sorted->members.first == wanted->members.first && sorted->members.count == wanted->members.count &&
            matmul_has_short_tiles(kernel->anchor) == matmul_has_short_tiles(linear))
            return kernel;
    }
    return add_kernel(program, (Kernel){KERNEL_SORT, .anchor = linear});
}

// A product's prologue moves on to the kernel that prepares its input, if it has one.
static void add_input_kernels(Program *program, Kernel *matmul) {
    Node *linear = matmul->anchor;
    Kernel input = {.anchor = linear, .prologue = matmul->prologue};
    if (node_chooser(linear) && !program->entry.stages_input) matmul->sorting = sorting_for(program, linear);
    if (needs_preparing(program, linear)) {
        input.kind = KERNEL_PREPARE;
        matmul->preparation = add_kernel(program, input);
        matmul->prologue = NULL;
    }
    if (program->target.kind == TARGET_CUDA && matmul_shrunk_width(linear->matmul)) {
        input.kind = KERNEL_SHRINK;
        matmul->shrink = add_kernel(program, input);
    }
}

static void place_template(Program *program, Loop *loop) {
    Node *anchor = loop->anchor;
    Kernel kernel = {anchor->op->collective ? KERNEL_COLLECTIVE : KERNEL_TEMPLATE, .anchor = anchor, .main = loop,
                     .apart = loop->apart};
    kernel.before = latest_maker_of_inputs(program, anchor);
    if (anchor->matmul) {
        Loop *input = loop_that_makes(program, anchor->matmul->input);
        if (!input->not_prologue) {
            kernel.prologue = input;
            kernel.before = latest_maker_of_inputs(program, input->anchor), kernel.apart = input->apart;
        } else if (kernel.before == input->kernel) {
            kernel.apart = input->not_prologue;
        }
        add_input_kernels(program, &kernel);
    }
    if (anchor->op->separates_spans && program->target.kind == TARGET_CUDA) {
        kernel.spans = LONG_SPANS;
        if (program->entry.max_rows > SHORT_SPAN_ROWS) add_kernel(program, kernel);
        kernel.spans = SHORT_SPANS;
    }
    loop->kernel = add_kernel(program, kernel);
    if (kernel.preparation) kernel.preparation->matmul = loop->kernel;
    if (kernel.sorting) kernel.sorting->matmul = loop->kernel;
    if (kernel.shrink) kernel.shrink->matmul = loop->kernel;
}

void program_form_kernels(Program *program) {
    find_prologues(program);
    FOR_EACH (loop, program->loops) {
        if (!loop_is_rows(loop)) place_template(program, loop);
        else if (loop->not_prologue) place_rows(program, loop);
    }
}
