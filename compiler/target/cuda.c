// The CUDA back end: programs for few rows, for a batch and for many, and CUDA C++ that instantiates templates/cuda/
// for them.
//
// Only shapes and the tuning decide on tiles and grids, so one source serves all cards. The heuristics are reasoned
// from an H100's data sheet, not measured. Whatever the tuning says, a tile fits its card.
#include "compiler/target/device_code.h"
#include "compiler/target/fused_functions.h"
#include "compiler/target/matmul.h"
#include "runtime/base/numbers.h"
#include "templates/step.h"

enum { DECODE_ROWS = 4, WARP = 32 };

// Row programs

enum { RUN_COLUMNS = 8 * WARP };

// One block takes at most this many columns of a row that can be cut anywhere.
static int parts_of(const RowProgram *rows) {
    return rows->parts ? rows->parts : 1 + (loop_indices(rows->loops.items[0]) - 1) / 1024;
}

// The most indices that threads can work on at once. A transform is one warp's work.
static int widest_group(const RowProgram *rows) {
    int widest = 1;
    FOR_EACH (loop, rows->loops) {
        int groups = loop_reduction(loop).groups;
        if (!loop->anchor->op->transform)
            widest =
                max_of(widest, groups ? loop_indices(loop) / groups : divide_up(loop_indices(loop), parts_of(rows)));
    }
    return widest;
}

// A warp for each run of a norm's group (templates/cuda/moments.cuh), or for two of a wide one. Without a norm, threads
// wait for nothing and may be more.
static int team_threads(const RowProgram *rows) {
    enum { MOST_WARPS = 16 };
    int runs = divide_up(widest_group(rows), RUN_COLUMNS);
    if (runs == 1) return WARP;
    return WARP * min_of(MOST_WARPS, runs > 8 ? divide_up(runs, 2) : rows->parts ? runs : 2 * runs);
}

static void lower_rows(KernelWriter *writer, KernelSpec *spec) {
    enum { MOST_WARP_TEAMS = 4 };
    const RowProgram *rows = writer->kernel->rows.items[0];
    int parts = parts_of(rows), threads = team_threads(rows);
    int teams = threads == WARP ? min_of(parts, MOST_WARP_TEAMS) : 1;
    use_template(spec, "rows.cuh", "rows<@>", NULL);
    spec->arguments = FORMAT("a.%s", writer_row_count(writer));
    spec->launch = (CudaKernelPlan){.threads = teams * threads,
                                    divide_up(parts, teams),
                                    1,
                                    FOR_EACH_ROW,
                                    row_program_workspace(rows) * sizeof(float)};
    spec->shares_launches = true;
    define_int(spec, "parts", parts);
    define_int(spec, "warp_teams", threads == WARP ? teams : 0);
}

static KernelSpec lower(KernelWriter *writer) {
    KernelSpec spec = kernel_spec_new(writer->arena);
    const Node *anchor = writer->kernel->anchor;
    if (writer->kernel->kind == KERNEL_ROWS) lower_rows(writer, &spec);
    else anchor->op->lower[TARGET_CUDA](writer, anchor, &spec);
    spec.launch.spans = writer->kernel->spans;
    return spec;
}

// Structs

// Writes the struct that specializes a template, and returns its name.
static const char *define_struct(KernelWriter *writer, const KernelSpec *spec, const char *role, const char *base) {
    const char *name = writer->definitions++ ? FORMAT("$_%s%d", role, writer->definitions) : FORMAT("$_%s", role);
    const char *functions = text_replace(writer->arena, spec->functions.chars, "@", "");
    text_add(&writer->text, "struct %s%s%s {\n", name, base ? " : " : "", base ? base : "");
    FOR_EACH (constant, spec->constants) {
        const char *dot = strrchr(constant.name, '.');
        if (constant.declaration)
            text_add(&writer->text, "    %s %s = %s;\n", constant.declaration, dot ? dot + 1 : constant.name,
                     constant.value);
    }
    for (const char *line = functions; line[0] && line[1]; line += strcspn(line, "\n") + 1)
        text_add(&writer->text, "%s%s%.*s\n", line == functions ? "\n" : "", *line == '\n' ? "" : "    ",
                 (int)strcspn(line, "\n"), line);
    text_add(&writer->text, "};\n\n");
    return name;
}

// Returns the type that runs them.
static const char *define_loops(KernelWriter *writer, const RowProgram *rows) {
    StringList names = {0};
    FOR_EACH (loop, rows->loops) {
        KernelSpec spec = write_row_loop(writer, loop, parts_of(rows));
        const char *name = define_struct(writer, &spec, "Loop", NULL);
        PUSH(writer->arena, names, FORMAT("%s<%s>", spec.type, name));
    }
    return FORMAT("RowProgram<%s>", text_join(writer->arena, names, ", "));
}

