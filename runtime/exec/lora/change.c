#include "runtime/exec/lora/change.h"

#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "runtime/exec/lora/peft_options.h"
#include "templates/cpu/vec.h"

// Finding

static bool expect_shape(const Tensor *tensor, Shape wanted, Error *error) {
    if (!tensor || strcmp(shape_describe(tensor->shape).text, shape_describe(wanted).text) == 0) return true;
    return FAIL(error, "tensor '%s' is %s, but this model needs %s; the adapter is for another base", tensor->name,
                shape_describe(tensor->shape).text, shape_describe(wanted).text);
}

static Shape values_shape(const ModulePlan *module, int rows) {
    if (module->kind == MODULE_VECTOR) return (Shape){1, {rows}};
    if (module->kind == MODULE_FILTER) return (Shape){3, {rows, 1, module->columns}};
    return module->order.transposed ? (Shape){2, {module->columns, rows}} : (Shape){2, {rows, module->columns}};
}

static Factor transposed(Factor factor) {
    return (Factor){factor.values, factor.column_stride, factor.row_stride, factor.expert_stride};
}

// Older versions of PEFT took a stacked parameter's last two dimensions the other way round. The shapes tell, unless
// they are square.
static bool is_exchanged(const Peft *peft, const Change *change) {
    if (!change->module->experts) return false;
    if (change->rows != change->columns) return change->low_rank->columns == change->rows;
    int version = peft_options_version(peft->config);
    return version == PEFT_VERSION(0, 19, 0) || (version < PEFT_VERSION(0, 19, 0) && !change->module->order.transposed);
}

// Expert e has row e * rank + i of A, but column i * experts + e of B.
static bool find_factors(const Peft *peft, Change *change, Error *error) {
    const PeftModule *own = change->low_rank;
    const Tensor *const *tensors = own->tensors;
    bool exchanged = is_exchanged(peft, change);
    int rows = exchanged ? change->columns : change->rows, columns = exchanged ? change->rows : change->columns;
    int experts = max_of(change->module->experts, 1), rank = own->rank * experts;
    Factor a = {own->down, columns, 1, (size_t)own->rank * columns}, b = {own->up, rank, experts, 1};
    change->up = exchanged ? transposed(a) : b;
    change->down = exchanged ? transposed(b) : a;
    bool embeds = change->module->kind == MODULE_EMBEDDING;
    if (!tensors[embeds ? PEFT_EMBEDDING_A : PEFT_A])
        return FAIL(error, "tensor '%s' is for %s, which '%s' is not; the adapter is for another base",
                    own->first->name, embeds ? "a linear layer" : "an embedding", own->name);
    return expect_shape(tensors[PEFT_A], (Shape){2, {rank, columns}}, error) &&
           expect_shape(tensors[PEFT_B], (Shape){2, {rows, rank}}, error) &&
           expect_shape(tensors[PEFT_EMBEDDING_A], (Shape){2, {rank, rows}}, error) &&
           expect_shape(tensors[PEFT_EMBEDDING_B], (Shape){2, {columns, rank}}, error) &&
           expect_shape(tensors[PEFT_B_BIAS], (Shape){1, {rows}}, error) &&
           expect_shape(tensors[PEFT_MAGNITUDE], (Shape){1, {embeds ? columns : rows}}, error);
}

static bool check_tokens(const Change *change, Error *error) {
    const Tensor *rows = change->tokens->tensors[PEFT_TOKEN_ROWS];
    if (change->tokens->token_limit > change->rows)
        return FAIL(error, "'trainable_token_indices' has token %d, but '%s' has %d rows",
                    change->tokens->token_limit - 1, change->module->names[0], change->rows);
    return expect_shape(rows, (Shape){2, {rows->shape.sizes[0], change->module->columns}}, error);
}

