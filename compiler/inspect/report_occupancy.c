// A launch's shape, how many of its blocks a multiprocessor holds at once, and in how many waves a card runs them. The
// rules are those of NVIDIA's occupancy calculator, cuda_occupancy.h.
#include "compiler/inspect/cost.h"
#include "compiler/inspect/reporter.h"
#include "runtime/base/numbers.h"

enum {
    WARP_THREADS = 32,
    QUARTERS = 4, // of a multiprocessor; a warp's registers lie in one
    QUARTER_REGISTERS = 16384,
    WARP_REGISTER_UNIT = 256,
    SHARED_UNIT_BYTES = 128,
    RESERVED_SHARED_BYTES = 1024, // for each block
};

Residency card_residency(const Card *card, int threads, int registers, int shared_bytes) {
    int warps = divide_up(threads, WARP_THREADS);
    int warp_registers = round_up(max_of(registers, 1) * WARP_THREADS, WARP_REGISTER_UNIT);
    const Residency limits[] = {
        {card->warps / warps, "threads"},
        {card->blocks, "blocks"},
        {QUARTER_REGISTERS / warp_registers * QUARTERS / warps, "registers"},
        {card->shared_bytes / round_up(shared_bytes + RESERVED_SHARED_BYTES, SHARED_UNIT_BYTES), "shared memory"},
    };
    Residency least = limits[0];
    for (size_t i = 1; i < COUNT_OF(limits); i++)
        if (limits[i].blocks < least.blocks) least = limits[i];
    return least;
}

typedef struct LaunchShape {
    Grid grid;
    int threads, shared_bytes;
} LaunchShape;

static LaunchShape shape_on(const Reporter *reporter, CudaTarget target, const CudaKernelPlan *launch, int rows,
                            int sequences) {
    const Card *card = card_for(target);
    bool has_warpgroups = target_has_warpgroups(target);
    int multiprocessors = card ? card->multiprocessors
                               : reporter->model->ranks.items->cuda->programs.items[0].program->target.multiprocessors;
    return (LaunchShape){kernel_grid(launch, has_warpgroups, rows, sequences, multiprocessors),
                         kernel_threads(launch, has_warpgroups), kernel_shared_bytes(launch, has_warpgroups)};
}

static json_t *report_occupancy(const Card *card, LaunchShape shape, const json_t *used) {
    Residency resident = card_residency(card, shape.threads, (int)number_at(used, "registers"),
                                        shape.shared_bytes + (int)number_at(used, "static_shared_bytes"));
    json_int_t blocks = (json_int_t)shape.grid.x * shape.grid.y * shape.grid.z;
    double warps = (double)(resident.blocks * divide_up(shape.threads, WARP_THREADS));
    return json_make("{sI si ss sf sf}", "blocks", blocks, "resident_blocks", resident.blocks, "limit", resident.limit,
                     "warp_share", warps / card->warps, "waves",
                     resident.blocks ? (double)blocks / resident.blocks / card->multiprocessors : 0);
}

void report_launch_shape(const Reporter *reporter, const char *name, const CudaKernelPlan *launch, int rows,
                         int sequences, json_t *into) {
    LaunchShape newest = shape_on(reporter, reporter->model->targets.items[0], launch, rows, sequences);
    json_t *resources = report_resources(reporter, name), *by_target = json_object();
    FOR_EACH (target, reporter->model->targets) {
        const Card *card = card_for(target);
        const json_t *used = json_object_get(resources, target.name);
        if (card && used)
            json_object_set_new(by_target, target.name,
                                report_occupancy(card, shape_on(reporter, target, launch, rows, sequences), used));
    }
    json_decref(resources);
    json_object_set_new(into, "shape",
                        json_make("{s[iii] si si}", "grid", newest.grid.x, newest.grid.y, newest.grid.z, "threads",
                                  newest.threads, "dynamic_shared_bytes", newest.shared_bytes));
    json_object_set_new(into, "occupancy", by_target);
}