// A warp takes a row if the groups are narrow, and otherwise the block takes one after the other.
static const char *define_tail(KernelWriter *writer, KernelSpec *matmul, const RowProgram *rows) {
    int floats = row_program_workspace(rows);
    KernelSpec tail = kernel_spec_new(writer->arena);
    define_constant(&tail, "using", "Rows", define_loops(writer, rows));
    define_int(&tail, "parts", rows->parts);
    define_int(&tail, "first_row", rows->first_row);
    define_int(&tail, "part_rows", rows->part_rows);
    define_int(&tail, "team_threads", team_threads(rows) == WARP ? WARP : matmul->launch.threads);
    define_int(&tail, "workspace_floats", floats);
    define_int(&tail, "first_counter", matmul->counters);
    matmul->counters += rows->parts;
    int bytes = DECODE_ROWS * floats * sizeof(float);
    matmul->launch.shared_bytes = max_of(matmul->launch.shared_bytes, bytes);
    return define_struct(writer, &tail, "Tail", NULL);
}

static void add_row_programs(KernelWriter *writer, KernelSpec *spec) {
    const Kernel *kernel = writer->kernel;
    if (kernel->kind == KERNEL_ROWS) {
        define_constant(spec, "using", "Rows", define_loops(writer, kernel->rows.items[0]));
    } else if (node_members(kernel->anchor) && kernel->rows.count) {
        KernelSpec sum = write_row_loop(writer, kernel->rows.items[0]->loops.items[0], kernel->rows.items[0]->parts);
        define_constant(spec, "using", "Sum", define_struct(writer, &sum, "Loop", NULL));
    } else if (kernel_is_matmul(kernel) && writer->program->entry.stages_input) {
        StringList tails = {0};
        FOR_EACH (rows, kernel->rows) PUSH(writer->arena, tails, define_tail(writer, spec, rows));
        define_constant(spec, "using", "Tails", FORMAT("TailList<%s>", text_join(writer->arena, tails, ", ")));
    }
}

// Launches

static const char *default_arguments(KernelWriter *writer) {
    const Node *anchor = writer->kernel->anchor;
    const char *step = writer_step(writer), *inputs = writer_inputs(writer);
    return FORMAT("a.%s, {%s}%s", step, inputs,
                  anchor->op->state ? FORMAT(", %s", writer_slots(writer, anchor, "a.")) : "");
}

// Blocks that split a sum leave their parts in the workspace, and count themselves.
static const char *write_call(KernelWriter *writer, const KernelSpec *spec, const char *shape) {
    const char *arguments = spec->arguments ? spec->arguments : default_arguments(writer);
    if (spec->takes_counters) {
        Address first = {REGION_COUNTERS, writer->first_counter * sizeof(unsigned)};
        const char *workspace = "nullptr", *counters = "nullptr";
        if (spec->workspace_bytes || spec->workspace_row_bytes)
            workspace = FORMAT("a.%s", writer_argument(writer, "float", "workspace", writer->kernel->workspace));
        if (spec->counters) counters = FORMAT("a.%s", writer_argument(writer, "unsigned", "counters", first));
        arguments = FORMAT("%s, %s, %s", arguments, workspace, counters);
    }
    return FORMAT("%s(&a, %s);\n", text_replace(writer->arena, spec->entry, "@", shape), arguments);
}

static bool can_share(const KernelSpec *const *specs, int count) {
    for (int i = 0; i < count; i++)
        if (!specs[i]->shares_launches) return false;
    return true;
}

// Templates check with these that their shared memory fits.
static void add_launch_constants(KernelSpec *spec, const char *threads) {
    const CudaKernelPlan *launch = &spec->launch;
    define_constant(spec, "static constexpr int", "threads", threads);
    define_int(spec, "shared_bytes", launch->shared_bytes);
    if (launch->warpgroup_shared_bytes) define_int(spec, "warpgroup_shared_bytes", launch->warpgroup_shared_bytes);
}

// Lets the compiler load and store adjacent columns together.
static const char *assume_alignment(const KernelWriter *writer) {
    StringList names = {0};
    FOR_EACH (argument, writer->arguments) {
        Address at = argument.address;
        bool holds_values = text_ends_with(argument.type, "float") || text_ends_with(argument.type, "operand");
        if (holds_values && (at.region == REGION_ROWS || at.offset % 16 == 0))
            PUSH(writer->arena, names, FORMAT("a.%s", argument.name));
    }
    return names.count ? FORMAT("    assume_aligned(%s);\n", text_join(writer->arena, names, ", ")) : "";
}

