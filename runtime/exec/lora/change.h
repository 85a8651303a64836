// What an adapter does to one of the model's modules, row by row. Loading and merging both go through this.
#pragma once

#include "runtime/exec/lora/peft.h"
#include "runtime/exec/lora_plan.h"

// A view of a matrix of floats.
typedef struct Factor {
    const float *values;
    size_t row_stride, column_stride, expert_stride;
} Factor;

static inline float factor_at(Factor factor, int row, int column) {
    return factor.values[row * factor.row_stride + column * factor.column_stride];
}

typedef struct Change {
    const ModulePlan *module;
    const PeftModule *low_rank; // NULL if there is no update
    const Tensor *values;       // replace the module's, or NULL
    const PeftModule *tokens;   // replaces some rows, or NULL
    int rows;                   // that the module has under the adapter
    int columns;
    Factor up, down;  // the update is their product: [rows][rank] and [rank][columns]
    int first_column; // among the module's
    int first_row;    // of a range of a module whose parts are interleaved, in the model's order
} Change;

// Refuses tensors whose shapes do not fit the module.
bool change_find(const Peft *peft, const ModulePlan *module, Change *change, Error *error);

// The same for all of a model's modules. Also refuses a tensor that fits none of them, and gives the adapter's number
// of tokens in place of the model's. Of `plan`, only the modules and those skipped count.
bool changes_check(const Peft *peft, const LoraPlan *plan, int *vocabulary, Error *error);

// Also refuses what lies beyond what was compiled, saying which line of a spec would allow it.
bool changes_check_plan(const Peft *peft, const LoraPlan *plan, int *vocabulary, Error *error);

// The last part of a module's path that says something: "q_proj", or "norm.weight".
const char *module_short_name(const ModulePlan *module);

// Says that the change would replace values of a module that was not compiled for that. Returns false.
bool change_refuse_unsaved(const Peft *peft, const LoraPlan *plan, const Change *change, Error *error);

static inline bool change_is_empty(const Change *change) {
    return !change->low_rank && !change->values && !change->tokens;
}

// Parts of a change that is only a low-rank update: that to one of the stacked experts, to a range of rows, and to the
// transposed matrix. A range that is not the whole counts rows in the model's order.
Change change_of_expert(Change change, int expert);
Change change_of_rows(Change change, int first, int count);
Change change_transposed(Change change);

// The part of any change that falls on a range of columns.
Change change_of_columns(Change change, int first, int count);

// Rows count as the checkpoint stores them. Returns false, and leaves `values` alone, if the adapter keeps the row.
bool change_replace_row(const Change *change, int row, float *values);
void change_add_low_rank(const Change *change, int row, float *values);

// DoRA scales a linear layer's updated rows, and an embedding's columns, to given lengths.
static inline bool change_has_gains(const Change *change) {
    return change->low_rank && change->low_rank->tensors[PEFT_MAGNITUDE];
}

float change_gain(const Change *change, int index, double squared_length);
double squared_length(const float *values, int count);

// lora_bias, with its scale. Only the part with a row's first column has it, since the parts' products are added.
float change_offset(const Change *change, int row);
