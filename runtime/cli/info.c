// `info` describes the executable without loading it on a device.
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

#include "runtime/cli/commands.h"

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

static void add_text(Report *report, const char *key, const char *text) {
    begin_fact(report, key);
    if (report->json) cli_print_json_string(text);
    else
        for (const char *c = text; *c; c++) putchar(iscntrl((unsigned char)*c) ? '?' : *c); // a name may be any bytes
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

static void add_device(Report *report, const char *device, const DevicePlan *plan) {
    uint64_t page_bytes = 0;
    for (int pool = 0; pool < plan->pool_count; pool++) page_bytes += plan->pools[pool].page_bytes;
    const struct {
        const char *name;
        uint64_t number;
    } facts[] = {
        {"kernels", plan->kernel_count},
        {"launches_per_decode_step", plan->programs[0].stage_starts[STAGE_COUNT]},
        {"scratch_bytes", plan->scratch_bytes},
        {"bytes_per_token", page_bytes / PAGE_TOKENS},
        {"bytes_per_sequence", plan->slot_bytes},
    };
    for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
        char key[64];
        snprintf(key, sizeof key, "%s_%s", device, facts[i].name);
        add_number(report, key, facts[i].number);
    }
}

bool command_info(Model *model, const Options *options, Error *error) {
    (void)error;
    const ModelPlan *plan = model->plan;
    Report report = {options->json, 0};
    add_text(&report, "name", plan->name);
    add_text(&report, "family", plan->family);
    add_text(&report, "compiler", "ingot " INGOT_VERSION);
    add_number(&report, "layers", plan->layers);
    add_number(&report, "parameters", plan->parameters);
    add_number(&report, "vocabulary", plan->vocabulary);
    add_number(&report, "context", plan->context);
    add_number(&report, "batch", max_of(plan->batch, 1));
    add_switch(&report, "tokenizer", model->tokenizer != NULL);
    add_switch(&report, "precise", plan->precise);
    add_switch(&report, "fused", plan->fused);
    add_switch(&report, "synthetic_weights", plan->synthetic);
    add_number(&report, "weight_bytes", plan->matrix_bytes + image_find(&model->image, SECTION_CONSTANTS).size);
    add_number(&report, "file_bytes", model->image.file.size);
    add_targets(&report, plan->cuda);
    add_device(&report, "cpu", &plan->cpu.device);
    if (plan->cuda) add_device(&report, "cuda", &plan->cuda->device);
    puts(report.json ? "\n}" : "");
    return true;
}
