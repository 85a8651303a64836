#include "tests/sim/memory/traffic.h"

#include "tests/sim/warp.h"

enum { BANKS = 32, BANK_BYTES = 4 };

// Bytes and sectors that several lanes share count once.
void traffic_count_global(Counters *counters, const Request *request, const u32 *counts, Traffic traffic) {
    u64 sectors[LANES], highest = 0;
    u32 masks[LANES];
    int sector_count = 0;
    EACH_LANE(lane, request->lanes) {
        u32 lane_bytes = counts ? min_of(counts[lane], request->bytes) : request->bytes;
        if (!lane_bytes) continue;
        u64 sector = request->addresses[lane] / SECTOR_BYTES;
        int i = sector > highest ? -1 : sector_count - 1;
        while (i >= 0 && sectors[i] != sector) i--;
        if (i < 0) {
            i = sector_count++;
            sectors[i] = sector;
            masks[i] = 0;
            highest = max_of(highest, sector);
        }
        masks[i] |= ((1u << lane_bytes) - 1) << request->addresses[lane] % SECTOR_BYTES;
    }
    for (int i = 0; i < sector_count; i++) {
        u32 bytes = __builtin_popcount(masks[i]);
        const Allocation *allocation = heap_find(sectors[i] * SECTOR_BYTES, 1);
        if (allocation->is_mapped) counters_add_transfer(traffic & TRAFFIC_WRITE, bytes);
        if (traffic & TRAFFIC_READ) counters_add_read(counters, allocation, bytes, 1);
        if (traffic & TRAFFIC_WRITE) counters->global_bytes_written += bytes;
    }
    counters->global_requests += sector_count > 0;
    counters->global_sectors += sector_count;
}

// The passes beyond the first that `lanes` need: different words of one bank take one each. Accesses are aligned, so
// those that clash in their first bank clash in all.
static u32 extra_passes(const Request *request, Mask lanes) {
    Mask users[BANKS] = {0}; // one lane for each distinct word
    int passes = 1;
    EACH_LANE(lane, lanes) {
        u64 word = request->addresses[lane] / BANK_BYTES;
        Mask others = users[word % BANKS];
        while (others && request->addresses[first_lane(others)] / BANK_BYTES != word) others &= others - 1;
        if (others) continue;
        users[word % BANKS] |= lane_bits[lane];
        passes = max_of(passes, __builtin_popcount(users[word % BANKS]));
    }
    return passes - 1;
}

// Accesses of 8 bytes are served half a warp at a time, and those of 16 a quarter.
void traffic_count_shared(const Warp *warp, const Request *request) {
    Counters *counters = warp->block->counters;
    int group = min_of(LANES, BANKS * BANK_BYTES / request->bytes);
    u32 conflicts = 0;
    for (int first = 0; first < LANES; first += group)
        conflicts += extra_passes(request, request->lanes & ALL_LANES >> (LANES - group) << first);
    counters->bank_conflicts += conflicts;
    if (warp->next[-1].in_main_loop) counters->main_loop_bank_conflicts += conflicts;
    counters->shared_requests++;
}
