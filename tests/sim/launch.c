#include "tests/sim/launch.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/decode/decode.h"
#include "tests/sim/memory/heap.h"
#include "tests/sim/warp.h"

static Block the_block; // reused, with the buffers that it has grown
static u32 blocks_run;

static u64 volume(const u32 size[3]) {
    return (u64)size[0] * size[1] * size[2];
}

u32 launch_thread_limit(const Kernel *kernel) {
    u32 declared = kernel->function->max_threads;
    return declared ? min_of(declared, MAX_BLOCK_THREADS) : MAX_BLOCK_THREADS;
}

u32 launch_dynamic_shared_limit(const Kernel *kernel) {
    if (kernel->max_dynamic_shared_bytes >= 0) return kernel->max_dynamic_shared_bytes;
    return DEFAULT_SHARED_BYTES - kernel->static_shared_bytes;
}

static PRINTF_LIKE(2) CUresult reject(const Launch *launch, const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    const Function *function = launch->kernel->function;
    return fault(CUDA_ERROR_INVALID_VALUE, "kernel %s, PTX line %d: %s", function->name, function->line, message);
}

CUresult launch_check(const Launch *launch) {
    CUresult status = decode_kernel(launch->kernel);
    if (status) return status;
    const Function *function = launch->kernel->function;
    const u32 *grid = launch->grid, *block = launch->block, *required = function->required_block;
    u32 max_threads = launch_thread_limit(launch->kernel);
    u32 max_shared_bytes = launch_dynamic_shared_limit(launch->kernel);

    if (!volume(grid) || grid[0] > MAX_GRID_X || grid[1] > MAX_GRID_YZ || grid[2] > MAX_GRID_YZ)
        return reject(launch, "a grid of (%u,%u,%u) is empty or past the card's limits", grid[0], grid[1], grid[2]);
    if (!volume(block) || volume(block) > max_threads || block[2] > MAX_BLOCK_Z)
        return reject(launch, "a block of (%u,%u,%u) is empty or past the limit of %u threads, %d in z", block[0],
                      block[1], block[2], max_threads, MAX_BLOCK_Z);
    if (volume(required) && memcmp(required, block, sizeof launch->block) != 0)
        return reject(launch, "a block of (%u,%u,%u), but the kernel requires (%u,%u,%u)", block[0], block[1], block[2],
                      required[0], required[1], required[2]);
    if (launch->dynamic_shared_bytes > max_shared_bytes)
        return reject(launch, "%u bytes of dynamic shared memory, past the limit of %u that cuFuncSetAttribute raises",
                      launch->dynamic_shared_bytes, max_shared_bytes);
    if (launch->kernel->dynamic_shared_begin + launch->dynamic_shared_bytes > SHARED_CAPACITY)
        return reject(launch, "more shared variables than the simulator has room for");
    if (launch->programmatic && settings.card->arch < FIRST_DEPENDENT_LAUNCH_ARCH)
        return reject(launch, "a programmatic launch needs sm_%d, and the card is sm_%d", FIRST_DEPENDENT_LAUNCH_ARCH,
                      settings.card->arch);
    if (volume(grid) >= UINT32_MAX - blocks_run)
        return reject(launch, "%" PRIu64 " blocks are more than the simulator can number", volume(grid));
    return CUDA_SUCCESS;
}

// SplitMix64, over a counter that starts at the seed.
static u32 random_below(u32 limit) {
    static u64 draws;
    u64 bits = settings.seed * 0xd1342543de82ef95 + ++draws * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (bits >> 32) * limit >> 32;
}

static void draw_order(u32 *order, u32 count) {
    for (u32 i = 0; i < count; i++) {
        u32 other = random_below(i + 1);
        order[i] = i;
        order[i] = order[other];
        order[other] = i;
    }
}

static u8 *new_register_file(const Kernel *kernel) {
    u8 *file = allocate(kernel->register_file_bytes + sizeof(Register));
    for (size_t i = 0; i < kernel->constants.count; i++) {
        const Constant *constant = &kernel->constants.items[i];
        Register *slot = (Register *)(file + constant->offset_bytes);
        for (int lane = 0; lane < LANES; lane++) {
            if (constant->lane_bytes == 8) slot->u64[lane] = constant->bits;
            else slot->u32[lane] = constant->bits;
        }
    }
    return file;
}

