#include "runtime/exec/lora/pack.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/exec/lora/base_rows.h"
#include "runtime/exec/lora/row_lengths.h"
#include "templates/cpu/worker.h"

typedef struct Packer {
    const Model *model;
    const LoraPlan *plan;
    const Peft *peft;
    const Change *changes; // by module
    Format format;
    PackedAdapter block;
    size_t capacity;
    Error *error;
} Packer;

// The block

// Appends zeros, and returns where they start. The block may move. 0 is for a failure, since the updates lie there.
static size_t append(Packer *packer, size_t bytes) {
    size_t place = round_up(packer->block.size, CACHE_LINE), end = place + bytes;
    if (!packer->block.bytes || end > packer->capacity) {
        char *larger = realloc(packer->block.bytes, end + end / 2 + 1);
        if (!larger) return FAIL(packer->error, "out of memory for %.1f MB", end / 1e6);
        packer->block.bytes = larger, packer->capacity = end + end / 2;
    }
    memset(packer->block.bytes + packer->block.size, 0, end - packer->block.size);
    packer->block.size = end;
    return place;
}

static bool append_copy(Packer *packer, const void *bytes, size_t size, long long *place) {
    *place = (long long)append(packer, size);
    if (*place) memcpy(packer->block.bytes + *place, bytes, size);
    return *place != 0;
}

// Appends `count` values in the adapter's format, and zeros up to `padded`.
static bool append_values(Packer *packer, const float *values, int count, int padded, const Tensor *source) {
    size_t place = append(packer, (size_t)padded * format_bytes(packer->format));
    return place && (dtype_write_many((DType)packer->format, values, count, packer->block.bytes + place) ||
                     FAIL(packer->error, "tensor '%s' has values too large for %s", source->name,
                          dtype_name((DType)packer->format)));
}

// A matrix

// What one packed row is.
typedef struct RowSource {
    const Change *change; // NULL for padding, and where the adapter changes nothing
    int row;              // as its module stores it
} RowSource;

// One site on its way into the block. The arrays go by packed row.
typedef struct SiteWork {
    Packer *packer;
    BaseMatrix base;
    int rows, columns; // both padded; the columns are those of `down`
    RowSource *row_sources;
    Change *changes;  // by part: what the adapter does to this member
    int *first_ranks; // by module
    Strip *strips;
    int *sources;
    float *gains, *offsets;
    float *workspace; // for base_read_row, twice
    Update update;
} SiteWork;

static Change change_of_member(const SiteWork *work, const PartPlan *part, int member) {
    Change change = work->packer->changes[part->module];
    member += part->first_member;
    if (change.module->experts) change = change_of_expert(change, member);
    if (part->backwards)
        change = change_transposed(change_of_rows(change, member * part->row_stride, part->row_stride));
    return change_of_columns(change, part->first_column, work->base.width);
}

static void find_owners(SiteWork *work, const PartPlan *part, const Change *change, int member) {
    if (change_is_empty(change)) return;
    for (int i = 2 * part->first_pair, end = i + part_packed_rows(part); i < end; i++) {
        int row = part_stored_row(part, change, member, i);
        if (row >= 0) work->row_sources[i] = (RowSource){change, row};
    }
}

static bool add_down_row(SiteWork *work, const float *values, const Tensor *source) {
    if (!work->update.down_rows++) work->update.down = round_up(work->packer->block.size, CACHE_LINE);
    return append_values(work->packer, values, work->base.width, work->columns, source);
}

static bool pad_down(SiteWork *work) {
    size_t rows = -(unsigned)work->update.down_rows % RANK_UNIT;
    work->update.down_rows += (int)rows;
    return append(work->packer, rows * work->columns * format_bytes(work->packer->format)) != 0;
}

static bool add_ranks(SiteWork *work, int module, const Change *change) {
    const PeftModule *own = change->low_rank;
    if (!own || work->first_ranks[module] >= 0) return true;
    work->first_ranks[module] = work->update.down_rows;
    for (int rank = 0; rank < own->rank; rank++) {
        for (int column = 0; column < change->columns; column++)
            work->workspace[column] = factor_at(change->down, rank, column);
        if (!add_down_row(work, work->workspace, own->first)) return false;
    }
    return pad_down(work);
}

static bool equals_base(const SiteWork *work, int packed_row, const float *values) {
    RowSource row_source = work->row_sources[packed_row];
    if (!work->base.panels || row_source.row >= row_source.change->module->rows) return false;
    float *base = work->workspace + 2 * work->base.layout.columns;
    base_read_row(&work->base, packed_row, base);
    return memcmp(base, values, work->base.width * sizeof *base) == 0;
}

