#include "runtime/exec/lora/row_lengths.h"

#include <stdlib.h>

#include "runtime/base/team.h"
#include "runtime/exec/lora/base_rows.h"

typedef struct Measurer {
    const Model *model;
    const Change *change;
    RowLength *lengths;
    Team *team;
    int threads;
    Error *error;
} Measurer;

// One rank's part of the module.
typedef struct PartWork {
    const Measurer *measurer;
    const ModelPlan *plan;
    const SitePlan *site;
    const PartPlan *part;
    float *workspaces; // by thread
    size_t workspace_floats;
} PartWork;

// A row grows from its first column on, so columns that several ranks hold count once.
static void measure_part(Worker *worker, void *context) {
    const PartWork *work = context;
    const PartPlan *part = work->part;
    const Change change = change_of_columns(*work->measurer->change, part->first_column, work->site->columns);
    float *values = work->workspaces + worker->index * work->workspace_floats;
    Share share = worker_share(worker, part_packed_rows(part));
    for (int member = 0; member < work->site->members; member++) {
        BaseMatrix base = base_matrix_of(work->measurer->model, work->plan, work->site, member);
        for (int i = 2 * part->first_pair + share.begin; i < 2 * part->first_pair + share.end; i++) {
            int row = part_stored_row(part, &change, member, i);
            if (row < 0) continue;
            RowLength *length = &work->measurer->lengths[row];
            int done = length->columns - part->first_column;
            if (!length->is_wanted || done < 0 || done >= base.width) continue;
            base_read_updated_row(&base, i, &change, row, values);
            length->squares += squared_length(values + done, base.width - done);
            length->columns = part->first_column + base.width;
        }
    }
}

static bool measure_rank(const Measurer *measurer, const ModelPlan *plan) {
    const LoraPlan *lora = plan->lora;
    ptrdiff_t module = measurer->change->module - measurer->model->plan->lora->modules;
    for (const SitePlan *site = lora->sites; site < lora->sites + lora->site_count; site++) {
        for (int i = site->first_part; i < site->first_part + site->part_count; i++) {
            if (lora->parts[i].module != module) continue;
            if (!base_check(measurer->model, plan, site, measurer->error)) return false;
            size_t floats = 2 * (size_t)plan->matrices[site->matrix].layout.columns;
            PartWork work = {measurer, plan, site, &lora->parts[i], malloc(measurer->threads * floats * sizeof(float)),
                             floats};
            if (!work.workspaces) return FAIL(measurer->error, "out of memory");
            team_run(measurer->team, measure_part, &work);
            free(work.workspaces);
        }
    }
    return true;
}

static int64_t missing_values(const Measurer *measurer) {
    int64_t missing = 0;
    for (const RowLength *row = measurer->lengths; row < measurer->lengths + measurer->change->rows; row++)
        if (row->is_wanted) missing += measurer->change->columns - row->columns;
    return missing;
}

// The ranks may have a row's columns in any order, so they are visited until a whole round adds nothing.
static bool measure_ranks(const Measurer *measurer) {
    const ModelPlan *own = measurer->model->plan;
    int ranks = plan_rank_count(own), idle = 0;
    for (int64_t rank = own->rank, missing = missing_values(measurer); missing; rank = (rank + 1) % ranks) {
        if (idle == ranks)
            return FAIL(measurer->error,
                        "DoRA needs whole rows of '%s', but this executable has only some of their columns",
                        measurer->change->module->names[0]);
        if (!measure_rank(measurer, plan_of_rank(own, (int)rank))) return false;
        int64_t left = missing_values(measurer);
        idle = left < missing ? 0 : idle + 1;
        missing = left;
    }
    return true;
}

bool row_lengths_measure(const Model *model, const Change *change, RowLength *lengths, Error *error) {
    int threads = device_choice_threads(model->choice);
    Measurer measurer = {model, change, lengths, team_start(threads, NULL, NULL, 0, error), threads, error};
    bool ok = measurer.team && measure_ranks(&measurer);
    team_stop(measurer.team);
    return ok;
}
