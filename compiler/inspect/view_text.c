// The report for a terminal: for each device its memory, a table for each step, and a paragraph for each kernel.
#include "compiler/inspect/inspection.h"
#include "compiler/inspect/terminal.h"

#define TEXT(...) arena_format(view->arena, __VA_ARGS__)

typedef struct View {
    Arena *arena;
    const json_t *lines, *device, *steps;
    Selection selection;
} View;

static const char *bytes_at(const View *view, const json_t *object, const char *key) {
    return terminal_scaled(view->arena, number_at(object, key), "B");
}

static bool is_selected(const char *wanted, const json_t *named) {
    return !wanted || text_equal(wanted, string_at(named, "name"));
}

// Steps

// The first of the selected targets that stands for a card, or NULL.
static const json_t *roofline_target(const View *view) {
    FOR_EACH_ITEM (target, json_object_get(view->device, "targets"))
        if (is_selected(view->selection.target, target) && json_is_object(json_object_get(target, "card")))
            return target;
    return NULL;
}

typedef struct TableRow {
    const char *name, *rows, *limit, *occupancy;
    double launches, bytes, flops, seconds;
} TableRow;

static void print_row(const View *view, int name_width, double tokens, TableRow row) {
    const char *bound = row.seconds ? TEXT("  %10s", terminal_scaled(view->arena, row.seconds, "s")) : "";
    if (*row.limit)
        bound = TEXT("%s  %-*s%s", bound, *row.occupancy ? (int)strlen("arithmetic") : 0, row.limit, row.occupancy);
    terminal_line("  %-*s  %4s  %8.0f  %13s  %13s  %10.2f%s", name_width, row.name, row.rows, row.launches,
                  terminal_scaled(view->arena, row.bytes / tokens, "B"),
                  terminal_scaled(view->arena, row.flops / tokens, "flop"), row.flops / row.bytes, bound);
}

static const json_t *of_target(const json_t *object, const char *key, const json_t *target) {
    return json_object_get(json_object_get(object, key), string_at(target, "name"));
}

static void print_step(const View *view, const json_t *step) {
    const json_t *kernels = json_object_get(step, "kernels"), *target = roofline_target(view);
    double tokens = number_at(step, "tokens");
    int width = strlen("kernel");
    FOR_EACH_ITEM (kernel, kernels) width = max_of(width, strlen(string_at(kernel, "name")));
    terminal_line("%s %s, computed: %.0f token%s%s after %.0f", string_at(view->device, "name"),
                  string_at(step, "name"), tokens, tokens == 1 ? "" : "s",
                  number_at(step, "sequences") > 1 ? " of as many sequences" : "", number_at(step, "depth"));
    terminal_line("  %-*s  rows  launches  bytes a token  flops a token  flops/byte%s", width, "kernel",
                  target ? "  least time  limit       occupancy   waves" : "");
    TableRow total = {"all", "", .limit = ""};
    FOR_EACH_ITEM (kernel, kernels) {
        const json_t *bound = of_target(kernel, "roofline", target), *held = of_target(kernel, "occupancy", target);
        TableRow row = {string_at(kernel, "name"),
                        TEXT("%.0f", number_at(kernel, "rows")),
                        string_at(bound, "limit"),
                        held ? TEXT("  %8.0f%%  %6.2f", 100 * number_at(held, "warp_share"), number_at(held, "waves"))
                             : "",
                        number_at(kernel, "launches"),
                        number_at(kernel, "bytes"),
                        number_at(kernel, "flops"),
                        number_at(bound, "least_seconds")};
        print_row(view, width, tokens, row);
        total.launches += row.launches, total.bytes += row.bytes, total.flops += row.flops,
            total.seconds += row.seconds;
    }
    print_row(view, width, tokens, total);
    putchar('\n');
}

static void print_memory(const View *view) {
    const json_t *memory = json_object_get(view->device, "memory");
    const char *name = string_at(view->device, "name");
    terminal_line("%s memory: matrices %s, vectors %s, scratch %s", name, bytes_at(view, memory, "matrix_bytes"),
                  bytes_at(view, memory, "constant_bytes"), bytes_at(view, memory, "scratch_bytes"));
    terminal_line("%s memory for each sequence: state %s, cache %s a token and %s at the full context", name,
                  bytes_at(view, memory, "slot_bytes"), bytes_at(view, memory, "cache_bytes_per_token"),
                  bytes_at(view, memory, "cache_bytes"));
}

