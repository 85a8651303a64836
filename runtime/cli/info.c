// `info` describes the executable without loading it on a device.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "runtime/cli/commands.h"
#include "runtime/exec/cpu/instruction_set.h"

#define LICENCES                                                                                                       \
    "ingot MIT, Jansson MIT, http-parser MIT, utf8proc MIT and Unicode, PCRE2 BSD-3-Clause, libevent BSD-3-Clause, "   \
    "xxHash BSD-2-Clause, liblzma public domain or 0BSD, libedit BSD-3-Clause, libbsd BSD-3-Clause and ISC, "          \
    "ncurses X11, marked MIT"

// A flat list of facts, as aligned lines or as one JSON object.
typedef struct Report {
    bool json;
    int facts;
} Report;

static void begin_fact(Report *report, const char *key) {
    if (report->json) printf("%s\n  \"%s\": ", report->facts ? "," : "{", key);
    else printf("%s%-30s", report->facts ? "\n" : "", key);
    report->facts++;
}

static void print_text(const Report *report, const char *text) {
    if (report->json) cli_print_json_string(text);
    else
        for (const char *c = text; *c; c++) putchar(iscntrl((unsigned char)*c) ? '?' : *c); // a name may be any bytes
}

static void add_text(Report *report, const char *key, const char *text) {
    begin_fact(report, key);
    print_text(report, text);
}

static void add_number(Report *report, const char *key, uint64_t number) {
    begin_fact(report, key);
    printf("%" PRIu64, number);
}

static void add_switch(Report *report, const char *key, bool on) {
    begin_fact(report, key);
    fputs(report->json ? (on ? "true" : "false") : (on ? "yes" : "no"), stdout);
}

static void add_targets(Report *report, const CudaPlan *cuda) {
    begin_fact(report, "targets");
    fputs(report->json ? "[\"cpu\"" : "cpu", stdout);
    for (int i = 0; cuda && i < cuda->target_count; i++)
        printf(report->json ? ", \"%s\"" : ", %s", cuda->targets[i].name);
    if (report->json) putchar(']');
}

static void add_item(Report *report, int index, const char *text) {
    if (index) fputs(", ", stdout);
    print_text(report, text);
}

static void add_instruction_sets(Report *report, const CpuPlan *cpu) {
    begin_fact(report, "cpu_isa");
    if (report->json) putchar('[');
    for (int isa = 0, count = 0; isa < ISA_COUNT; isa++)
        if (cpu->kernels[isa]) add_item(report, count++, instruction_set_name(isa));
    if (report->json) putchar(']');
}

// The built-in adapters, then the folders that --adapter names, which have been found to fit.
static void add_adapters(Report *report, const LoraPlan *lora, const Options *options) {
    begin_fact(report, "adapters");
    if (report->json) putchar('[');
    int count = 0;
    for (; lora && count < lora->built_in_count; count++) add_item(report, count, lora->built_ins[count]);
    for (int i = 0; lora && i < options->adapter_names.count; i++) {
        bool listed = !options->adapters[i];
        for (int j = 0; j < i; j++) listed |= options->adapters[j] == options->adapters[i];
        for (int j = 0; j < lora->built_in_count; j++)
            listed |= strcmp(lora->built_ins[j], options->adapter_names.items[i]) == 0;
        if (!listed) add_item(report, count++, options->adapter_names.items[i]);
    }
    fputs(report->json ? "]" : count ? "" : NO_ADAPTER, stdout);
    if (!lora) return;
    begin_fact(report, "adapter_targets");
    if (report->json) putchar('[');
    for (int i = 0; lora->targets[i]; i++) add_item(report, i, lora->targets[i]);
    if (report->json) putchar(']');
    add_number(report, "adapter_max_rank", lora->max_rank);
    add_number(report, "adapter_slots", lora->slots);
    add_number(report, "adapter_added_tokens", lora->added_tokens);
}

typedef struct Fact {
    const char *name; // NULL after the last of a list
    uint64_t number;
} Fact;

static uint64_t usual_scratch_bytes(const DevicePlan *plan) {
    return plan->scratch_bytes + plan->scratch_row_bytes * USUAL_STEP_ROWS;
}

static uint64_t token_bytes(const DevicePlan *plan) {
    uint64_t page_bytes = 0;
    for (int pool = 0; pool < plan->pool_count; pool++) page_bytes += plan->pools[pool].page_bytes;
    return page_bytes / PAGE_TOKENS;
}

static void add_device(Report *report, const char *device, const DevicePlan *plan) {
    const Fact facts[] = {
        {"kernels", plan->kernel_count},
        {"launches_per_decode_step", plan->programs[0].stage_starts[STAGE_COUNT]},
        {"scratch_bytes", usual_scratch_bytes(plan)},
        {"max_step_tokens", device_max_rows(plan)},
        {"bytes_per_token", token_bytes(plan)},
        {"bytes_per_sequence", plan->slot_bytes},
    };
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        char key[64];
        snprintf(key, sizeof key, "%s_%s", device, facts[i].name);
        add_number(report, key, facts[i].number);
    }
}

typedef struct RankFacts {
    Fact items[18];
} RankFacts;

