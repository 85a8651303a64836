// The CPU back end: one program, and C that instantiates templates/cpu/ for it.
#include "compiler/target/device_code.h"
#include "compiler/target/fused_functions.h"
#include "compiler/target/matmul.h"
#include "runtime/base/numbers.h"
#include "templates/step.h"

static KernelSpec lower(KernelWriter *writer) {
    KernelSpec spec = kernel_spec_new(writer->arena);
    const Node *anchor = writer->kernel->anchor;
    if (writer->kernel->main) anchor->op->lower[TARGET_CPU](writer, anchor, &spec);
    else spec.header = "rows.h", spec.shares_launches = true;
    return spec;
}

// What sharing saves is a barrier, which only a row program does not have of its own.
static bool can_share(const KernelSpec *const *specs, int count) {
    (void)count;
    return specs[0]->shares_launches;
}

// Writes a spec's functions. Returns the prefix of their names.
static const char *define_functions(KernelWriter *writer, const KernelSpec *spec) {
    const char *prefix = writer->definitions++ ? FORMAT("$_%d_", writer->definitions) : "$_";
    text_add(&writer->text, "%s", text_replace(writer->arena, spec->functions.chars, "@", prefix));
    return prefix;
}

static const char *fields_of(const KernelWriter *writer, const KernelSpec *spec) {
    enum { LINE_LENGTH = 100 };
    Text fields = text_new(writer->arena);
    size_t line = LINE_LENGTH;
    FOR_EACH (constant, spec->constants) {
        const char *field = FORMAT(" .%s = %s,", constant.name, constant.value);
        if ((line += strlen(field)) > LINE_LENGTH) text_add(&fields, "\n       "), line = strlen(field);
        text_add(&fields, "%s", field);
    }
    return fields.chars;
}

static const char *default_arguments(KernelWriter *writer, const KernelSpec *spec) {
    const Kernel *kernel = writer->kernel;
    Text text = text_new(writer->arena);
    text_add(&text, "a.%s, ", writer_step(writer));
    text_add(&text, "(%sInputs){%s}", spec->type, writer_inputs(writer));
    if (kernel->anchor->op->state) text_add(&text, ", %s", writer_slots(writer, kernel->anchor, "a."));
    if (spec->workspace_bytes || spec->workspace_row_bytes)
        text_add(&text, ", a.%s", writer_argument(writer, "void", "workspace", kernel->workspace));
    return text.chars;
}

// Each of these writes what a call needs, and returns the call.

static const char *call_template(KernelWriter *writer, KernelSpec *spec) {
    write_fused_functions(writer, spec);
    const char *arguments = spec->arguments ? spec->arguments : default_arguments(writer, spec);
    const char *prefix = define_functions(writer, spec), *fields = fields_of(writer, spec);
    if (spec->definer)
        text_add(&writer->text, "%s($,%s)\n\n", spec->definer, text_replace(writer->arena, fields, "@", prefix));
    else arguments = FORMAT("%s, (%s){%s}", arguments, spec->type, fields);
    return text_replace(writer->arena, FORMAT("%s(worker, &a, %s)", spec->entry, arguments), "@", prefix);
}

static const char *call_rows(KernelWriter *writer, const RowProgram *rows) {
    int parts = max_of(rows->parts, 1), workspace = row_program_workspace(rows);
    Text body = text_new(writer->arena);
    const char *prefix = NULL;
    if (workspace) text_add(&body, "    float workspace[%d];\n", workspace);
    FOR_EACH (loop, rows->loops) {
        KernelSpec spec = write_row_loop(writer, loop, parts);
        prefix = define_functions(writer, &spec);
        text_add(&body, "    %s(arguments, row, %s, (%s){%s});\n", spec.entry,
                 loop->anchor->op->transform ? "workspace" : "part", spec.type,
                 text_replace(writer->arena, fields_of(writer, &spec), "@", prefix));
    }
    text_add(&writer->text, "INLINE void %srows(const void *arguments, int row, int part) {\n%s}\n\n", prefix,
             body.chars);
    return FORMAT("rows(worker, &a, *a.%s, %d, %srows)", writer_row_count(writer), parts, prefix);
}

// A product's tails come after a barrier.
static KernelSpec write_launch(KernelWriter *writer, KernelList kernels) {
    static const char wait[] = "    worker_wait(worker);\n";
    writer->kernel = kernels.items[0];
    KernelSpec spec = lower(writer);
    Text calls = text_new(writer->arena);
    if (!spec.waits_itself) text_add(&calls, wait);
    if (writer->kernel->main)
        text_add(&calls, "    %s;\n%s", call_template(writer, &spec), writer->kernel->rows.count ? wait : "");
    FOR_EACH (kernel, kernels) {
        writer->kernel = kernel;
        FOR_EACH (rows, kernel->rows) text_add(&calls, "    %s;\n", call_rows(writer, rows));
    }
    text_add(&writer->text,
             "static void $(Worker *worker, void *const *addresses) {\n"
             "    $_Arguments a;\n"
             "    memcpy(&a, addresses, sizeof a);\n"
             "%s}\n",
             calls.chars);
    return spec;
}

DeviceCode *cpu_code(const WeightStore *store, CodeOptions options) {
    static const CodeGenerator generator = {lower, can_share, write_launch};
    const Packing *packing = store->ranks;
    Format cache = options.precise ? F32 : cache_format(packing, options);
    Target target = {TARGET_CPU, .operand_bytes = sizeof(float), .cached_bytes = format_bytes(cache)};
    DeviceCode *code = device_code_new(store);
    Text *source = &code->source->text;
    PUSH(source->arena, code->source->headers, "rows.h");
    device_code_schedule(code, store, (Program){.target = target, {"cpu", CPU_STEP_ROWS, true}, options}, &generator);

    text_add(source,
             "// CPU kernels, written by ingot " INGOT_VERSION
             ". This is compiled once for each instruction set, with\n"
             "// KERNEL_TABLE naming that one's table.\n\n"
             "#define PRECISE %d\n#define INTEGER_INPUT %d\n#define CACHE_FORMAT %s\n#define ADAPTER_FORMAT %s\n",
             options.precise, options.integer_input, format_name(cache),
             format_name(options.precise ? F32 : (Format)packing->half_dtype));
    write_page_table_stride(source, code->programs.items[0].program);
    text_add(source, "#include \"runtime/exec/plan.h\"\n");
    kernel_source_write(code->source, "templates/cpu", cpu_multipliers(source->arena, store));
    text_add(source, "CpuKernel *const KERNEL_TABLE[] = {\n");
    FOR_EACH (kernel, code->source->kernels) text_add(source, "    %s,\n", kernel.name);
    text_add(source, "};\n");
    return code;
}
