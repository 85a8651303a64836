#include "compiler/target/lora_source.h"

#include "compiler/target/literals.h"

static const char *names_literal(Arena *arena, const char *const *names) {
    if (!names) return "0";
    Text text = text_new(arena);
    text_add(&text, "(const char *const[]){");
    for (; *names; names++) text_add(&text, "%s, ", text_literal(arena, *names));
    text_add(&text, "0}");
    return text.chars;
}

static const char *order_literal(Arena *arena, StoredOrder order) {
    Text runs = text_new(arena);
    text_add(&runs, "%d", order.runs[0]);
    for (int part = 1; order.runs[0] && part < order.parts; part++) text_add(&runs, ", %d", order.runs[part]);
    return arena_format(arena, "{%d, %d, %d, {%s}}", order.transposed, order.parts, order.period, runs.chars);
}

void lora_source_write_modules(Text *text, const LoraPlan *plan) {
    static const char *const kinds[] = {"LINEAR", "EMBEDDING", "VECTOR", "FILTER"};
    text_add(text,
             "// Names, tied names, kind, rows, columns, stored order; by token, targeted, saved, fixed; aliases;\n"
             "// experts, backwards.\n"
             "static const ModulePlan modules[] = {\n");
    for (const ModulePlan *module = plan->modules; module < plan->modules + plan->module_count; module++)
        text_add(text, "    {%s, %s, MODULE_%s, %d, %d, %s, %d, %d, %d, %d, %s, %d, %d},\n",
                 names_literal(text->arena, module->names), names_literal(text->arena, module->tied_names),
                 kinds[module->kind], module->rows, module->columns, order_literal(text->arena, module->order),
                 module->by_token, module->targeted, module->saved, module->fixed,
                 names_literal(text->arena, module->aliases), module->experts, module->backwards);
    text_add(text, "};\n\nextern const struct AdapterLibrary adapter_library;\n\n");
}

static void write_sites(Text *text, const LoraPlan *plan, const char *prefix) {
    static const char *const pairings[] = {"NONE", "ZIP", "ROTARY"};
    Text sites = text_new(text->arena);
    text_add(text,
             "// Module, first row, width, pairing, head_dim, turned, first pair, side; first member, row "
             "stride, backwards;\n"
             "// first column. One line for each site.\n"
             "static const PartPlan %sparts[] = {\n",
             prefix);
    for (const SitePlan *site = plan->sites; site < plan->sites + plan->site_count; site++) {
        text_add(text, "   ");
        for (const PartPlan *part = plan->parts + site->first_part;
             part < plan->parts + site->first_part + site->part_count; part++)
            text_add(text, " {%d, %d, %d, PAIRING_%s, %d, %d, %d, %d, %d, %d, %d, %d},", part->module, part->first_row,
                     part->width, pairings[part->pairing], part->head_dim, part->turned, part->first_pair, part->side,
                     part->first_member, part->row_stride, part->backwards, part->first_column);
        text_add(text, "\n");
        text_add(&sites, "    {%d, %lld, %d, %d, %d, %d},\n", site->matrix, site->order, site->first_part,
                 site->part_count, site->members, site->columns);
    }
    text_add(text,
             "};\n\n// Matrix, order of columns, first part, parts, members, columns.\n"
             "static const SitePlan %ssites[] = {\n%s};\n\n",
             prefix, sites.chars);
}

const char *lora_source_write_rank(Text *text, const LoraPlan *plan, const char *prefix) {
    const char *name = arena_format(text->arena, "%slora_plan", prefix), *sites = "";
    if (plan->site_count) {
        write_sites(text, plan, prefix);
        sites = arena_format(text->arena, "    .parts = %sparts,\n    .sites = %ssites,\n", prefix, prefix);
    }
    text_add(text,
             "static const LoraPlan %s = {\n    .library = &adapter_library,\n"
             "    .slots = %d,\n    .max_rank = %d,\n    .added_tokens = %d,\n    .format = %s,\n    .module_count = "
             "%d,\n    .site_count = %d,\n"
             "    .built_in_count = %d,\n    .modules = modules,\n%s    .targets = %s,\n    .built_ins = %s,\n"
             "    .model_type = %s,\n    .towers = %s,\n    .skipped_count = %d,\n    .skipped = %s,\n};\n\n",
             name, plan->slots, plan->max_rank, plan->added_tokens, format_name(plan->format), plan->module_count,
             plan->site_count, plan->built_in_count, sites, names_literal(text->arena, plan->targets),
             names_literal(text->arena, plan->built_ins), text_literal(text->arena, plan->model_type),
             names_literal(text->arena, plan->towers), plan->skipped_count, names_literal(text->arena, plan->skipped));
    return name;
}
