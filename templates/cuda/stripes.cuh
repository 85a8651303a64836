// Shares work of very uneven lengths evenly among a persistent grid, without changing the order of any sum.
//
// A step has *units*, such as spans. A unit has *items*, such as heads, each of which reads the same range of tiles.
// Tile t belongs to an item's *stripe* t mod S. One block takes all of a stripe, and an item's result is that of its
// stripes in rising order, so it does not depend on which blocks took them.
//
// The tiles of the whole step stand in one line: by unit, item, stripe and number. Each block takes an equal share of
// that line, to the nearest end of a stripe. So only its first and its last item can be shared with other blocks.
#pragma once

#include "templates/cuda/device.cuh"

struct Unit {
    int items, first_tile, tiles, stripes;
};

// A place in the line.
struct Place {
    int unit, item, tile;
    int rank, ranks; // its stripe among those of the item that have tiles, and how many do
    int stripe_begin, stripe_end, item_begin, item_end;
};

// Source: units(), unit(number); LEAST_SHARED_TILES, below which an item takes less time than blocks need to meet.
// At most SHARED_ITEMS items are shared in one step.
template <int THREADS, int SHARED_ITEMS, class Source>
struct Stripes {
    const Source &source;
    const int *starts; // in the line, of each thread's run of units
    int run, total;
    int least_shared;       // tiles of an item
    int begin = 0, end = 0; // this block's share

    // The whole block calls this.
    METHOD Stripes(const Source &source) : source(source), run(divide_up(source.units(), THREADS)) {
        __shared__ int run_starts[THREADS];
        int tiles = 0;
#pragma unroll 4
        for (int i = threadIdx.x * run; i < smaller((threadIdx.x + 1) * run, source.units()); i++) {
            Unit unit = source.unit(i);
            tiles += unit.items * unit.tiles;
        }
        Prefix prefix = block_prefix<THREADS>(tiles);
        starts = run_starts, total = prefix.total;
        if (blockIdx.x >= total) return;
        run_starts[threadIdx.x] = prefix.before;
        __syncthreads();
        least_shared = max(divide_up(total, SHARED_ITEMS), Source::LEAST_SHARED_TILES);
        unsigned blocks = smaller(gridDim.x, total), block = blockIdx.x + threadIdx.x % 2;
        int edge = nearest_cut(total / blocks * block + total % blocks * block / blocks);
        begin = __shfl_sync(ALL_LANES, edge, 0), end = __shfl_sync(ALL_LANES, edge, 1);
    }

    METHOD Place locate(int index) const {
        int thread = 0;
#pragma unroll
        for (int step = THREADS / 2; step; step /= 2) thread += starts[thread + step] <= index ? step : 0;
        int number = thread * run;
        unsigned offset = index - starts[thread];
        Unit unit;
#pragma unroll 1
        for (; unit = source.unit(number), offset >= unit.items * unit.tiles; number++)
            offset -= unit.items * unit.tiles;
        int item = offset / unit.tiles;
        offset -= item * unit.tiles;

        // The stripes from `first` on, and around, have a tile more than the others.
        unsigned stripes = unit.stripes;
        int first = unit.first_tile % stripes, each = unit.tiles / stripes, longer = unit.tiles % stripes;
        auto before = [&](int stripe) {
            return each * stripe + smaller(max(stripe - first, 0), longer) +
                   smaller(stripe, max(first + longer - unit.stripes, 0));
        };
        int stripe = 0;
#pragma unroll 1
        for (int step = 1 << (31 - __clz(stripes)); step; step /= 2)
            if (stripe + step < stripes && before(stripe + step) <= offset) stripe += step;
        int tile = unit.first_tile + stripe - first + (offset - before(stripe) + (stripe < first)) * stripes;
        int start = index - offset;
        return {number,
                item,
                tile,
                each ? stripe : before(stripe),
                smaller(unit.tiles, stripes),
                start + before(stripe),
                start + before(stripe + 1),
                start,
                start + unit.tiles};
    }

    // A number below SHARED_ITEMS that no other shared item has, or -1 if this block has all of the item.
    METHOD int shared_number(const Place &place) const {
        return place.item_begin < begin || place.item_end > end ? place.item_begin / least_shared : -1;
    }

    METHOD int nearest_cut(int index) const {
        if (index >= total) return total;
        Place place = locate(index);
        bool may_share = place.item_end - place.item_begin >= least_shared;
        int below = may_share ? place.stripe_begin : place.item_begin;
        int above = may_share ? place.stripe_end : place.item_end;
        return index - below <= above - index ? below : above;
    }
};