static u32 *special(const Warp *warp, Special which) {
    return (u32 *)warp->registers + which * LANES;
}

static void fill_special(const Warp *warp, Special which, u32 value) {
    for (int lane = 0; lane < LANES; lane++) special(warp, which)[lane] = value;
}

// Sets the special registers that are the same in every block.
static void describe_launch(const Warp *warp, const Launch *launch) {
    fill_special(warp, ALWAYS, ALL_LANES);
    fill_special(warp, WARP_ID, warp->index);
    fill_special(warp, DYNAMIC_SHARED_BYTES, launch->dynamic_shared_bytes);
    for (int axis = 0; axis < 3; axis++) {
        fill_special(warp, BLOCK_SIZE_X + axis, launch->block[axis]);
        fill_special(warp, GRID_SIZE_X + axis, launch->grid[axis]);
    }
    for (u32 lane = 0; lane < LANES; lane++) {
        u32 thread = warp->index * LANES + lane, row = thread / launch->block[0], below = lane_bits[lane] - 1;
        special(warp, THREAD_X)[lane] = thread % launch->block[0];
        special(warp, THREAD_Y)[lane] = row % launch->block[1];
        special(warp, THREAD_Z)[lane] = row / launch->block[1];
        special(warp, LANE_ID)[lane] = lane;
        special(warp, LANES_EQUAL)[lane] = lane_bits[lane];
        special(warp, LANES_BELOW)[lane] = below;
        special(warp, LANES_UP_TO)[lane] = below | lane_bits[lane];
        special(warp, LANES_ABOVE)[lane] = ~(below | lane_bits[lane]);
        special(warp, LANES_FROM)[lane] = ~below;
    }
}

static void begin_launch(Block *block, const Launch *launch, Overlap overlap) {
    Kernel *kernel = launch->kernel;
    if (!kernel->counters) kernel->counters = counters_for(kernel->function->name);
    block->launch = launch;
    block->ops = kernel->ops.items;
    block->counters = kernel->counters;
    block->first_serial = blocks_run + 1;
    block->overlap = overlap;
    block->warp_count = divide_up(volume(launch->block), LANES);
    for (int i = 0; i < block->warp_count; i++) {
        if (kernel->register_files.count == (size_t)i) *APPEND(kernel->register_files) = new_register_file(kernel);
        Warp *warp = &block->warps[i];
        warp->block = block;
        warp->index = i;
        warp->registers = kernel->register_files.items[i];
        warp->local = allocate((size_t)LANES * kernel->local_bytes);
        describe_launch(warp, launch);
    }

    Counters *counters = block->counters;
    counters_add_launch(counters);
    counters->programmatic_launches += launch->programmatic;
    counters->blocks += volume(launch->grid);
    for (int axis = 0; axis < 3; axis++)
        counters->max_grid[axis] = max_of(counters->max_grid[axis], launch->grid[axis]);
}

static void begin_block(Block *block, u32 index) {
    const Launch *launch = block->launch;
    block->id[0] = index % launch->grid[0];
    block->id[1] = index / launch->grid[0] % launch->grid[1];
    block->id[2] = index / launch->grid[0] / launch->grid[1];
    block->serial = ++blocks_run;
    block->released_early = false;
    block->polls = block->fruitless_waits = 0;
    block->running_warps = ALL_LANES >> (MAX_WARPS - block->warp_count);
    memset(block->barriers, 0, sizeof block->barriers);
    block->acquired_maps.count = 0;
    order_begin_block(block);
    mbarriers_begin_block(&block->mbarriers);
    shared_begin_block(block);
    for (Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        int threads = min_of(LANES, volume(launch->block) - warp->index * LANES);
        warp->active = warp->alive = ALL_LANES >> (LANES - threads);
        warp->next = block->ops;
        warp->path_count = 0;
        warp->state = RUNNING;
        warp->has_waited = false;
        memset(warp->local, POISON_BYTE, (size_t)LANES * launch->kernel->local_bytes);
        for (int axis = 0; axis < 3; axis++) fill_special(warp, BLOCK_X + axis, block->id[axis]);
        global_begin_warp(warp);
        warpgroup_begin_warp(warp);
        if (settings.counters_path) flight_begin(warp);
    }
}

