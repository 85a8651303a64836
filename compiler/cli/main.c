// The compiler's command line.
#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <unistd.h>

#include "compiler/cli/commands.h"
#include "compiler/driver/build.h"
#include "compiler/driver/targets.h"
#include "runtime/base/flags.h"

enum { BUILD = 1, CHECK = 2, INIT = 4, INSPECT = 8, TUNE = 16, SCHEMA = 32, ALL = 63 };
enum { COMPILES = ALL & ~SCHEMA, TAKES_TARGETS = COMPILES & ~TUNE }; // tune builds for the device that it runs on

static const Command commands[] = {
    {BUILD, "build", "build SOURCE -o FILE", "compile a model into one executable"},
    {CHECK, "check", "check SOURCE", "validate and summarize, compiling nothing"},
    {INIT, "init", "init SOURCE", "print a spec for a checkpoint"},
    {INSPECT, "inspect", "inspect SOURCE|FILE", "describe the kernels, their fusions and the memory"},
    {TUNE, "tune", "tune SOURCE -o FILE", "time tile shapes on this machine, and write the best"},
    {SCHEMA, "schema", "schema", "print the JSON Schema of specs, for editors"},
    {0},
};

typedef struct CommandLine {
    BuildOptions build;
    InspectOptions inspect;
    TuneOptions tune;
    Words operands, targets, instruction_sets, adapters, degrees;
    bool no_fuse, help, version;
} CommandLine;

#define FORMATS "int4-g32 int4-g128 int8-g32 fp8-tensor fp8-channel fp8-block mxfp4"

