// A product in which each row names one of several matrices, its member: a token's experts, or a matrix for each head.
// Row token * choices + i is the token's choice i. Rows are sorted by member, and each member that has any is then an
// ordinary product, so a row's result does not depend on the others.
#pragma once

#include "templates/cpu/matmul.h"

typedef struct Grouping {
    int members, choices;
    int (*member)(const void *arguments, int row); // `members` for a row that has none, and whose sums are 0
} Grouping;

// The rows of one member.
typedef struct Group {
    int member, first, count; // `first` is among the sorted rows
    int first_staged;         // at a whole tile
} Group;

// In the kernel's workspace (grouped_workspace_bytes).
typedef struct Sorted {
    int *rows, *ends; // [rows], [members + 1]
    Group *groups;    // in order, and then one with no rows
    char *staged;
} Sorted;

INLINE Sorted divide_grouped_workspace(char *workspace, Grouping grouping) {
    int *ends = (int *)workspace + CPU_STEP_ROWS * grouping.choices;
    return (Sorted){(int *)workspace, ends, (Group *)(ends + grouping.members + 1),
                    workspace + grouped_table_bytes(CPU_STEP_ROWS * grouping.choices, grouping.members)};
}

INLINE void sort_rows(Grouping grouping, const void *arguments, int rows, int tile, Sorted sorted) {
    memset(sorted.ends, 0, (grouping.members + 1) * sizeof *sorted.ends);
    for (int row = 0; row < rows; row++) sorted.ends[grouping.member(arguments, row)]++;
    Group *group = sorted.groups;
    for (int member = 0, first = 0, first_staged = 0; member <= grouping.members; member++) {
        int count = sorted.ends[member];
        if (count) *group++ = (Group){member, first, count, first_staged};
        sorted.ends[member] = first;
        first += count, first_staged += (count + tile - 1) / tile * tile;
    }
    *group = (Group){.member = grouping.members};
    for (int row = 0; row < rows; row++) sorted.rows[sorted.ends[grouping.member(arguments, row)]++] = row;
}

// `site` is room for the batch's.
INLINE Batch batch_of(const Matmul shape, Grouping grouping, MatmulWeights weights, Sorted sorted, Group group,
                      Site *site) {
    Batch batch = {
        member_weights(weights, group.member, shape.panels * panel_bytes(shape.layout), shape.layout.columns),
        sorted.rows + group.first, group.count, sorted.staged + staged_offset(shape.layout, group.first_staged), NULL};
    if (!shape.site.shrunk_width) return batch;
    *site = shape.site;
    site->at.shrunk = kept_input(site, group.first);
    site->rows = batch.rows, site->choices = grouping.choices, site->member = group.member;
    batch.site = is_adapted(site, group.count) ? site : NULL;
    return batch;
}

INLINE void finish_with_zeros(const Matmul shape, const void *arguments, Batch batch, Share panels) {
    const float zeros[PANEL_ROWS] = {0};
    for (int i = panels.begin * batch.count; i < panels.end * batch.count; i++)
        finish(shape, arguments, batch, zeros, 1, i % batch.count, i / batch.count);
}

INLINE void grouped_matmul(Worker *worker, const void *arguments, int token_count, MatmulWeights weights,
                           char *workspace, const Grouping grouping, const Matmul shape) {
    const Sorted sorted = divide_grouped_workspace(workspace, grouping);
    const Group *group;
    Site site;
    prepare_to_multiply(shape.layout);
    worker_wait(worker);
    if (worker->index == 0)
        sort_rows(grouping, arguments, token_count * grouping.choices, tile_rows(shape.layout), sorted);
    worker_wait(worker);

    Share rows = worker_share(worker, token_count * grouping.choices);
    for (group = sorted.groups; group->member < grouping.members; group++) {
        Batch batch = batch_of(shape, grouping, weights, sorted, *group, &site);
        int begin = rows.begin - group->first, end = smaller(rows.end - group->first, group->count);
        for (int i = begin < 0 ? 0 : begin; i < end; i++) stage_row(shape, arguments, batch, i, worker->own);
    }
    worker_wait(worker);
    if (shape.site.shrunk_width) {
        for (group = sorted.groups; group->member < grouping.members; group++)
            if (batch_of(shape, grouping, weights, sorted, *group, &site).site) shrink(worker, &site, group->count);
        worker_wait(worker);
    }

    // Each thread has a part of every member, since their rows differ. The parts move round from member to member,
    // which evens them out when the panels are few.
    int turn = worker->index;
    for (group = sorted.groups; group->member < grouping.members; group++, turn = (turn + 1) % worker->count) {
        Batch batch = batch_of(shape, grouping, weights, sorted, *group, &site);
        Share tasks = share_of(turn, worker->count, panel_tasks(shape, group->count));
        for (int task = tasks.begin; task < tasks.end; task++)
            multiply_task(shape, arguments, batch, (Share){0, group->count}, task);
    }
    finish_with_zeros(shape, arguments, (Batch){.rows = sorted.rows + group->first, .count = group->count},
                      worker_share(worker, shape.panels));
}