static void print_ranks(const View *view, const json_t *ranks) {
    view_rank_memories(view->arena, string_at(view->device, "name"), ranks);
    terminal_line(
        "The steps and kernels below are those of rank %.0f, the first of its pipeline stage; --rank chooses the stage",
        number_at(json_array_get(ranks, view->selection.rank), "described_by"));
}

static void print_overview(const View *view) {
    const json_t *ranks = json_object_get(view->device, "ranks"), *target = roofline_target(view);
    const json_t *card = json_object_get(target, "card");
    if (ranks) print_ranks(view, ranks);
    else print_memory(view);
    if (card)
        terminal_line("Least times are computed, not measured: %s stands for the data sheet of the %s, %s and %s",
                      string_at(target, "name"), string_at(card, "name"),
                      terminal_scaled(view->arena, number_at(card, "bytes_per_s"), "B/s"),
                      terminal_scaled(view->arena, number_at(card, "matrix_flops_per_s"), "flop/s"));
    putchar('\n');
    FOR_EACH_ITEM (step, view->steps) print_step(view, step);
}

// Kernels

static void print_field(const char *label, StringList values) {
    FOR_EACH (value, values) terminal_line("  %-10s %s", value_index ? "" : label, value);
}

// "in_proj", or for a module that is only a number "adapters.*.0".
static const char *short_weight(const char *pattern) {
    const char *start = pattern + strlen(pattern);
    while (start > pattern && (start[-1] != '.' || !start[strspn(start, "0123456789*.")])) start--;
    return start;
}

// "normalize multiply | linear(q_proj) linear(k_proj) | rope": the prologue, the main work and the epilogue.
static StringList fusion_texts(const View *view, const json_t *kernel) {
    StringList texts = {0};
    FOR_EACH_ITEM (fusion, json_object_get(kernel, "fusions")) {
        Text text = text_new(view->arena);
        const char *part = NULL;
        FOR_EACH_ITEM (operation, fusion) {
            const char *weight = string_at(operation, "weight");
            if (part) text_add(&text, text_equal(part, string_at(operation, "part")) ? " " : " | ");
            part = string_at(operation, "part");
            text_add(&text, "%s", string_at(operation, "op"));
            const char *format = string_at(operation, "format");
            if (*weight) text_add(&text, "(%s%s%s)", short_weight(weight), *format ? ", " : "", format);
        }
        text_add_once(view->arena, &texts, text.chars);
    }
    return texts;
}

static void add_line(const View *view, StringList *texts, const json_t *line) {
    text_add_once(view->arena, texts,
                  TEXT("%s:%.0f: %s", string_at(line, "file"), number_at(line, "line"), string_at(line, "text")));
}

static void print_spec_lines(const View *view, const json_t *kernel) {
    StringList own = {0}, callers = {0};
    FOR_EACH_ITEM (fusion, json_object_get(kernel, "fusions"))
        FOR_EACH_ITEM (operation, fusion)
            if (json_object_get(operation, "line"))
                add_line(view, &own,
                         json_array_get(view->lines, json_integer_value(json_object_get(operation, "line"))));
    FOR_EACH_ITEM (index, json_object_get(kernel, "callers")) {
        const json_t *line = json_array_get(view->lines, json_integer_value(index));
        if (view->selection.kernel || json_is_false(json_object_get(line, "built_in"))) add_line(view, &callers, line);
    }
    print_field("spec", own);
    print_field("called by", callers);
}

static StringList apart_texts(const View *view, const json_t *kernel) {
    StringList texts = {0};
    FOR_EACH_ITEM (apart, json_object_get(kernel, "apart"))
        PUSH(view->arena, texts, TEXT("%s: %s", string_at(apart, "neighbour"), string_at(apart, "reason")));
    return texts;
}

static const char *launch_text(const View *view, const json_t *shape, double rows) {
    const json_t *grid = json_object_get(shape, "grid");
    return TEXT("%.0f row%s: grid %lld x %lld x %lld, %.0f threads, %.0f bytes of dynamic shared memory", rows,
                rows == 1 ? "" : "s", json_integer_value(json_array_get(grid, 0)),
                json_integer_value(json_array_get(grid, 1)), json_integer_value(json_array_get(grid, 2)),
                number_at(shape, "threads"), number_at(shape, "dynamic_shared_bytes"));
}

