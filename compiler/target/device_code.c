#include "compiler/target/device_code.h"

#include <limits.h>

#include "runtime/base/numbers.h"

// Names

// The last part of each weight's module path or, in a kernel without weights, the anchor's operation.
static StringList subjects(Arena *arena, KernelList kernels) {
    StringList names = {0};
    FOR_EACH (kernel, kernels) {
        if (!kernel_is_matmul(kernel)) {
            text_add_once(arena, &names, kernel->matmul ? kernel_kind_name(kernel) : kernel->anchor->op->name);
            if (kernel->spans == LONG_SPANS) text_add_once(arena, &names, "long");
            continue;
        }
        FOR_EACH (node, kernel->main->nodes) {
            if (node->op != &op_linear) continue;
            const char *module = node->weight->module, *dot = strrchr(module, '.');
            text_add_once(arena, &names, text_only(arena, dot ? dot + 1 : module, ""));
        }
    }
    return names;
}

const char *launch_summary(Arena *arena, KernelList kernels) {
    StringList names = {0};
    FOR_EACH (kernel, kernels) {
        FOR_EACH (loop, kernel->loops)
            FOR_EACH (node, loop->nodes)
                if (node->op != &op_cast) text_add_once(arena, &names, node->op->name);
        if (kernel->matmul) PUSH(arena, names, kernel_kind_name(kernel));
    }
    const char *fused = names.count ? text_join(arena, names, " ") : "cast";
    if (!kernel_is_matmul(kernels.items[0])) return fused;
    return arena_format(arena, "%s: %s", text_join(arena, subjects(arena, kernels), ", "), fused);
}

// Scheduling

typedef struct Lowering {
    const Program *program;
    const CodeGenerator *generator;
    KernelSpec *specs; // by kernel id
} Lowering;

static bool can_share(const void *context, KernelList launch, const Kernel *kernel) {
    const Lowering *lowering = context;
    const KernelSpec **specs = NEW_ARRAY(lowering->program->graph->arena, const KernelSpec *, launch.count + 1);
    FOR_EACH (earlier, launch) specs[earlier_index] = &lowering->specs[earlier->id];
    specs[launch.count] = &lowering->specs[kernel->id];
    return lowering->generator->can_share(specs, launch.count + 1);
}

static KernelWriter writer_new(Arena *scratch, const Program *program, const Packing *packing, TensorMaps *maps) {
    return (KernelWriter){scratch, program, packing, .maps = maps, .text = text_new(scratch)};
}

static void schedule(Arena *scratch, Program *program, const Packing *packing, const CodeGenerator *generator) {
    program_form_loops(program);
    program_form_kernels(program);
    program_plan_state(program);
    Lowering lowering = {program, generator, NEW_ARRAY(scratch, KernelSpec, program->kernels.count)};
    FOR_EACH (kernel, program->kernels) {
        if (kernel->kind == KERNEL_COLLECTIVE) continue;
        TensorMaps unused = {0};
        KernelWriter writer = writer_new(scratch, program, packing, &unused);
        writer.kernel = kernel;
        KernelSpec spec = lowering.specs[kernel->id] = generator->lower(&writer);
        kernel->workspace_size = (BufferSize){spec.workspace_bytes, spec.workspace_row_bytes};
    }
    program_form_launches(program, can_share, &lowering);
    program_plan_buffers(program);
}

// Source

static const char *whole_text(const KernelWriter *writer) {
    Text text = text_new(writer->arena);
    text_add(&text, "typedef struct {\n");
    FOR_EACH (argument, writer->arguments) text_add(&text, "    %s *%s;\n", argument.type, argument.name);
    text_add(&text, "} $_Arguments;\n\n%s", writer->text.chars);
    return text.chars;
}

// All but the name is integers.
static bool launches_equal(const CudaKernelPlan *a, const CudaKernelPlan *b) {
    return memcmp(&a->threads, &b->threads, offsetof(CudaKernelPlan, spans) - offsetof(CudaKernelPlan, threads)) == 0 &&
           a->spans == b->spans;
}

// A kernel has one launch plan, so equal text with another grid is another kernel.
static int intern(DeviceCode *code, const KernelWriter *writer, KernelList kernels, const KernelSpec *spec) {
    Arena *arena = writer->program->graph->arena;
    const char *text = whole_text(writer);
    code->counters = max_of(code->counters, spec->counters);
    FOR_EACH (kernel, code->source->kernels)
        if (text_equal(kernel.text, text) && launches_equal(&kernel.launch, &spec->launch)) return kernel_index;
    const char *name = arena_format(arena, "k%02d_%.40s", code->source->kernels.count,
                                    text_join(arena, subjects(arena, kernels), "_"));
    PUSH(arena, code->source->kernels,
         {name, arena_copy(arena, text, strlen(text)), launch_summary(arena, kernels), spec->header, spec->launch,
          spec->uses_tensor_cores});
    text_add_once(arena, &code->source->headers, spec->header);
    return code->source->kernels.count - 1;
}

