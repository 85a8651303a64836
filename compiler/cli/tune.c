// `ingot tune`: times tile shapes on one of this machine's devices, and writes the winners.
#include <limits.h>
#include <stdlib.h>

#include "compiler/cli/commands.h"
#include "compiler/link/inputs.h"
#include "compiler/link/workspace.h"
#include "compiler/tune/search.h"
#include "runtime/base/staged_file.h"
#include "runtime/exec/cpu/instruction_set.h"
#include "runtime/exec/model.h"

// All of them if `list` is NULL. Returns what is wrong, or NULL.
static const char *choose_knobs(Arena *arena, const char *list, bool chosen[KNOB_COUNT]) {
    for (Knob knob = 0; knob < KNOB_COUNT; knob++) chosen[knob] = !list;
    if (!list) return NULL;
    const char *problem = "--knobs names no knob";
    char *rest = arena_copy(arena, list, strlen(list));
    for (const char *name; (name = strtok_r(rest, ", ", &rest)); problem = NULL) {
        Knob knob = knob_named(arena, name, &problem);
        if (knob == KNOB_COUNT) break;
        chosen[knob] = true;
    }
    return problem;
}

const char *tune_check_flags(Arena *arena, const TuneOptions *tune) {
    Error error;
    if (tune->device && !device_choice_parse(&(DeviceChoice){0}, tune->device, &error))
        return arena_format(arena, "%s", error.message);
    return choose_knobs(arena, tune->knobs, (bool[KNOB_COUNT]){0});
}

// Sets the testbed's device, and returns the target for it.
static const char *choose_device(Arena *arena, const TuneOptions *tune, bool precise, Testbed *testbed) {
    DeviceChoice choice = {0};
    Error error;
    device_choice_parse(&choice, tune->device ? tune->device : "auto", &error); // main has checked it
    bool wants_gpu = choice.kind == DEVICE_CUDA || (choice.kind == DEVICE_AUTO && !precise);
    const char *gpu = wants_gpu ? targets_of_local_gpu(arena, choice.ordinal) : NULL;
    if (!gpu && choice.kind == DEVICE_CUDA)
        fatal("this machine has no GPU %d of sm_80 or later to tune on", choice.ordinal);
    testbed->on_gpu = gpu != NULL;
    PUSH(arena, testbed->device_flags, "--device");
    PUSH(arena, testbed->device_flags, gpu ? arena_format(arena, "cuda:%d", choice.ordinal) : "cpu");
    if (tune->threads) PUSH(arena, testbed->device_flags, arena_format(arena, "--threads=%d", tune->threads));
    return gpu ? gpu : "cpu";
}

// Trials run on this machine alone, so they need only the set that an executable would choose here.
static void keep_one_instruction_set(LeftOut *left_out) {
    static CpuKernel *const any_kernels[1];
    CpuPlan plan = {0};
    for (int isa = 0; isa < ISA_COUNT; isa++) plan.kernels[isa] = left_out->instruction_sets[isa] ? NULL : any_kernels;
    DeviceChoice choice = {0};
    InstructionSet chosen;
    Error error;
    if (!device_choice_parse(&choice, "cpu", &error) ||
        !instruction_set_choose(&plan, choice.instruction_set, &chosen, &error))
        fatal("%s", error.message);
    for (InstructionSet isa = 0; isa < ISA_COUNT; isa++) left_out->instruction_sets[isa] = isa != chosen;
}

static void keep_earlier_entries(Tuning *tuning, const char *path) {
    inputs_protect(path);
    const SourceFile *file = spec_read_source(tuning->arena, path, "a tuning file", (Location){0});
    inputs_forget(path);
    if (file->text[strspn(file->text, " \t\r\n")] && !tuning_read(tuning, file))
        fatal("the output would replace %s, which has no 'version: 1' to show that it is a tuning file", path);
}

// Only the kernels that were written last count as the testbed's.
static void select_kernels(Testbed *testbed, Compilation *model) {
    FOR_EACH (tunable, model->tuning->tunables) memset(tunable->choices, 0, sizeof tunable->choices);
    compilation_write_kernels(model);
    testbed->compilation = model;
}

// A draft is timed by itself, and first: the model decides for the shapes that both have.
static void tune_models(Testbed *testbed, const Compilation *compilation, const bool chosen[KNOB_COUNT]) {
    if (compilation->draft) {
        note("tuning the draft model");
        tune_models(testbed, compilation->draft, chosen);
        note("tuning the model");
    }
    Compilation alone = compilation_alone(compilation);
    select_kernels(testbed, &alone);
    testbed_prepare(testbed);
    tune_search(testbed, chosen);
    testbed->compilation = NULL;
}

void command_tune(Arena *arena, const BuildOptions *given, const TuneOptions *tune) {
    Testbed testbed = {.workspace = workspace_open(arena)};
    BuildOptions options = *given;
    options.targets = choose_device(arena, tune, options.precise, &testbed);
    options.tuning = "none";
    if (file_is_same(options.source, options.output))
        fatal("the output would replace %s, which is the source", options.output);
    Compilation compilation = compilation_start(arena, &options);
    keep_one_instruction_set(&compilation.spec->left_out);
    if (compilation.targets.gpus.count) compilation.targets.gpus.count = 1; // without the PTX for other cards
    char resolved[PATH_MAX];                                                // a link stays one
    bool exists = realpath(options.output, resolved);
    if (exists) keep_earlier_entries(compilation.tuning, options.output);
    StagedFile file;
    Error error;
    if (!staged_file_open(&file, exists ? resolved : options.output, 0666, &error)) fatal("%s", error.message);
    workspace_adopt(file.temporary_path);

    compilation.effort = CALIBRATION_REUSED, compilation.workspace = testbed.workspace;
    compilation_plan(&compilation, NULL);
    compilation.spec->uses_mpi = compilation.source.uses_mpi = false; // a trial's ranks are threads
    inputs_protect(options.output);
    testbed.compilation = &compilation;
    bool chosen[KNOB_COUNT];
    choose_knobs(arena, tune->knobs, chosen);
    for (Knob knob = 0; tune->knobs && knob < KNOB_COUNT; knob++)
        if (chosen[knob] && !tune_has_knob(&testbed, knob))
            fatal("no kernel of this model takes '%s' on the %s", knobs[knob].name, testbed.on_gpu ? "GPU" : "CPU");
    tune_models(&testbed, &compilation, chosen);

    const char *text =
        arena_format(arena, "# Written by 'ingot tune', last on %s.\n# What is not here is left to the heuristics.\n%s",
                     text_only(arena, testbed.device_name, " ():,.-"), tuning_text(compilation.tuning));
    if (!staged_file_write(&file, text, strlen(text), &error) || !staged_file_commit(&file, &error))
        fatal("%s", error.message);
    note("wrote %s; 'tuning' in a spec, or --tuning, names it", options.output);
    compilation_end(&compilation);
}
