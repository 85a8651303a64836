// Gathers kernels into launches. A kernel moves up into the earliest launch of its layer that comes after all that it
// reads, and that the back end lets it share.
#include "compiler/schedule/program.h"
#include "runtime/base/numbers.h"

enum { MAX_SHARERS = 4 };

static int earliest_launch(const Program *program, const Kernel *kernel) {
    int earliest = 0;
    FOR_EACH (loop, kernel->loops) {
        const Kernel *maker = loop_latest_maker(program, loop);
        if (maker) earliest = max_of(earliest, maker->launch + 1);
    }
    return earliest;
}

static int choose_launch(const Program *program, const Kernel *kernel, SharingRule *can_share, const void *context) {
    int chosen = program->launches.count;
    if (!program->options.fuse || kernel->matmul || kernel->preparation || kernel->shrink || kernel->spans)
        return chosen;
    for (int i = program->launches.count - 1, earliest = earliest_launch(program, kernel); i >= earliest; i--) {
        KernelList launch = program->launches.items[i];
        const Kernel *first = launch.items[0];
        if (first->anchor->layer != kernel->anchor->layer || first->anchor->stage != kernel->anchor->stage) break;
        bool alike = first->kind == kernel->kind && (!kernel->main || first->anchor->op == kernel->anchor->op);
        if (alike && !first->preparation && !first->shrink && launch.count < MAX_SHARERS &&
            can_share(context, launch, kernel))
            chosen = i;
    }
    return chosen;
}

void program_form_launches(Program *program, SharingRule *can_share, const void *context) {
    Arena *arena = program->graph->arena;
    FOR_EACH (kernel, program->kernels) {
        kernel->launch = choose_launch(program, kernel, can_share, context);
        if (kernel->launch == program->launches.count) PUSH(arena, program->launches, (KernelList){0});
        PUSH(arena, program->launches.items[kernel->launch], kernel);
    }
}
