// A device's kernels, each once, and the programs that launch them.
#include "compiler/inspect/cost.h"
#include "compiler/inspect/reporter.h"
#include "compiler/inspect/sources.h"

// One launch on its way into the report.
typedef struct Site {
    Reporter *reporter;
    const DeviceCode *code;
    const EmittedProgram *emitted;
    KernelList kernels;
    json_t *entry; // of its kernel
} Site;

const char *launch_name(const DeviceCode *code, const EmittedLaunch *launch) {
    if (!launch_is_collective(launch)) return code->source->kernels.items[launch->emitted].name;
    return arena_format(code->source->text.arena, "%s_%d", launch_anchor(launch)->op->name,
                        launch_anchor(launch)->width);
}

static const char *name_of(const Site *site, const Kernel *kernel) {
    return launch_name(site->code, &site->emitted->launches.items[kernel->launch]);
}

// What all launches of a kernel have in common

static json_t *report_cost(Cost cost) {
    const SummaryCost *each = &cost.summaries;
    json_t *members = cost.members ? json_make("{sI si si}", "bytes", (json_int_t)cost.member_bytes, "count",
                                               cost.members, "choices", cost.choices)
                                   : NULL;
    json_t *summaries = each->every ? json_make("{sI sI si si}", "bytes", (json_int_t)each->bytes, "flops",
                                                (json_int_t)each->flops, "every", each->every, "top", each->top)
                                    : NULL;
    return json_make("{sI sI sI sI sI sI si so* so*}", "weight_bytes", (json_int_t)cost.weight_bytes, "state_bytes",
                     (json_int_t)cost.state_bytes, "row_bytes", (json_int_t)cost.row_bytes, "row_flops",
                     (json_int_t)cost.row_flops, "context_bytes", (json_int_t)cost.context_bytes, "context_flops",
                     (json_int_t)cost.context_flops, "window", cost.window, "members", members, "summaries", summaries);
}

static json_t *new_entry(const Reporter *reporter, const DeviceCode *code, const char *name, const char *kind,
                         Cost cost) {
    return json_make("{ss ss s[] s[] s[] so so*}", "name", name, "kind", kind, "fusions", "callers", "apart", "cost",
                     report_cost(cost), "resources", is_for_gpu(code) ? report_resources(reporter, name) : NULL);
}

static int count_lines(const char *begin, const char *end) {
    int count = 0;
    for (const char *c = begin; c < end; c++) count += *c == '\n';
    return count;
}

static json_t *report_source(const Site *site, const EmittedKernel *kernel) {
    const char *whole = site->code->source->text.chars;
    const char *own = text_replace(site->reporter->arena, kernel->text, "$", kernel->name);
    int before = count_lines(whole, strstr(whole, own));
    return json_make("{ss si si}", "file", is_for_gpu(site->code) ? CUDA_SOURCE : CPU_SOURCE, "first_line", before + 1,
                     "last_line", before + count_lines(own, own + strlen(own)));
}

// Some kernels are in no typical step.
static json_t *report_full_launch(const Site *site, const EmittedKernel *kernel) {
    int rows = min_of(site->emitted->program->entry.max_rows, PROMPT_TOKENS);
    json_t *launch = json_make("{si}", "rows", rows);
    int sequences = rows > BATCH_ROWS || kernel->launch.spans == LONG_SPANS ? 1 : rows;
    report_launch_shape(site->reporter, kernel->name, &kernel->launch, rows, sequences, launch);
    return launch;
}

// A collective is the runtime's work, and has no source.
static json_t *kernel_entry(const Site *site, const EmittedLaunch *launch) {
    const Reporter *reporter = site->reporter;
    const Program *program = site->emitted->program;
    json_t *entry =
        new_entry(reporter, site->code, launch_name(site->code, launch), kernel_kind_name(site->kernels.items[0]),
                  cost_of_launch(program, packing_of(reporter, program), site->kernels));
    if (launch_is_collective(launch)) return entry;
    const EmittedKernel *kernel = &site->code->source->kernels.items[launch->emitted];
    json_object_set_new(entry, "source", report_source(site, kernel));
    json_object_set_new(entry, "template",
                        json_sprintf("templates/%s/%s", is_for_gpu(site->code) ? "cuda" : "cpu", kernel->header));
    if (is_for_gpu(site->code)) json_object_set_new(entry, "full_launch", report_full_launch(site, kernel));
    return entry;
}

// It is the runtime's, and no program lists it.
json_t *report_sampling(const Reporter *reporter, const DeviceCode *code) {
    json_t *entry =
        new_entry(reporter, code, SAMPLE_KERNEL, "sample", cost_of_sampling(reporter->model->facts.vocabulary));
    if (is_for_gpu(code)) json_object_set_new(entry, "template", json_string("templates/cuda/sample.cuh"));
    return entry;
}

// What each launch adds. Equal text is one kernel, so its launches may come from different lines of the spec.

static void add_operation(const Site *site, json_t *fusion, const Node *node, const char *name, const char *part) {
    json_t *operation = report_operation(site->reporter, node), *callers = json_object_get(site->entry, "callers");
    json_object_set_new(operation, "op", json_string(name));
    json_object_set_new(operation, "part", json_string(part));
    json_array_append_new(fusion, operation);
    for (const Location *caller = node->location.caller; caller && caller->file; caller = caller->caller)
        json_append_once(callers, json_integer(report_line(site->reporter, *caller)));
}