// Experts and backwards heads take only what can be cut up and transposed.
static bool check_grouped(const Change *change, Error *error) {
    const ModulePlan *module = change->module;
    const Tensor *const *tensors = change->low_rank ? change->low_rank->tensors : (const Tensor *[PEFT_ROLES]){0};
    const Tensor *more = change->values            ? change->values
                         : change->tokens          ? change->tokens->tensors[PEFT_TOKEN_ROWS]
                         : tensors[PEFT_MAGNITUDE] ? tensors[PEFT_MAGNITUDE]
                                                   : tensors[PEFT_B_BIAS];
    return !more ||
           FAIL(error, "tensor '%s' is more than a low-rank update, which is all that '%s' can take%s", more->name,
                module->names[0], module->experts ? "" : " unless it is merged, since it is also applied transposed");
}

// A tied module follows what is written into the other's own weight, but not into a copy of it. Only the head follows
// trainable tokens.
static void follow_tie(const Peft *peft, const PeftModule *other, Change *change) {
    if (!change->values && (!other->is_copy || peft->ties)) change->values = other->tensors[PEFT_VALUES];
    if (!change->tokens && other->tensors[PEFT_TOKEN_ROWS] && change->module->kind == MODULE_LINEAR)
        change->tokens = other;
}

bool change_find(const Peft *peft, const ModulePlan *module, Change *change, Error *error) {
    const PeftModule *own = peft_find(peft, module->names), *other = peft_find(peft, module->tied_names);
    *change = (Change){module,
                       own && own->rank ? own : NULL,
                       own ? own->tensors[PEFT_VALUES] : NULL,
                       own && own->tensors[PEFT_TOKEN_ROWS] ? own : NULL,
                       module->rows,
                       .columns = module->columns};
    if (other && !(own && own->is_copy)) follow_tie(peft, other, change);
    if (other && other->tensors[PEFT_TOKEN_ROWS] && own && own->is_copy && module->kind == MODULE_LINEAR)
        return FAIL(
            error,
            "'modules_to_save' has '%s', which is tied to the trainable tokens of '%s'; PEFT cannot run that either",
            own->name, other->name);
    if (other && peft->ties && other->rank && !change->low_rank)
        return FAIL(error, "'ensure_weight_tying' is on, but '%s' has no update to go with that of '%s'",
                    module->names[0], other->name);
    if (module->kind >= MODULE_VECTOR && (change->low_rank || change->tokens))
        return FAIL(error, "tensor '%s' is for a matrix, which '%s' is not", own->first->name, module->names[0]);

    if (module->experts && !check_grouped(change, error)) return false;

    const Tensor *values = change->values;
    if (values && module->by_token && values->shape.rank == values_shape(module, 0).rank && values->size)
        change->rows = (int)values->shape.sizes[module->order.transposed];
    return expect_shape(values, values_shape(module, change->rows), error) &&
           (!change->low_rank || find_factors(peft, change, error)) && (!change->tokens || check_tokens(change, error));
}

static bool is_used(const Peft *peft, const PeftModule *held, const ModulePlan *modules, int count) {
    for (const ModulePlan *module = modules; module < modules + count; module++)
        for (const char *const *name = module->names; *name; name++)
            if (strcmp(*name, held->name) == 0) return peft_find(peft, module->names) == held;
    for (const ModulePlan *module = modules; module < modules + count; module++) // PEFT holds it, and never runs it
        for (const char *const *name = module->aliases; name && *name; name++)
            if (strcmp(*name, held->name) == 0) return true;
    return false;
}

// PEFT would fail to load it. A vector other than a weight may be a bare parameter, or come with a quantized base.
static bool check_saved(const Peft *peft, const ModulePlan *module, Error *error) {
    const char *last = strrchr(module->names[0], '.');
    if (module->kind >= MODULE_VECTOR && (!last || strcmp(last, ".weight") != 0)) return true;
    const PeftModule *own = peft_find(peft, module->names), *other = peft_find(peft, module->tied_names);
    return (own && own->tensors[PEFT_VALUES]) || (other && peft->ties) ||
           !peft_options_saves(peft->config, module->names[0], true) ||
           FAIL(error, "'modules_to_save' covers '%s', but the adapter has no values for it", module->names[0]);
}