// Sets `*any` if the adapter replaces a row with other values.
static bool add_replaced_rows(SiteWork *work, bool *any) {
    for (int i = 0; i < work->rows; i++) {
        const Change *change = work->row_sources[i].change;
        work->sources[i] = -1;
        if (!change || !change_replace_row(change, work->row_sources[i].row, work->workspace) ||
            equals_base(work, i, work->workspace))
            continue;
        const Tensor *source = change->tokens ? change->tokens->tensors[PEFT_TOKEN_ROWS] : change->values;
        if (!change->module->saved)
            return change_refuse_unsaved(work->packer->peft, work->packer->plan, change, work->packer->error);
        work->sources[i] = work->update.down_rows;
        *any = true;
        if (!add_down_row(work, work->workspace, source)) return false;
    }
    return pad_down(work);
}

static bool add_strip(SiteWork *work, int index) {
    const RowSource *row_sources = work->row_sources + index * STRIP_ROWS;
    const PeftModule *own = row_sources->change ? row_sources->change->low_rank : NULL; // padding comes last
    if (!own) return true;
    float up[MAX_LORA_RANK * STRIP_ROWS];
    for (int i = 0; i < own->rank * STRIP_ROWS; i++)
        up[i] = row_sources[i % STRIP_ROWS].change
                    ? factor_at(row_sources->change->up, row_sources[i % STRIP_ROWS].row, i / STRIP_ROWS)
                    : 0;
    int ranks = round_up(own->rank, RANK_UNIT);
    work->strips[index] = (Strip){round_up(work->packer->block.size, CACHE_LINE),
                                  work->first_ranks[row_sources->change->module - work->packer->plan->modules], ranks};
    return append_values(work->packer, up, own->rank * STRIP_ROWS, ranks * STRIP_ROWS, own->first);
}

// DoRA

// For the packed rows of one of the site's changes.
static bool find_row_gains(SiteWork *work, const Change *change) {
    const Packer *packer = work->packer;
    RowLength *lengths = calloc(change->rows, sizeof *lengths);
    if (!lengths) return FAIL(packer->error, "out of memory");
    for (int i = 0; i < work->rows; i++)
        if (work->row_sources[i].change == change) lengths[work->row_sources[i].row].is_wanted = true;
    bool ok = row_lengths_measure(packer->model, &packer->changes[change->module - packer->plan->modules], lengths,
                                  packer->error);
    for (int i = 0; ok && i < work->rows; i++) {
        int row = work->row_sources[i].row;
        if (work->row_sources[i].change == change) work->gains[i] = change_gain(change, row, lengths[row].squares);
    }
    free(lengths);
    return ok;
}

static bool find_column_gains(SiteWork *work) {
    const Change *change = work->changes;
    double *squares = calloc(work->base.width, sizeof *squares);
    if (!squares) return FAIL(work->packer->error, "out of memory");
    for (int i = 0; i < work->rows && work->row_sources[i].change; i++) {
        base_read_updated_row(&work->base, i, change, work->row_sources[i].row, work->workspace);
        for (int column = 0; column < work->base.width; column++)
            squares[column] += (double)work->workspace[column] * work->workspace[column];
    }
    for (int column = 0; column < work->base.width; column++)
        work->gains[column] = change_gain(change, change->first_column + column, squares[column]);
    free(squares);
    return true;
}

static bool add_gains(SiteWork *work, int part_count) {
    Error *error = work->packer->error;
    if (!work->base.panels) return FAIL(error, "DoRA needs the base's weights, and this executable's are synthetic");
    if (work->base.is_embedding)
        return find_column_gains(work) &&
               append_copy(work->packer, work->gains, work->base.width * sizeof(float), &work->update.gains);
    for (int i = 0; i < work->rows; i++) work->gains[i] = 1;
    for (const Change *change = work->changes; change < work->changes + part_count; change++)
        if (change_has_gains(change) && !find_row_gains(work, change)) return false;
    return append_copy(work->packer, work->gains, work->rows * sizeof(float), &work->update.gains);
}

// Sites

static bool fill_update(SiteWork *work, const PartPlan *parts, int count, int member) {
    Packer *packer = work->packer;
    bool replaces = false, has_gains = false, has_offsets = false;
    for (int i = 0; i < count; i++) {
        work->changes[i] = change_of_member(work, &parts[i], member);
        find_owners(work, &parts[i], &work->changes[i], member);
        if (!add_ranks(work, parts[i].module, &work->changes[i])) return false;
        has_gains |= change_has_gains(&work->changes[i]);
    }
    if (!add_replaced_rows(work, &replaces)) return false;
    if (!work->update.down_rows) return true;
    for (int strip = 0; strip < work->rows / STRIP_ROWS; strip++)
        if (!add_strip(work, strip)) return false;
    for (int i = 0; i < work->rows; i++) {
        if (work->row_sources[i].change)
            work->offsets[i] = change_offset(work->row_sources[i].change, work->row_sources[i].row);
        has_offsets |= work->offsets[i] != 0;
    }
    return append_copy(packer, work->strips, work->rows / STRIP_ROWS * sizeof(Strip), &work->update.strips) &&
           (!replaces || append_copy(packer, work->sources, work->rows * sizeof(int), &work->update.sources)) &&
           (!has_offsets || append_copy(packer, work->offsets, work->rows * sizeof(float), &work->update.offsets)) &&
           (!has_gains || add_gains(work, count));
}

