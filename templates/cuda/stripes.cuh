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

// A tile of a block's share. Its stripe and its item begin and end at numbers within that share, or beyond its ends.
struct Place {
    int unit, item, tile;
    int rank, ranks; // its stripe among those of the item that have tiles, and how many do
    int stripe_begin, stripe_end, item_begin, item_end;
};

// Source: units(), unit(number); LEAST_SHARED_TILES, below which an item takes less time than blocks need to meet.
//
// A shared item leaves a *partial* result for each of its stripes. The workspace has PARTIALS of them, laid evenly
// along the line, so an item can be shared only if enough of them lie beside it.
template <int THREADS, int PARTIALS, class Source>
struct Stripes {
    using Position = unsigned long long; // in the line. A unit's tiles and a block's fit an int, but not a step's

    const Source &source;
    const Position *starts; // of each thread's run of units
    int run;
    Position total, begin = 0;
    int count = 0; // this block has so many tiles, from `begin`

    // The whole block calls this.
    METHOD Stripes(const Source &source) : source(source), run(divide_up(source.units(), THREADS)) {
        __shared__ Position run_starts[THREADS];
        Position tiles = 0;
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
        // Even lanes find where the share begins, and odd ones where it ends.
        unsigned blocks = total < gridDim.x ? total : gridDim.x;
        Position edge = nearest_cut(total * (blockIdx.x + threadIdx.x % 2) / blocks);
        begin = __shfl_sync(ALL_LANES, edge, 0), count = __shfl_sync(ALL_LANES, edge, 1) - begin;
    }

    METHOD Place locate(int index) const {
        return find(begin + index, index);
    }

    // The first of an item's partials, which no other item has, or -1 if this block has all of the item.
    METHOD int first_partial(const Place &place) const {
        if (place.item_begin >= 0 && place.item_end <= count) return -1;
        return (begin + place.item_begin) * PARTIALS / total;
    }

  private:
    // The tile at `position`, if that is number `index` of a share.
    METHOD Place find(Position position, int index) const {
        int thread = 0;
#pragma unroll
        for (int step = THREADS / 2; step; step /= 2) thread += starts[thread + step] <= position ? step : 0;
        int number = thread * run;
        position -= starts[thread];
        Unit unit;
#pragma unroll 1
        for (; unit = source.unit(number), position >= unit.items * unit.tiles; number++)
            position -= unit.items * unit.tiles;
        unsigned offset = position, item = offset / unit.tiles;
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
                static_cast<int>(item),
                tile,
                each ? stripe : before(stripe),
                smaller(unit.tiles, stripes),
                start + before(stripe),
                start + before(stripe + 1),
                start,
                start + unit.tiles};
    }

    // An item of less than half a share is not worth a merge.
    METHOD bool may_share(const Place &place) const {
        Position tiles = place.item_end - place.item_begin;
        return tiles >= Source::LEAST_SHARED_TILES && 2 * tiles * gridDim.x >= total &&
               tiles * PARTIALS >= total * place.ranks;
    }

    METHOD Position nearest_cut(Position position) const {
        if (position == total) return total;
        Place place = find(position, 0);
        int back = -(may_share(place) ? place.stripe_begin : place.item_begin);
        int on = may_share(place) ? place.stripe_end : place.item_end;
        return back <= on ? position - back : position + on;
    }
};