// The collectives are those of a step that decodes one token, and the same on every device.
static RankFacts rank_facts(const ModelPlan *plan) {
    const DevicePlan *cpu = &plan->cpu.device, *cuda = plan->cuda ? &plan->cuda->device : cpu;
    uint64_t counts[COLLECTIVE_KINDS] = {0}, bytes[COLLECTIVE_KINDS] = {0};
    const ProgramPlan *decode = cpu->programs;
    for (int i = 0; i < decode->stage_starts[STAGE_COUNT]; i++) {
        if (decode->launches[i].kind != LAUNCH_COLLECTIVE) continue;
        CollectivePlan collective = cpu->collectives[decode->launches[i].index];
        counts[collective.kind]++, bytes[collective.kind] += collective.width * sizeof(float);
    }
    return (RankFacts){{
        {"rank_first_layer", plan->first_layer},
        {"rank_layers", plan->layer_count},
        {"rank_all_reduces", counts[COLLECTIVE_ALL_REDUCE]},
        {"rank_all_reduce_bytes", bytes[COLLECTIVE_ALL_REDUCE]},
        {"rank_sends", counts[COLLECTIVE_SEND]},
        {"rank_send_bytes", bytes[COLLECTIVE_SEND]},
        {"rank_receives", counts[COLLECTIVE_RECEIVE]},
        {"rank_receive_bytes", bytes[COLLECTIVE_RECEIVE]},
        {"rank_cpu_matrix_bytes", plan->own_matrix_bytes},
        {"rank_cpu_scratch_bytes", usual_scratch_bytes(cpu)},
        {"rank_cpu_bytes_per_token", token_bytes(cpu)},
        {"rank_cpu_bytes_per_sequence", cpu->slot_bytes},
        {plan->cuda ? "rank_cuda_matrix_bytes" : NULL, plan->cuda ? plan->cuda->matrix_bytes : 0},
        {"rank_cuda_scratch_bytes", usual_scratch_bytes(cuda)},
        {"rank_cuda_bytes_per_token", token_bytes(cuda)},
        {"rank_cuda_bytes_per_sequence", cuda->slot_bytes},
    }};
}

// Each fact of the ranks is a list, with a number for every rank.
static void add_ranks(Report *report, const ParallelPlan *parallel) {
    int ranks = rank_count(parallel->degrees);
    add_number(report, "ranks", ranks);
    add_number(report, "parallel_tensor", parallel->degrees.tensor);
    add_number(report, "parallel_pipeline", parallel->degrees.pipeline);
    add_number(report, "parallel_experts", parallel->degrees.experts);
    add_switch(report, "mpi", parallel->mpi != NULL);
    RankFacts facts[MAX_RANKS] = {0};
    for (int rank = 0; rank < ranks; rank++) facts[rank] = rank_facts(parallel->ranks[rank]);
    for (int i = 0; facts[0].items[i].name; i++) {
        begin_fact(report, facts[0].items[i].name);
        if (report->json) putchar('[');
        for (int rank = 0; rank < ranks; rank++) printf("%s%" PRIu64, rank ? ", " : "", facts[rank].items[i].number);
        if (report->json) putchar(']');
    }
}

static uint64_t weight_bytes(const ModelPlan *plan, Image image) {
    return plan->matrix_bytes + image_find(&image, SECTION_CONSTANTS).size;
}

static void add_draft(Report *report, const ModelPlan *plan, Image image) {
    add_text(report, "draft_name", plan->name);
    add_text(report, "draft_family", plan->family);
    add_number(report, "draft_layers", plan->layers);
    add_number(report, "draft_parameters", plan->parameters);
    add_number(report, "draft_vocabulary", plan->vocabulary);
    add_number(report, "draft_context", plan->context);
    add_text(report, "draft_matrices", plan->formats);
    add_number(report, "draft_weight_bytes", weight_bytes(plan, image));
}

bool command_info(Model *model, const Options *options, Error *error) {
    (void)error;
    const ModelPlan *plan = model->plan;
    Report report = {options->json, 0};
    add_text(&report, "name", plan->name);
    add_text(&report, "family", plan->family);
    add_text(&report, "compiler", "ingot " INGOT_VERSION);
    add_number(&report, "image_version", IMAGE_VERSION);
    add_text(&report, "licences", LICENCES);
    add_number(&report, "layers", plan->layers);
    add_number(&report, "parameters", plan->parameters);
    add_number(&report, "vocabulary", plan->vocabulary);
    add_number(&report, "context", plan->context);
    add_number(&report, "batch", max_of(plan->batch, 1));
    add_switch(&report, "tokenizer", model->tokenizer != NULL);
    add_text(&report, "matrices", plan->formats);
    add_text(&report, "activations", plan->activations);
    add_text(&report, "kv_cache", plan->kv_cache);
    add_switch(&report, "precise", plan->precise);
    add_switch(&report, "fused", plan->fused);
    add_switch(&report, "synthetic_weights", plan->synthetic);
    add_switch(&report, "external_weights", model->external.file.size);
    add_number(&report, "weight_bytes", weight_bytes(plan, model->image));
    add_number(&report, "tokenizer_bytes", image_find(&model->image, SECTION_TOKENIZER).size);
    add_number(&report, "file_bytes", model->image.file.size);
    add_targets(&report, plan->cuda);
    add_instruction_sets(&report, &plan->cpu);
    add_adapters(&report, plan->lora, options);
    add_device(&report, "cpu", &plan->cpu.device);
    if (plan->cuda) add_device(&report, "cuda", &plan->cuda->device);
    if (plan->draft) add_draft(&report, plan->draft, image_part(model->image, DRAFT_SECTIONS));
    if (plan->parallel) add_ranks(&report, plan->parallel);
    puts(report.json ? "\n}" : "");
    return true;
}