// To compare replaced rows, or for DoRA.
static bool reads_base(const Packer *packer, const SitePlan *site) {
    for (int i = 0; i < site->part_count; i++) {
        const Change *change = &packer->changes[packer->plan->parts[site->first_part + i].module];
        if (change->values || change->tokens || change_has_gains(change)) return true;
    }
    return false;
}

static bool pack_matrix(Packer *packer, const SitePlan *site, int member, Update *update) {
    if (reads_base(packer, site) && !base_check(packer->model, packer->model->plan, site, packer->error)) return false;
    SiteWork work = {packer, base_matrix_of(packer->model, packer->model->plan, site, member),
                     .rows = packer->model->plan->matrices[site->matrix].rows / site->members};
    work.columns = round_up(work.base.width, COLUMN_UNIT);
    void *arrays[] = {
        work.row_sources = calloc(work.rows, sizeof(RowSource)),
        work.changes = calloc(site->part_count, sizeof(Change)),
        work.first_ranks = malloc(packer->plan->module_count * sizeof(int)),
        work.strips = calloc(work.rows / STRIP_ROWS, sizeof(Strip)),
        work.sources = malloc(work.rows * sizeof(int)),
        work.gains = malloc(max_of(work.rows, work.columns) * sizeof(float)),
        work.offsets = calloc(work.rows, sizeof(float)),
        work.workspace = malloc(4 * sizeof(float) * work.base.layout.columns),
    };
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(arrays); i++) ok = ok && (arrays[i] || FAIL(packer->error, "out of memory"));
    if (ok) memset(work.first_ranks, -1, packer->plan->module_count * sizeof(int));
    ok = ok && fill_update(&work, packer->plan->parts + site->first_part, site->part_count, member);
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
    *update = work.update;
    return ok;
}

static bool pack_vector(Packer *packer, const PartPlan *part, Update *update) {
    const Change *change = &packer->changes[part->module];
    const ModulePlan *module = change->module;
    if (!change->values) return true;
    update->vector = (long long)append(packer, part->width * sizeof(float));
    int count = module->by_token ? min_of(change->rows - part->first_row, part->width) : part->width;
    for (int i = 0; update->vector && i < count; i++)
        change_replace_row(change, stored_row(module->order, module->rows, (part->first_row + i) % change->rows),
                           (float *)(packer->block.bytes + update->vector) + i);
    return update->vector != 0;
}

static bool pack_sites(Packer *packer) {
    const LoraPlan *plan = packer->plan;
    size_t updates = 0, done = 0;
    for (int i = 0; i < plan->site_count; i++) updates += plan->sites[i].members;
    append(packer, max_of(updates, 1) * sizeof(Update));
    if (!packer->block.bytes) return false;
    for (const SitePlan *site = plan->sites; site < plan->sites + plan->site_count; site++) {
        for (int member = 0; member < site->members; member++) {
            Update update = {0};
            if (!(site->matrix < 0 ? pack_vector(packer, &plan->parts[site->first_part], &update)
                                   : pack_matrix(packer, site, member, &update)))
                return false;
            memcpy(packer->block.bytes + done++ * sizeof update, &update, sizeof update);
        }
    }
    return true;
}

static bool any_rank_has_site(const ModelPlan *plan, int module) {
    for (int rank = 0; rank < plan_rank_count(plan); rank++) {
        const LoraPlan *lora = plan_of_rank(plan, rank)->lora;
        for (const SitePlan *site = lora->sites; site < lora->sites + lora->site_count; site++)
            for (int i = 0; i < site->part_count; i++)
                if (lora->parts[site->first_part + i].module == module) return true;
    }
    return false;
}

// Only at a site can an adapter's copy of a module turn out to equal the base.
static bool check_replaced(const Packer *packer) {
    for (int i = 0; i < packer->plan->module_count; i++) {
        const Change *change = &packer->changes[i];
        if ((change->tokens || change->values) && !change->module->saved && !any_rank_has_site(packer->model->plan, i))
            return change_refuse_unsaved(packer->peft, packer->plan, change, packer->error);
    }
    return true;
}

bool adapter_pack(const Model *model, const Peft *peft, Format format, PackedAdapter *packed, Error *error) {
    const LoraPlan *plan = model->plan->lora;
    Change *changes = calloc(plan->module_count, sizeof *changes);
    Packer packer = {model, plan, peft, changes, format, .error = error};
    bool ok = changes || FAIL(error, "out of memory");
    for (int i = 0; ok && i < plan->module_count; i++) ok = change_find(peft, &plan->modules[i], &changes[i], error);
    ok = ok && pack_sites(&packer) && check_replaced(&packer);
    free(changes);
    if (!ok) free(packer.block.bytes);
    *packed = ok ? packer.block : (PackedAdapter){0};
    return ok;
}