// A module that the adapter does not replace may have tokens to spare.
static bool check_vocabulary(const Peft *peft, const ModulePlan *modules, int count, int *vocabulary, Error *error) {
    const ModulePlan *replaced = NULL;
    for (int pass = 0; pass < 2; pass++) { // the second is for those before the first that is replaced
        for (const ModulePlan *module = modules; module < modules + count; module++) {
            Change change;
            if (!change_find(peft, module, &change, error)) return false;
            if (!module->by_token) continue;
            if (change.values && !replaced) replaced = module, *vocabulary = change.rows;
            if (replaced && (change.values ? change.rows != *vocabulary : change.rows < *vocabulary))
                return FAIL(error, "under the adapter '%s' has %d tokens, but '%s' has %d; it must save both",
                            replaced->names[0], *vocabulary, module->names[0], change.rows);
        }
    }
    return true;
}

// Whether `name` is of a module within one expert: the experts' own module, and then a number.
static bool is_within_expert(const char *name, const ModulePlan *modules, int count) {
    for (const ModulePlan *module = modules; module < modules + count; module++)
        for (const char *const *stack = module->names; module->experts && *stack; stack++) {
            const char *dot = strrchr(*stack, '.');
            size_t length = dot ? dot + 1 - *stack : 0;
            if (!strncmp(name, *stack, length) && name[length] >= '0' && name[length] <= '9') return true;
        }
    return false;
}

static bool is_skipped(const char *name, const LoraPlan *plan) {
    for (int i = 0; i < plan->skipped_count; i++) {
        size_t length = strlen(plan->skipped[i]);
        if (strncmp(name, plan->skipped[i], length) == 0 && (!name[length] || name[length] == '.')) return true;
    }
    return false;
}

bool changes_check(const Peft *peft, const LoraPlan *plan, int *vocabulary, Error *error) {
    const ModulePlan *modules = plan->modules;
    int count = plan->module_count;
    if (!check_vocabulary(peft, modules, count, vocabulary, error)) return false;
    for (const ModulePlan *module = modules; module < modules + count; module++)
        if (!check_saved(peft, module, error)) return false;
    for (const PeftModule *held = peft->modules; held < peft->modules + peft->module_count; held++) {
        if (is_used(peft, held, modules, count) || is_skipped(held->name, plan)) continue;
        if (is_within_expert(held->name, modules, count))
            return FAIL(error,
                        "tensor '%s' is for one expert, but experts take only the stacked updates that PEFT makes "
                        "with 'target_parameters'",
                        held->first->name);
        return FAIL(error,
                    "nothing uses tensor '%s' %s, since this model has no '%s'; the adapter may be for another base",
                    held->first->name, shape_describe(held->first->shape).text, held->name);
    }
    return true;
}

// What was compiled

const char *module_short_name(const ModulePlan *module) {
    const char *name = module->names[0], *start = name + strlen(name);
    for (int parts = module->kind >= MODULE_VECTOR ? 2 : 1; start > name && (start[-1] != '.' || --parts);) start--;
    return start;
}

// A spec's key replaces what was there, so a list names what the model already allows as well as what is missing.
typedef struct NameList {
    char text[400]; // each name after ", "
    bool is_needed, overflowed;
} NameList;

static void list_module(NameList *list, const ModulePlan *module, bool allowed, bool wanted) {
    const char *name = module_short_name(module);
    size_t length = strlen(name), used = strlen(list->text);
    list->is_needed |= wanted && !allowed;
    if (!allowed && !wanted) return;
    for (const char *found = list->text; (found = strchr(found, ' ')); found++)
        if (strcspn(found + 1, ",") == length && strncmp(found + 1, name, length) == 0) return;
    list->overflowed |= used + length + 2 >= sizeof list->text;
    snprintf(list->text + used, sizeof list->text - used, ", %s", name);
}

