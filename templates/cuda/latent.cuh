// Attention over each token's own list of entries (templates/entries.h), as a source for streaming_attention.cuh.
//
// An item is sixteen heads of one token, since each token may see other entries. A tile of entries is read once for
// both products, unless the values have a cache of their own.
#pragma once

#include "templates/cuda/entry_tiles.cuh"
#include "templates/cuda/streaming_attention.cuh"

// Kernel: heads, kv_heads, width, value_width, tail_stride; scale, has_values; window, top, block_tokens, open_block.
template <class Kernel>
struct Latent {
    static constexpr int WIDTH = Kernel::width, VALUE_WIDTH = Kernel::value_width, DIM = divide_up(WIDTH, 16) * 16;
    static constexpr int KEYS = Kernel::tile_keys, GROUP = Kernel::heads / Kernel::kv_heads;
    static constexpr int LEAST_SHARED_TILES = 4;
    static constexpr bool HAS_VALUES = Kernel::has_values;

    const Step *step;
    LatentInputs in;

    struct Work {
        int row, kv_head, first_head, queries;
        int first_key, keys; // the last may be more than a tile has
    };

    METHOD Sight sight(int row) const {
        return sight_of(step, row, in, {Kernel::window, Kernel::top, Kernel::block_tokens, Kernel::open_block != 0});
    }

    METHOD int units() const { return step->row_count; }

    // To merge a stripe of sixteen wide heads takes about a quarter of a tile's time, so n tiles are soonest done in
    // about 2 * sqrt(n) stripes. A token that sees nothing has an empty tile.
    METHOD Unit unit(int row) const {
        int tiles = max(divide_up(sight(row).count, KEYS), 1), root = 1 << (31 - __clz(tiles)) / 2;
        return {Kernel::kv_heads * divide_up(GROUP, 16), 0, tiles, smaller(2 * root, Kernel::stripes)};
    }

    METHOD Work work_at(const Place &place) const {
        int kv_head = place.item % Kernel::kv_heads, first = place.item / Kernel::kv_heads * 16;
        int first_key = place.tile * KEYS, keys = sight(place.unit).count - first_key;
        return {place.unit, kv_head, kv_head * GROUP + first, smaller(16, GROUP - first), first_key, keys};
    }

    METHOD bool is_old(const Work &) const { return false; }

    METHOD void start(Tile<KEYS, DIM> &tile, const Work &work, bool of_values) const {
        Sight seen = sight(work.row);
        Cache cache = of_values ? in.values : in.recent;
        fetch_entries<Kernel::threads, WIDTH>(tile, work.keys, [&, first = work.first_key](int i) {
            if (i < 0) return Entry{cache.pages, 0};
            return head_of_entry(entry_in_sight(seen, in, cache, first + i, Kernel::kv_heads * WIDTH), work.kv_head,
                                 WIDTH);
        });
    }

    METHOD void finish(Tile<KEYS, DIM> &) const {}

    METHOD Query query(const Work &work, int i) const { return {work.row, work.first_head + i}; }

    METHOD uint4 octet(Query query, int first) const {
        int index = query.row * Kernel::heads + query.head;
        return load_octet<(VALUE_WIDTH | WIDTH | Kernel::tail_stride) % 8 == 0>(WIDTH - first, [&](int i) {
            return first + i < VALUE_WIDTH ? in.queries + index * VALUE_WIDTH + first + i
                                           : in.tails + (index + 1) * Kernel::tail_stride - WIDTH + first + i;
        });
    }

    METHOD auto scorer(const Work &work, int) const {
        return [keys = work.keys](float product, int key) {
            return key < keys ? product * (Kernel::scale * LOG2_E) : -INFINITY;
        };
    }

    INLINE void run(const void *arguments, const Step *step, LatentInputs in, float *workspace, unsigned *counters) {
        StreamingAttention<Kernel, Latent>::run(arguments, {step, in}, workspace, counters);
    }
};