// Each warp runs as far as it can before the next starts, which is the order most likely to expose a missing barrier.
static void run_block(Block *block) {
    while (block->running_warps) {
        u32 order[MAX_WARPS], count = block->warp_count;
        draw_order(order, count);
        bool moved = false;
        for (u32 i = 0; i < count; i++) {
            Warp *warp = &block->warps[order[i]];
            if (warp->state == AT_BARRIER || warp->state == EXITED) continue;
            warp_run(warp);
            moved = true;
            if (warp->state == EXITED) block->running_warps &= ~(1u << warp->index);
        }
        barriers_release(block);
        if (moved) continue;
        const Warp *stuck = &block->warps[first_lane(block->running_warps)];
        warp_fault(stuck, first_lane(stuck->alive), CUDA_ERROR_LAUNCH_FAILED,
                   "deadlock: every warp waits at a barrier, and no barrier has all the warps that it expects");
    }
}

static void end_block(Block *block) {
    if (block->mbarriers.copies.count)
        warp_fault(block->warps, 0, CUDA_ERROR_LAUNCH_FAILED,
                   "missing wait: the block ends with a bulk copy in flight");
    u64 bytes_in_flight = 0;
    for (const Warp *warp = block->warps; warp < block->warps + block->warp_count; warp++) {
        warpgroup_end_warp(warp);
        bytes_in_flight += flight_mean_bytes(warp);
        block->counters->most_bytes_in_flight += warp->flight.most_bytes;
    }
    counters_end_block(block->counters);
    block->counters->loading_blocks += bytes_in_flight > 0;
    block->counters->mean_bytes_in_flight += bytes_in_flight;
}

static bool block_has_waited(const Block *block) {
    for (int i = 0; i < block->warp_count; i++)
        if (block->warps[i].has_waited) return true;
    return false;
}

// A successor starts once every block has released it or exited, and its wait ends when this launch has finished.
// Neither says anything of this launch's predecessors, unless one of its blocks had waited for them by then.
static Overlap next_overlap(const Block *block, bool waited, bool waited_before_release) {
    Window at_start = waited_before_release ? block->overlap.after_wait : block->overlap.before_wait;
    return (Overlap){
        .before_wait = {at_start.begin ? at_start.begin : block->first_serial, blocks_run + 1},
        .after_wait = waited ? block->overlap.after_wait : block->overlap.before_wait,
    };
}

static void run_grid(Block *block, const u32 *order, u32 count, Overlap *overlap) {
    bool waited = false, waited_before_release = false;
    for (u32 i = 0; i < count; i++) {
        begin_block(block, order[i]);
        run_block(block);
        end_block(block);
        if (!block_has_waited(block)) continue;
        waited = true;
        waited_before_release |= !block->released_early;
    }
    *overlap = next_overlap(block, waited, waited_before_release);
}

static bool is_listed(const char *list, const char *name) {
    for (size_t length; *list; list += length + (list[length] != 0))
        if ((length = strcspn(list, ",")) == strlen(name) && strncmp(list, name, length) == 0) return true;
    return false;
}

CUresult launch_run(const Launch *launch, Overlap *overlap) {
    if (settings.only_kernels && !is_listed(settings.only_kernels, launch->kernel->function->name)) {
        *overlap = (Overlap){0}; // had it run, it might have waited for all before it
        return CUDA_SUCCESS;
    }
    u32 count = volume(launch->grid), *order = allocate(count * sizeof *order);
    draw_order(order, count);
    begin_launch(&the_block, launch, launch->programmatic ? *overlap : (Overlap){0});
    if (!setjmp(the_block.abandon)) run_grid(&the_block, order, count, overlap);
    for (int i = 0; i < the_block.warp_count; i++) free(the_block.warps[i].local);
    free(order);
    return fault_status();
}

u32 launch_next_serial(void) {
    return blocks_run + 1;
}

void launch_release_buffers(void) {
    for (int i = 0; i < MAX_WARPS; i++) {
        free(the_block.warps[i].global.writes.items);
        free(the_block.warps[i].shared.copies.items);
        free(the_block.warps[i].products.pending.items);
        free(the_block.warps[i].products.slots.items);
        free(the_block.warps[i].flight.slot_marks.items);
        free(the_block.warps[i].flight.group_marks.items);
    }
    free(the_block.mbarriers.copies.items);
    free(the_block.acquired_maps.items);
}