// PEFT also saves embeddings that it did not train, and those need no room.
static bool is_trained_copy(const Peft *peft, const Change *change) {
    const PeftModule *own = peft_find(peft, change->module->names);
    return change->tokens || (change->values && (!change->module->by_token || peft->ties || (own && own->is_copy)));
}

// Ends the error with a line of a spec that allows all of the adapter. Returns false.
static bool suggest_line(const Peft *peft, const LoraPlan *plan, bool embeddings_differ, Error *error) {
    NameList targets = {0}, saved = {0};
    int rank = 0, added = 0;
    for (const ModulePlan *module = plan->modules; module < plan->modules + plan->module_count; module++) {
        Change change;
        if (!change_find(peft, module, &change, error)) return false;
        list_module(&targets, module, module->targeted, change.low_rank);
        list_module(&saved, module, module->saved,
                    !module->fixed && (is_trained_copy(peft, &change) || (change.values && embeddings_differ)));
        rank = max_of(rank, change.low_rank ? change.low_rank->rank : 0);
        added = max_of(added, change.rows - module->rows);
    }
    char line[sizeof targets.text + sizeof saved.text + 80] = "", *end = line;
    if (targets.is_needed) end += sprintf(end, ", targets: [%s]", targets.overflowed ? "'*'" : targets.text + 2);
    if (saved.is_needed) end += sprintf(end, ", saved: [%s]", saved.overflowed ? "'*'" : saved.text + 2);
    if (rank > plan->max_rank) end += sprintf(end, ", max_rank: %d", rank);
    if (added > plan->added_tokens) sprintf(end, ", added_tokens: %d", added);
    Error cause = *error;
    return FAIL(error, "%s; 'lora: {%s}' in its spec would allow it", cause.message, line + 2);
}

bool change_refuse_unsaved(const Peft *peft, const LoraPlan *plan, const Change *change, Error *error) {
    const ModulePlan *module = change->module;
    const Tensor *tensor = change->tokens ? change->tokens->tensors[PEFT_TOKEN_ROWS] : change->values;
    if (module->fixed)
        return FAIL(
            error,
            "tensor '%s' would replace '%s', which is compiled into the kernels; 'lora: {merge: true}' in a spec can",
            tensor->name, module->names[0]);
    error_set(error, "tensor '%s' would replace '%s', but the model was not built for that", tensor->name,
              module->names[0]);
    return suggest_line(peft, plan, module->by_token && !is_trained_copy(peft, change), error);
}

// Whether a matrix's values differ from the base's shows only when the adapter is loaded.
static bool check_reach(const Peft *peft, const Change *change, const LoraPlan *plan, Error *error) {
    const ModulePlan *module = change->module;
    const PeftModule *own = change->low_rank;
    int added = change->rows - module->rows;
    if (module->backwards && !check_grouped(change, error)) return false;
    if (own && !module->targeted)
        error_set(error, "'%s' is not among the targets that the model was built with", own->name);
    else if (own && own->rank > plan->max_rank)
        error_set(error, "'%s' has rank %d, but the model was built for at most %d", own->name, own->rank,
                  plan->max_rank);
    else if (added > plan->added_tokens)
        error_set(error, "the adapter adds %d tokens, but the model was built with room for %d", added,
                  plan->added_tokens);
    else
        return !change->values || module->kind < MODULE_VECTOR || module->saved ||
               change_refuse_unsaved(peft, plan, change, error);
    return suggest_line(peft, plan, false, error);
}

bool changes_check_plan(const Peft *peft, const LoraPlan *plan, int *vocabulary, Error *error) {
    if (!changes_check(peft, plan, vocabulary, error)) return false;
    Change change;
    for (int i = 0; i < plan->module_count; i++)
        if (!change_find(peft, &plan->modules[i], &change, error) || !check_reach(peft, &change, plan, error))
            return false;
    return true;
}