// An input kernel has no node, so its product's stands in.
static int add_fusion(const Site *site) {
    json_t *fusion = json_array();
    FOR_EACH (kernel, site->kernels) {
        FOR_EACH (loop, kernel->loops)
            FOR_EACH (node, loop->nodes)
                add_operation(site, fusion, node, node->op->name, kernel_part_name(kernel, loop, node));
        if (kernel->matmul) add_operation(site, fusion, kernel->anchor, kernel_kind_name(kernel), "main");
    }
    return json_append_once(json_object_get(site->entry, "fusions"), fusion);
}

// Why pass_merge left two products of one input as they were.
static const char *why_not_merged(const Program *program, const Node *a, const Node *b) {
    if (!program->options.fuse) return "fusion is off";
    if (node_members(a) || node_members(b))
        return "it has the same input, but other members, or members in other formats";
    if (!weight_can_merge(a->weight, b->weight))
        return "it has the same input, but weights of another format, activation order or input scale";
    return "it has the same input, but one matrix for both would store a shared weight again";
}

static void add_apart(const Site *site, const Kernel *neighbour, const char *reason) {
    json_append_once(json_object_get(site->entry, "apart"),
                     json_make("{ss ss}", "neighbour", name_of(site, neighbour), "reason", reason));
}

// `first_readers` has, by node id, the first product that reads it.
static void add_neighbours(const Site *site, const Kernel *kernel, const Kernel **first_readers) {
    if (kernel->before) add_apart(site, kernel->before, kernel->apart);
    if (kernel->preparation)
        add_apart(site, kernel->preparation,
                  "its input is copied asynchronously, so it must be reordered or rounded before");
    if (kernel->shrink) add_apart(site, kernel->shrink, "every block needs all of what the adapters make of its input");
    if (!kernel_is_matmul(kernel)) return;
    const Kernel **first = &first_readers[kernel->anchor->matmul->input->id];
    if (!*first) *first = kernel;
    if ((*first)->launch != kernel->launch)
        add_apart(site, *first, why_not_merged(site->emitted->program, kernel->anchor, (*first)->anchor));
}

static void add_read(json_t *reads, const Kernel *kernel, const Kernel *maker) {
    if (maker && maker->launch < kernel->launch) json_append_once(reads, json_integer(maker->launch));
}

static json_t *report_peer(const DeviceCode *code, const EmittedLaunch *launch) {
    if (!launch_is_collective(launch)) return NULL;
    CollectivePlan collective = code->collectives.items[launch->emitted];
    return collective.kind == COLLECTIVE_ALL_REDUCE ? NULL : json_integer(collective.peer);
}

static json_t *report_launch(const Site *site, const Kernel **first_readers) {
    const Reporter *reporter = site->reporter;
    const Program *program = site->emitted->program;
    const Node *anchor = site->kernels.items[0]->anchor;
    json_t *covers = json_array(), *reads = json_array();
    FOR_EACH (kernel, site->kernels) {
        FOR_EACH (loop, kernel->loops) {
            FOR_EACH (node, loop->nodes) {
                if (reporter->written->nodes.items[node->origin]->layer == anchor->layer)
                    json_append_once(covers, json_integer(reporter->places[node->origin]));
                FOR_EACH (input, node->inputs) add_read(reads, kernel, kernel_that_makes(program, input));
            }
        }
        add_read(reads, kernel,
                 kernel->matmul ? kernel_that_makes(program, anchor->matmul->input) : kernel->preparation);
        add_read(reads, kernel, kernel->shrink);
        add_neighbours(site, kernel, first_readers);
    }
    return json_make("{ss si so ss so so so*}", "kernel", name_of(site, site->kernels.items[0]), "fusion",
                     add_fusion(site), "layer", anchor->layer < 0 ? json_null() : json_integer(anchor->layer), "stage",
                     anchor->stage == STAGE_BODY ? "body" : "head", "reads", reads, "covers", covers, "peer",
                     report_peer(site->code, &site->emitted->launches.items[site->kernels.items[0]->launch]));
}

json_t *report_programs(Reporter *reporter, const DeviceCode *code, json_t *kernels) {
    json_t *programs = json_array();
    FOR_EACH (emitted, code->programs) {
        const Program *program = emitted.program;
        const Kernel **first_readers = NEW_ARRAY(reporter->arena, const Kernel *, program->graph->nodes.count);
        json_t *launches = json_array();
        FOR_EACH (launch, emitted.launches) {
            Site site = {reporter, code, &emitted, launch.kernels,
                         (json_t *)json_item_with(kernels, "name", launch_name(code, &launch))};
            if (!site.entry) json_array_append_new(kernels, site.entry = kernel_entry(&site, &launch));
            json_array_append_new(launches, report_launch(&site, first_readers));
        }
        json_array_append_new(programs, json_make("{ss si sI so so}", "name", program->entry.name, "max_rows",
                                                  program->entry.max_rows, "scratch_bytes",
                                                  (json_int_t)scratch_bytes(program->scratch, USUAL_STEP_ROWS),
                                                  "launches", launches, "buffers", report_buffers(reporter, program)));
    }
    return programs;
}