static void add_launch(const View *view, const json_t *launch, StringList *shapes, StringList *occupancies) {
    const json_t *shape = json_object_get(launch, "shape");
    double rows = number_at(launch, "rows");
    if (shape) text_add_once(view->arena, shapes, launch_text(view, shape, rows));
    FOR_EACH_ITEM (target, json_object_get(view->device, "targets")) {
        const json_t *held = of_target(launch, "occupancy", target);
        if (!held || !is_selected(view->selection.target, target)) continue;
        text_add_once(view->arena, occupancies,
                      TEXT("%s, %.0f row%s: %.0f%%, %.0f resident (limit: %s); %.0f blocks in %.2f waves",
                           string_at(target, "name"), rows, rows == 1 ? "" : "s", 100 * number_at(held, "warp_share"),
                           number_at(held, "resident_blocks"), string_at(held, "limit"), number_at(held, "blocks"),
                           number_at(held, "waves")));
    }
}

static void print_launches(const View *view, const json_t *kernel) {
    StringList shapes = {0}, occupancies = {0}, work = {0};
    FOR_EACH_ITEM (step, view->steps) {
        FOR_EACH_ITEM (group, json_object_get(step, "kernels")) {
            if (!is_selected(string_at(kernel, "name"), group)) continue;
            double rows = number_at(group, "rows"), all_rows = rows * number_at(group, "launches");
            add_launch(view, group, &shapes, &occupancies);
            PUSH(view->arena, work,
                 TEXT("%s, %.0f row%s: %s and %s in each launch (computed)", string_at(step, "name"), rows,
                      rows == 1 ? "" : "s", terminal_scaled(view->arena, number_at(group, "bytes") / all_rows, "B"),
                      terminal_scaled(view->arena, number_at(group, "flops") / all_rows, "flop")));
        }
    }
    add_launch(view, json_object_get(kernel, "full_launch"), &shapes, &occupancies);
    print_field("a token", work);
    print_field("launch", shapes);
    print_field("occupancy", occupancies);
}

static void print_resources(const View *view, const json_t *kernel) {
    FOR_EACH_ITEM (target, json_object_get(view->device, "targets")) {
        const json_t *used = of_target(kernel, "resources", target);
        if (!used || !is_selected(view->selection.target, target)) continue;
        double stored = number_at(used, "spill_store_bytes"), loaded = number_at(used, "spill_load_bytes");
        terminal_line("  %-10s %.0f registers, %.0f bytes of static shared memory, %.0f of stack, %s",
                      string_at(target, "name"), number_at(used, "registers"), number_at(used, "static_shared_bytes"),
                      number_at(used, "stack_bytes"),
                      stored || loaded ? TEXT("spills: %.0f bytes stored, %.0f loaded", stored, loaded) : "no spills");
    }
}

static void print_kernel(const View *view, const json_t *kernel) {
    const char *template = string_at(kernel, "template");
    terminal_line("%s %s: %s%s%s", string_at(view->device, "name"), string_at(kernel, "name"),
                  string_at(kernel, "kind"), *template ? ", from " : "", template);
    print_field("fuses", fusion_texts(view, kernel));
    print_spec_lines(view, kernel);
    print_field("apart from", apart_texts(view, kernel));
    print_launches(view, kernel);
    print_resources(view, kernel);
    putchar('\n');
}

void view_text(const Inspection *inspection, Selection selection) {
    const json_t *report = inspection->report, *model = json_object_get(report, "model");
    const json_t *parallel = json_object_get(report, "parallel"), *draft = json_object_get(report, "draft");
    if (!selection.kernel) {
        terminal_line("%s: %s, %.0f parameters, context %.0f", string_at(model, "name"), string_at(model, "family"),
                      number_at(model, "parameters"), number_at(model, "context"));
        terminal_line("%zu layers: %s", json_array_size(json_object_get(report, "layers")),
                      string_at(model, "schedule"));
        terminal_line("matrices %s; activations %s; cache %s", string_at(model, "matrices"),
                      string_at(model, "activations"), string_at(model, "kv_cache"));
        if (draft)
            terminal_line("draft model %s: %s, %.0f parameters; --model draft describes it", string_at(draft, "name"),
                          string_at(draft, "family"), number_at(draft, "parameters"));
        putchar('\n');
    }
    if (parallel && !selection.kernel) view_collectives(inspection->arena, parallel), putchar('\n');
    FOR_EACH_ITEM (device, json_object_get(report, "devices")) {
        if (selection.device && selection.device != device) continue;
        View view = {inspection->arena, json_object_get(report, "lines"), device,
                     json_object_get(inspection_schedule(device, selection.rank), "steps"), selection};
        if (!selection.kernel) print_overview(&view);
        FOR_EACH_ITEM (kernel, json_object_get(device, "kernels"))
            if (is_selected(selection.kernel, kernel) &&
                (!parallel || inspection_rank_launches(device, selection.rank, string_at(kernel, "name"))))
                print_kernel(&view, kernel);
    }
}