// Rows

Change change_of_expert(Change change, int expert) {
    if (!change.low_rank) return change;
    change.up.values += expert * change.up.expert_stride;
    change.down.values += expert * change.down.expert_stride;
    return change;
}

Change change_of_rows(Change change, int first, int count) {
    if (change.module->order.parts) change.first_row += first;
    else if (change.low_rank) change.up.values += first * change.up.row_stride;
    change.rows = count;
    return change;
}

Change change_of_columns(Change change, int first, int count) {
    if (change.low_rank) change.down.values += first * change.down.column_stride;
    change.first_column += first;
    change.columns = count;
    return change;
}

Change change_transposed(Change change) {
    return (Change){change.module,          change.low_rank,         .rows = change.columns,
                    .columns = change.rows, transposed(change.down), transposed(change.up)};
}

bool change_replace_row(const Change *change, int row, float *values) {
    int columns = change->columns;
    const PeftModule *tokens = change->tokens;
    bool trained = tokens && row < tokens->token_limit && tokens->token_places[row] >= 0;
    const Tensor *tensor = trained ? tokens->tensors[PEFT_TOKEN_ROWS] : change->values;
    if (!tensor) return false;
    size_t first = (size_t)(trained ? tokens->token_places[row] : row) * change->module->columns + change->first_column;
    if (trained || !change->module->order.transposed)
        dtype_read_many(tensor->dtype, tensor->bytes + first * dtype_bytes(tensor->dtype), columns, values);
    else
        for (size_t column = 0; column < (size_t)columns; column++)
            values[column] =
                dtype_read(tensor->dtype, tensor->bytes, (change->first_column + column) * change->rows + row);
    return true;
}

void change_add_low_rank(const Change *change, int row, float *values) {
    enum { RUN = 4 * LANES };
    const PeftModule *own = change->low_rank;
    if (!own) return;
    const Factor down = change->down;
    const ModulePlan *module = change->module;
    if (module->order.parts && change->rows < module->rows)
        row = stored_row(module->order, module->rows, change->first_row + row);
    float up[MAX_LORA_RANK];
    for (int rank = 0; rank < own->rank; rank++) up[rank] = factor_at(change->up, row, rank);
    int column = 0;
    for (; down.column_stride == 1 && column + RUN <= change->columns; column += RUN) {
        vec sums[4] = {0};
        for (int rank = 0; rank < own->rank; rank++)
            UNROLLED for (int v = 0; v < 4; v++) sums[v] +=
                up[rank] * load(down.values + rank * down.row_stride + column + v * LANES, LANES);
        UNROLLED for (int v = 0; v < 4; v++)
            store(values + column + v * LANES, load(values + column + v * LANES, LANES) + sums[v], LANES);
    }
    for (; column < change->columns; column++) {
        float sum = 0;
        for (int rank = 0; rank < own->rank; rank++) sum += up[rank] * factor_at(down, rank, column);
        values[column] += sum;
    }
}

double squared_length(const float *values, int count) {
    vec sums = {0};
    for (int i = 0; i < count; i += LANES) {
        vec v = load(values + i, smaller(LANES, count - i));
        sums += v * v;
    }
    return lane_sum(sums);
}

// PEFT divides by a length of 0 too; here such a row stays 0.
float change_gain(const Change *change, int index, double squared_length) {
    const Tensor *magnitudes = change->low_rank->tensors[PEFT_MAGNITUDE];
    return squared_length > 0 ? (float)(dtype_read(magnitudes->dtype, magnitudes->bytes, index) / sqrt(squared_length))
                              : 0;
}

float change_offset(const Change *change, int row) {
    const Tensor *bias = change->low_rank ? change->low_rank->tensors[PEFT_B_BIAS] : NULL;
    return bias && !change->first_column ? change->low_rank->scale * dtype_read(bias->dtype, bias->bytes, row) : 0;
}