// A program of many rows takes fewer if an int could not count the bytes of a buffer, or a grid would be too high.
static int safe_rows(const DeviceCode *code, const EmittedProgram *emitted) {
    enum { MAX_GRID_Y = 65535 };
    int64_t rows = INT_MAX / max_of(emitted->program->widest_row_bytes, 1);
    FOR_EACH (launch, emitted->launches) {
        if (launch_is_collective(&launch)) continue;
        GridRule y = code->source->kernels.items[launch.emitted].launch.grid_y;
        if (y.per_row)
            rows =
                min_of(rows, ((int64_t)MAX_GRID_Y * y.divisor - MAX_SEQUENCES * y.per_span - y.constant) / y.per_row);
    }
    return min_of(emitted->program->entry.max_rows, max_of(rows / SCRATCH_ROW_UNIT * SCRATCH_ROW_UNIT, MAX_SEQUENCES));
}

// One that lacks an input or a result has the other in its place.
static EmittedLaunch emit_collective(DeviceCode *code, const Program *program, KernelList kernels) {
    Arena *arena = program->graph->arena;
    const Node *node = kernels.items[0]->anchor, *input = node->inputs.count ? node_input(node, 0) : node;
    CollectivePlan plan = node->op->collective(node, program->graph->rank);
    EmittedLaunch launch = {kernels, .emitted = 0};
    while (launch.emitted < code->collectives.count &&
           memcmp(&code->collectives.items[launch.emitted], &plan, sizeof plan) != 0)
        launch.emitted++;
    if (launch.emitted == code->collectives.count) PUSH(arena, code->collectives, plan);
    PUSH(arena, launch.arguments, placement_of(program, input)->buffer);
    PUSH(arena, launch.arguments, placement_of(program, node->op == &op_send ? input : node)->buffer);
    return launch;
}

// Most launches have the text of an earlier one, so all but the few things that are kept is written in `scratch`.
static EmittedLaunch emit_kernels(Arena *scratch, DeviceCode *code, const Program *program, const Packing *packing,
                                  const CodeGenerator *generator, KernelList kernels) {
    Arena *arena = program->graph->arena;
    arena_clear(scratch);
    KernelWriter writer = writer_new(scratch, program, packing, &code->maps);
    KernelSpec spec = generator->write_launch(&writer, kernels);
    EmittedLaunch launch = {kernels, .emitted = intern(code, &writer, kernels, &spec)};
    if (spec.call) launch.call = arena_copy(arena, spec.call, sizeof *spec.call);
    FOR_EACH (argument, writer.arguments) PUSH(arena, launch.arguments, argument.address);
    FOR_EACH (shape, writer.shapes) PUSH(arena, launch.shapes, arena_copy(arena, shape, strlen(shape)));
    return launch;
}

static Program *add_program(DeviceCode *code, Program given, const Packing *packing, const CodeGenerator *generator) {
    Arena *arena = given.graph->arena;
    Program *program = arena_copy(arena, &given, sizeof given);
    Arena scratch = {0};
    schedule(&scratch, program, packing, generator);
    EmittedProgram emitted = {.program = program};
    FOR_EACH (kernels, program->launches)
        PUSH(arena, emitted.launches,
             kernels.items[0]->kind == KERNEL_COLLECTIVE
                 ? emit_collective(code, program, kernels)
                 : emit_kernels(&scratch, code, program, packing, generator, kernels));
    arena_free(&scratch);
    program->entry.max_rows = safe_rows(code, &emitted);
    code->scratch.bytes = max_of(code->scratch.bytes, program->scratch.bytes);
    code->scratch.row_bytes = max_of(code->scratch.row_bytes, program->scratch.row_bytes);
    PUSH(arena, code->programs, emitted);
    return program;
}

// All ranks take the same steps, so the one that can take the fewest rows sets the limit.
void device_code_schedule(DeviceCode *codes, const WeightStore *store, Program given, const CodeGenerator *generator) {
    Program *programs[MAX_RANKS];
    int max_rows = given.entry.max_rows;
    for (int rank = 0; rank < store->rank_count; rank++) {
        given.graph = store->ranks[rank].graph;
        programs[rank] = add_program(&codes[rank], given, &store->ranks[rank], generator);
        max_rows = min_of(max_rows, programs[rank]->entry.max_rows);
    }
    for (int rank = 0; rank < store->rank_count; rank++) programs[rank]->entry.max_rows = max_rows;
}

DeviceCode *device_code_new(const WeightStore *store) {
    Arena *arena = store->ranks->graph->arena;
    KernelSource *source = NEW(arena, KernelSource, .text = text_new(arena));
    DeviceCode *codes = NEW_ARRAY(arena, DeviceCode, store->rank_count);
    for (int rank = 0; rank < store->rank_count; rank++) codes[rank].source = source;
    return codes;
}

int device_code_usual_rows(const DeviceCode *code) {
    return min_of(USUAL_STEP_ROWS, code->programs.items[code->programs.count - 1].program->entry.max_rows);
}

void kernel_source_write(KernelSource *source, const char *folder, const char *definitions) {
    Text *text = &source->text;
    FOR_EACH (header, source->headers) text_add(text, "#include \"%s/%s\"\n", folder, header);
    text_add(text, "\n%s", definitions);
    FOR_EACH (kernel, source->kernels)
        text_add(text, "// %s\n\n%s\n", kernel.summary, text_replace(text->arena, kernel.text, "$", kernel.name));
}