// The flags of all commands, which write into `line`.
static Usage list_flags(Arena *arena, CommandLine *line) {
    BuildOptions *build = &line->build;
    // clang-format off
    const Flag flags[] = {
        {BUILD, "--output", "-o", "FILE", "the executable or library to write", .text = &build->output},
        {TUNE, "--output", "-o", "FILE", "the tuning file to write or add to", .text = &build->output},
        {TAKES_TARGETS, "--target", NULL, "LIST",
         "cpu, sm_80, sm_90a, ... (default: this GPU, else sm_80,sm_90a; cpu without NVRTC)",
         .choices = "cpu sm_80 sm_86 sm_89 sm_90a sm_100 sm_120", .texts = &line->targets},
        {COMPILES, "--cpu-isa", NULL, "LIST",
         "portable, avx2, avx512, avx512bf16, amx (default: $INGOT_CPU_ISA, else all)",
         .choices = "portable avx2 avx512 avx512bf16 amx all", .texts = &line->instruction_sets},
        {COMPILES, "--context", NULL, "N", "the most tokens in a sequence (default: the model's limit, up to 8192)",
         .integer = &build->context, .least = 1, .most = INT_MAX},
        {COMPILES, "--batch", NULL, "N", "the model's default --batch (default: 1 for bench, 8 for serve, 512 for logits)",
         .integer = &build->batch, .least = 1, .most = MAX_SEQUENCES},
        {COMPILES, "--quant", NULL, "FORMAT",
         "quantize the layers: auto-BITS (3 to 8), int4-gN, int8-gN, fp8-block, mxfp4, ...",
         .choices = "auto-4.5 auto-6 " FORMATS, .text = &build->precision.quant},
        {COMPILES, "--calibrate", NULL, "FILE", "the text for auto-BITS (default: the model writes its own)",
         .text = &build->precision.calibrate},
        {COMPILES, "--quant-head", NULL, "FORMAT", "quantize the output head and the embedding",
         .choices = FORMATS, .text = &build->precision.quant_head},
        {COMPILES, "--activations", NULL, "KIND", "the input type of quantized GEMMs: auto, float or fp8 (default: auto)",
         .choices = "auto float fp8", .text = &build->precision.activations},
        {COMPILES, "--kv-cache", NULL, "KIND", "keys and values: auto, which is 16 bits, or fp8 (default: auto)",
         .choices = "auto fp8", .text = &build->precision.kv_cache},
        {COMPILES, "--gemm", NULL, "KIND", "who runs large float GEMMs on a GPU: ingot or cublas (default: ingot)",
         .choices = "ingot cublas", .text = &build->gemm},
        {COMPILES, "--parallel", NULL, "LIST", "divide the model among devices: tensor=N,pipeline=M,experts=K (default: 1 each)",
         .choices = "tensor=2 tensor=4 tensor=8 pipeline=2 experts=2", .texts = &line->degrees},
        {TAKES_TARGETS, "--mpi", .help = "make the ranks of --parallel MPI processes, for mpirun", .on = &build->mpi},
        {TAKES_TARGETS, "--tuning", NULL, "FILE", "tile shapes that 'ingot tune' has found, or none",
         .text = &build->tuning},
        {COMPILES, "--lora", NULL, "NAME=DIR", "build in a PEFT adapter, from a folder or hf:OWNER/NAME; repeat it for more",
         .texts = &line->adapters},
        {COMPILES, "--draft", NULL, "SOURCE", "build in a small model that guesses the next tokens, or none",
         .text = &build->draft},
        {COMPILES, "--draft-quant", NULL, "FORMAT",
         "quantize its layers and head (default: int8-g32 if the model is quantized, else none)",
         .choices = "none auto-4.5 auto-6 " FORMATS, .text = &build->draft_quant},
        {COMPILES, "--precise", .help = "keep the CPU's activations and caches in float32", .on = &build->precise},
        {COMPILES, "--no-fuse", .help = "give every operation its own kernel", .on = &line->no_fuse},
        {COMPILES, "--synthetic-weights", .help = "generate random weights at load; SOURCE may then be a config's .json",
         .on = &build->synthetic},
        {TAKES_TARGETS, "--library", .help = "make a shared library, with ingot.h beside it", .on = &build->library},
        {BUILD, "--external-weights", .help = "keep the matrices in FILE.weights", .on = &build->external_weights},
        {BUILD, "--emit", NULL, "DIR", "keep the graph after each pass, the plans, sources, PTX and cubins",
         .text = &build->emit_folder},
        {INSPECT, "--json", .help = "print the report as JSON", .on = &line->inspect.json},
        {INSPECT, "--html", NULL, "FILE", "write the report as one page", .text = &line->inspect.html},
        {INSPECT, "--show", NULL, "WHAT", "print the kernels' source, ptx, cubin or sass",
         .choices = "source ptx cubin sass", .text = &line->inspect.show},
        {INSPECT, "--kernel", NULL, "NAME", "only this kernel", .text = &line->inspect.kernel},
        {INSPECT, "--device", NULL, "D", "only cpu, cuda, or one GPU target", .choices = "cpu cuda",
         .text = &line->inspect.device},
        {INSPECT, "--rank", NULL, "N", "the steps and kernels of this rank's pipeline stage (default: 0)",
         .integer = &line->inspect.rank, .least = 0, .most = MAX_RANKS - 1},
        {INSPECT, "--model", NULL, "WHICH", "main, or draft for the draft model (default: main)", .choices = "main draft",
         .text = &line->inspect.model},
        {TUNE, "--device", NULL, "D", "auto, cpu, cuda or cuda:N (default: auto)", .choices = "auto cpu cuda",
         .text = &line->tune.device},
        {TUNE, "--knobs", NULL, "LIST", "only these, such as tile_rows,stages (default: all)", .text = &line->tune.knobs},
        {TUNE, "--threads", NULL, "N", "on the CPU (default: one for each core)",
         .integer = &line->tune.threads, .least = 1, .most = 1024},
        {ALL, "--help", "-h", .help = "print this", .on = &line->help},
        {ALL, "--version", .help = "print the version", .on = &line->version},
        {0},
    };
    // clang-format on
    return (Usage){commands, memcpy(NEW_ARRAY(arena, Flag, COUNT_OF(flags)), flags, sizeof flags)};
}

// Of all commands if `named` is NULL.
static void print_help(Usage usage, const Command *named) {
    if (!named) puts("ingot compiles a language model into one executable.\n");
    for (const Command *command = commands; command->name; command++)
        if (!named || command == named)
            printf("%-6s ingot %-22s %s\n", named || command == commands ? "usage:" : "", command->usage,
                   command->help);
    const Command *shown = named ? named : commands;
    if (shown->bit & COMPILES)
        puts("\nSOURCE is a spec (YAML), a checkpoint folder, a GGUF file, or hf:OWNER/NAME[/FILE.gguf].\n"
             "The CPU is always a target.\n"
             "A flag overrides the spec's key, and a default applies where the spec has none.");
    if (shown->bit & (BUILD | TUNE))
        puts("Compiled kernels are kept in ~/.cache/ingot. INGOT_CACHE_MB limits that (default: 1000), and 0 turns it "
             "off.");
    printf("\nFlags of %s%s:\n", shown->name, named ? "" : " ('ingot COMMAND --help' gives another's)");
    flags_print_help(usage, shown);
}

static int wrong_usage(const Command *command, const char *problem) {
    fprintf(stderr, "ingot: error: %s\nusage: ingot %s; 'ingot %s%s--help' says more\n", problem,
            (command ? command : commands)->usage, command ? command->name : "", command ? " " : "");
    return EXIT_USAGE;
}