// Kernels that share a launch each have a range of the grid's x, which stands for their own x and z.
static KernelSpec write_launch(KernelWriter *writer, KernelList kernels) {
    KernelSpec *specs = NEW_ARRAY(writer->arena, KernelSpec, kernels.count);
    int threads = 0, blocks = 0;
    FOR_EACH (kernel, kernels) {
        writer->kernel = kernel;
        specs[kernel_index] = lower(writer);
        threads = max_of(threads, specs[kernel_index].launch.threads);
    }
    KernelSpec whole = specs[0];
    const char *block_size = FORMAT("%d", threads);
    if (whole.launch.warpgroup_threads)
        block_size = FORMAT("HAS_WARPGROUPS ? %d : %d", whole.launch.warpgroup_threads, threads);
    Text calls = text_new(writer->arena);
    FOR_EACH (kernel, kernels) {
        KernelSpec *spec = &specs[kernel_index];
        if (kernels.count > 1 && spec->launch.blocks_per_multiprocessor) // its range is fixed here, for any card
            spec->launch.grid_x = min_of(spec->launch.grid_x, spec->launch.blocks_per_multiprocessor *
                                                                  writer->program->target.multiprocessors);
        const char *grid = kernels.count > 1 ? FORMAT("SharedGrid<%d, %d>", blocks, spec->launch.grid_x) : "OwnGrid";
        writer->kernel = kernel;
        add_launch_constants(spec, block_size);
        write_fused_functions(writer, spec);
        add_row_programs(writer, spec);
        blocks += spec->launch.grid_x * spec->launch.grid_z;
        text_add(&calls, "    %s%s", kernel_index ? "else " : "",
                 kernel_index < kernels.count - 1 ? FORMAT("if (blockIdx.x < %d) ", blocks) : "");
        text_add(&calls, "%s", write_call(writer, spec, define_struct(writer, spec, "Shape", grid)));
        writer->first_counter += spec->counters;
        whole.launch.shared_bytes = max_of(whole.launch.shared_bytes, spec->launch.shared_bytes);
        whole.launch.warpgroup_shared_bytes =
            max_of(whole.launch.warpgroup_shared_bytes, spec->launch.warpgroup_shared_bytes);
    }
    whole.launch.threads = threads, whole.counters = writer->first_counter;
    if (kernels.count > 1)
        whole.launch.grid_x = blocks, whole.launch.grid_z = 1, whole.launch.blocks_per_multiprocessor = 0;
    text_add(&writer->text, "extern \"C\" __global__ void __launch_bounds__(%s, %d) $($_Arguments a) {\n%s%s}\n",
             block_size, (int)max_of(whole.resident_blocks, 1), assume_alignment(writer), calls.chars);
    return whole;
}

static bool has_codes(const WeightStore *store) {
    FOR_EACH (matrix, store->matrices)
        if (format_is_quantized(matrix->plan.layout.format)) return true;
    return false;
}

DeviceCode *cuda_code(const WeightStore *store, CodeOptions options) {
    static const CodeGenerator generator = {lower, can_share, write_launch};
    static const EntryPoint entries[] = {
        {"cuda-decode", DECODE_ROWS, true}, {"cuda-batch", BATCH_ROWS, false}, {"cuda-prefill", MAX_STEP_ROWS, false}};
    const Packing *packing = store->ranks;
    Format cache = cache_format(packing, options);
    Target target = {TARGET_CUDA,
                     .operand_bytes = 2,
                     .cached_bytes = format_bytes(cache),
                     .multiprocessors = 132,
                     .shared_bytes = 97 << 10, // both leave some for static variables
                     .warpgroup_shared_bytes = 226 << 10};
    DeviceCode *code = device_code_new(store);
    Text *source = &code->source->text;
    PUSH(source->arena, code->source->headers, "load_step.cuh");
    PUSH(source->arena, code->source->headers, "sample.cuh");
    PUSH(source->arena, code->source->headers, "service.cuh");
    if (store->rank_count > 1) PUSH(source->arena, code->source->headers, "sum_ranks.cuh");
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        device_code_schedule(code, store, (Program){.target = target, entries[i], options}, &generator);

    text_add(source,
             "// CUDA kernels, written by ingot " INGOT_VERSION
             ".\n\n#define OPERAND_F16 %d\n#define CACHE_FORMAT %s\n#define HAS_CODES %d\n",
             packing->half_dtype == DTYPE_F16, format_name(cache), has_codes(store));
    write_page_table_stride(source, code->programs.items[0].program);
    kernel_source_write(code->source, "templates/cuda", "");
    return code;
}
