// What typical steps launch, move and compute. As in the runtime, each stage comes from the first
// program that takes its rows.
#include <math.h>

#include "compiler/inspect/cost.h"
#include "compiler/inspect/reporter.h"
#include "runtime/base/numbers.h"
#include "templates/cuda/sample.h"

enum { TYPICAL_LENGTH = 1024 }; // of a sequence that is decoded

// The launches of one kernel over equally many rows.
typedef struct Group {
    const char *name;
    int rows, launches;
    Work each;
    const EmittedKernel *kernel; // NULL for a collective
    const Node *anchor;          // NULL for sampling
} Group;

typedef LIST(Group) Groups;

static void add_launch(Arena *arena, Groups *groups, Group launch) {
    for (Group *group = groups->items; group && group < groups->items + groups->count; group++) {
        if (!text_equal(group->name, launch.name) || group->rows != launch.rows) continue;
        group->launches++;
        return;
    }
    PUSH(arena, *groups, launch);
}

// By target.
static json_t *report_bounds(const Reporter *reporter, const Group *group) {
    json_t *bounds = json_object();
    FOR_EACH (target, reporter->model->targets) {
        const Card *card = card_for(target);
        if (!card) continue;
        double moving = group->each.bytes / card->bytes_per_s;
        double computing = group->kernel ? group->each.flops / card_peak_flops(card, group->kernel, group->anchor) : 0;
        json_object_set_new(bounds, target.name,
                            json_make("{sf ss}", "least_seconds", group->launches * fmax(moving, computing), "limit",
                                      moving >= computing ? "memory" : "arithmetic"));
    }
    return bounds;
}

static json_t *report_group(const Reporter *reporter, const Group *group, int sequences, bool on_gpu) {
    json_t *entry = json_make("{ss si si sI sI so*}", "name", group->name, "rows", group->rows, "launches",
                              group->launches, "bytes", (json_int_t)group->launches * group->each.bytes, "flops",
                              (json_int_t)group->launches * group->each.flops, "roofline",
                              on_gpu ? report_bounds(reporter, group) : NULL);
    if (on_gpu && group->kernel)
        report_launch_shape(reporter, group->name, &group->kernel->launch, group->rows, sequences, entry);
    return entry;
}

static const EmittedProgram *program_taking(const DeviceCode *code, int rows) {
    const EmittedProgram *emitted = code->programs.items;
    while (emitted->program->entry.max_rows < rows) emitted++;
    return emitted;
}

static json_t *report_step(const Reporter *reporter, const DeviceCode *code, TypicalStep step) {
    const ModelSource *model = reporter->model;
    int sequences = step.sequences, tokens = step.tokens, depth = step.depth;
    EmittedKernel sampling = {.launch = {SAMPLE_KERNEL, SAMPLE_THREADS,
                                         sample_blocks(model->facts.vocabulary, sequences), 1,
                                         .grid_y = {.per_row = 1, .divisor = 1}}};
    bool on_gpu = is_for_gpu(code);
    Groups groups = {0};
    for (Stage stage = 0; stage < STAGE_COUNT; stage++) {
        int rows = stage == STAGE_BODY ? tokens : 1;
        const EmittedProgram *emitted = program_taking(code, sequences * rows);
        FOR_EACH (launch, emitted->launches) {
            const EmittedKernel *kernel =
                launch_is_collective(&launch) ? NULL : &code->source->kernels.items[launch.emitted];
            if (launch_anchor(&launch)->stage != stage || (kernel && !kind_takes(kernel->launch.spans, rows))) continue;
            Work work =
                cost_work(cost_of_launch(emitted->program, packing_of(reporter, emitted->program), launch.kernels),
                          sequences, rows, depth + tokens - rows);
            add_launch(reporter->arena, &groups,
                       (Group){launch_name(code, &launch), sequences * rows, 1, work, kernel, launch_anchor(&launch)});
        }
    }
    Work drawing = cost_work(cost_of_sampling(model->facts.vocabulary), sequences, 1, depth);
    if (code->programs.items[0].program->graph->output)
        add_launch(reporter->arena, &groups, (Group){SAMPLE_KERNEL, sequences, 1, drawing, .kernel = &sampling});

    json_t *kernels = json_array();
    FOR_EACH (group, groups) json_array_append_new(kernels, report_group(reporter, &group, sequences, on_gpu));
    return json_make("{ss si si si ss ss so}", "name", step.name, "sequences", sequences, "tokens", sequences * tokens,
                     "depth", depth, "body", program_taking(code, sequences * tokens)->program->entry.name, "head",
                     program_taking(code, sequences)->program->entry.name, "kernels", kernels);
}

TypicalSteps typical_steps(const ModelSource *model) {
    int context = model->facts.context;
    bool reaches_further = false;
    FOR_EACH (pool, model->ranks.items->cpu->programs.items[0].program->pools)
        reaches_further |= context > TYPICAL_LENGTH && (!pool.window || pool.window > TYPICAL_LENGTH);
    int depth = min_of(context, TYPICAL_LENGTH) - 1;
    TypicalSteps steps = {{{"decode", 1, 1, depth}}, 1};
    if (reaches_further) steps.items[steps.count++] = (TypicalStep){"decode-full", 1, 1, context - 1};
    steps.items[steps.count++] = (TypicalStep){"decode-batch", BATCH_ROWS, 1, depth};
    steps.items[steps.count++] = (TypicalStep){"prefill", 1, min_of(context, PROMPT_TOKENS), 0};
    return steps;
}

json_t *report_steps(const Reporter *reporter, const DeviceCode *code) {
    json_t *steps = json_array();
    TypicalSteps typical = typical_steps(reporter->model);
    FOR_EACH (step, typical) json_array_append_new(steps, report_step(reporter, code, step));
    return steps;
}