static const char *joined(Arena *arena, Words words) {
    return words.count ? text_join(arena, (StringList){words.items, words.count, 0}, ",") : NULL;
}

// Completes `line->build`. Returns what is wrong, or NULL.
static const char *check_line(Arena *arena, const Command *command, CommandLine *line) {
    BuildOptions *options = &line->build;
    unsigned bit = command->bit;
    if (bit == SCHEMA) return line->operands.count > 1 ? "schema takes no SOURCE" : NULL;
    if (line->operands.count != 2)
        return arena_format(arena, "%s takes one SOURCE%s", command->name, bit == INSPECT ? " or FILE" : "");
    if (bit & (BUILD | TUNE) && !options->output) return arena_format(arena, "%s needs -o FILE", command->name);
    if (options->external_weights && options->synthetic)
        return "--synthetic-weights leaves no matrices for --external-weights to keep";
    options->source = line->operands.items[1];
    options->targets = joined(arena, line->targets);
    options->cpu_isa = joined(arena, line->instruction_sets);
    options->parallel = joined(arena, line->degrees);
    options->adapters = (StringList){line->adapters.items, line->adapters.count, 0};
    options->fuse = !line->no_fuse;

    const char *problem = options->targets ? targets_check_flag(arena, options->targets) : NULL;
    if (!problem && options->cpu_isa) problem = spec_parse_cpu_isa(arena, options->cpu_isa, &(LeftOut){0});
    if (!problem) problem = precision_apply_flags(arena, &(Precision){0}, options->precision);
    if (!problem && options->draft_quant)
        problem = precision_apply_draft_quant(arena, &(Precision){0}, options->draft_quant, (Location){0});
    if (!problem && options->gemm) problem = spec_parse_gemm(arena, options->gemm, &(bool){0});
    if (!problem && options->parallel) problem = parallel_spec_parse(arena, options->parallel, &(Parallelism){0});
    LoraSpec named = {0};
    FOR_EACH (flag, options->adapters)
        if (!problem) problem = lora_spec_apply_flag(arena, &named, flag);
    if (!problem && bit == TUNE) problem = tune_check_flags(arena, &line->tune);
    if (!problem && bit == INSPECT) problem = inspect_check_flags(arena, options, &line->inspect);
    return problem;
}

static void run_command(Arena *arena, const Command *command, const CommandLine *line) {
    switch (command->bit) {
    case BUILD: build_output(arena, &line->build); break;
    case CHECK: command_check(arena, &line->build); break;
    case INIT: command_init(arena, &line->build); break;
    case INSPECT: command_inspect(arena, &line->build, &line->inspect); break;
    case TUNE: command_tune(arena, &line->build, &line->tune); break;
    default: command_schema(arena);
    }
}

static int run(Arena *arena, int count, char **words) {
    CommandLine line = {.inspect.rank = -1};
    Words *lists[] = {&line.operands, &line.targets, &line.instruction_sets, &line.adapters, &line.degrees};
    for (size_t i = 0; i < COUNT_OF(lists); i++) lists[i]->items = NEW_ARRAY(arena, const char *, count + 2);
    Usage usage = list_flags(arena, &line);
    if (count && text_equal(words[0], COMPLETION_FLAG))
        return flags_print_completions(usage, NULL, count - 1, words + 1), 0;

    Error error;
    const Command *command = flags_find_command(usage, flags_first_operand(usage, count, words));
    if (!flags_parse(usage, command, count, words, &line.operands, &error)) return wrong_usage(command, error.message);
    const char *name = line.operands.items[0];
    if (line.version) return puts("ingot " INGOT_VERSION), 0;
    if (line.help) return print_help(usage, command), 0;
    if (!name) return wrong_usage(NULL, "no command");
    if (text_equal(name, "help")) return print_help(usage, flags_find_command(usage, line.operands.items[1])), 0;
    if (!command) return wrong_usage(NULL, arena_format(arena, "unknown command '%s'", name));
    const char *problem = check_line(arena, command, &line);
    if (problem) return wrong_usage(command, problem);
    run_command(arena, command, &line);
    return 0;
}

// A build has a handler of its own, which also cleans up.
static void report_lost_file(int signal_number) {
    static const char message[] = "ingot: error: a file was cut short or lost while it was being read\n";
    (void)signal_number, (void)!write(STDERR_FILENO, message, sizeof message - 1);
    _exit(1);
}

int main(int argc, char **argv) {
    signal(SIGBUS, report_lost_file);
    Arena arena = {0};
    int status = run(&arena, argc - 1, argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout)) fatal("cannot write the output: %s", strerror(errno));
    arena_free(&arena);
    return status;
}
