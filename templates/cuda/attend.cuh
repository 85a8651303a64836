// Causal attention for short spans, over paged keys and values (streaming_attention.cuh).
//
// A query is one head of one token, and an item's queries share a head of keys. Tiles lie at absolute positions, so a
// token gets the same bits alone as beside others of its span, which only add keys that it does not see.
#pragma once

#include "templates/cuda/entry_tiles.cuh"
#include "templates/cuda/streaming_attention.cuh"

// Kernel: heads, kv_heads, head_dim, scale, window (0 for none), sloped, page_bytes; in_head; changes_scores,
// changed_score.
template <class Kernel>
struct Attend {
    static constexpr int WIDTH = Kernel::head_dim, VALUE_WIDTH = WIDTH, DIM = divide_up(WIDTH, 16) * 16;
    static constexpr int THREADS = Kernel::threads, KEYS = Kernel::tile_keys, GROUP = Kernel::heads / Kernel::kv_heads;
    static constexpr int LEAST_SHARED_TILES = 4;
    static constexpr bool HAS_VALUES = true, ROUNDED = CACHE_FORMAT == E4M3;

    // A thread copies pieces of 16 bytes, if a head consists of those. FP8 is then widened where it lands.
    static constexpr int CACHED_BYTES = ROUNDED ? 1 : 2, TOKEN_BYTES = Kernel::kv_heads * WIDTH * CACHED_BYTES;
    static constexpr bool COPIES = WIDTH * CACHED_BYTES % 16 == 0;
    static constexpr int PIECE = COPIES && ROUNDED ? 16 : 8; // columns

    const Step *step;
    AttendInputs in;

    struct Work {
        int page, first_key, keys; // the last may be more than a tile has
        int first_row, position;   // the span's
        int kv_head, first_query;
        short queries, is_old;
    };

    METHOD int units() const { return step->span_count; }

    METHOD Unit unit(int number) const {
        Span span = span_in(Kernel::in_head, step->spans[number]);
        int first = Kernel::window ? max(span.position + 1 - Kernel::window, 0) / KEYS : 0;
        int items = kind_takes(SHORT_SPANS, span.rows) ? Kernel::kv_heads * divide_up(span.rows * GROUP, 16) : 0;
        return {items, first, divide_up(span.position + span.rows, KEYS) - first, Kernel::stripes};
    }

    METHOD Work work_at(const Place &place) const {
        Span whole = step->spans[place.unit], span = span_in(Kernel::in_head, whole);
        int first_key = place.tile * KEYS, first_query = place.item / Kernel::kv_heads * 16;
        return {in.page_table[span.slot * SLOT_PAGES + first_key / PAGE_TOKENS],
                first_key,
                span.position + span.rows - first_key,
                span.first_row,
                span.position,
                place.item % Kernel::kv_heads,
                first_query,
                static_cast<short>(smaller(16, span.rows * GROUP - first_query)),
                first_key + KEYS <= whole.position};
    }

    METHOD bool is_old(const Work &work) const { return work.is_old; }

    // Calls `visit(key, column)` for this thread's pieces of a tile.
    template <class Visit>
    INLINE void for_pieces(Visit visit) {
        constexpr int ACROSS = DIM / PIECE;
#pragma unroll(COPIES ? 16 : 1)
        for (int first = 0; first < KEYS * ACROSS; first += THREADS) {
            unsigned i = first + threadIdx.x;
            if constexpr (THREADS % ACROSS == 0 && KEYS * ACROSS % THREADS == 0) // then offsets are constants
                visit(first / ACROSS + threadIdx.x / ACROSS, threadIdx.x % ACROSS * PIECE);
            else if (i < KEYS * ACROSS) visit(i / ACROSS, i % ACROSS * PIECE);
        }
    }

    METHOD void start(Tile<KEYS, DIM> &tile, const Work &work, bool of_values) const {
        const char *page = (of_values ? in.values : in.keys) + work.page * Kernel::page_bytes;
        int first = static_cast<unsigned>(work.first_key) % PAGE_TOKENS, keys = work.keys;
        const char *head = page + first * TOKEN_BYTES + work.kv_head * WIDTH * CACHED_BYTES;
        const float *scales =
            reinterpret_cast<const float *>(page + PAGE_TOKENS * TOKEN_BYTES) + work.kv_head * PAGE_TOKENS + first;
        for_pieces([&](int key, int column) {
            operand *to = &tile.at[key][column];
            const char *from = head + static_cast<size_t>(key) * TOKEN_BYTES;
            bool inside = key < keys && (WIDTH == DIM || column < WIDTH);
            if constexpr (COPIES) copy_piece(to, from + smaller(column, WIDTH - PIECE) * CACHED_BYTES, inside);
            if constexpr (COPIES && ROUNDED) copy_word(to + 8, scales + key, inside);
            if constexpr (!COPIES)
                fetch_octet<WIDTH>(to, {from, ROUNDED && inside ? scales[key] : 0}, column,
                                   inside ? WIDTH - column : 0);
        });
    }

    METHOD void finish(Tile<KEYS, DIM> &tile) const {
        if constexpr (COPIES && ROUNDED)
            for_pieces([&](int key, int column) {
                uint4 *octets = reinterpret_cast<uint4 *>(&tile.at[key][column]), codes = octets[0];
                float scale = __uint_as_float(octets[1].x);
                octets[0] = widen_codes(codes.x, codes.y, scale), octets[1] = widen_codes(codes.z, codes.w, scale);
            });
    }

    METHOD Query query(const Work &work, int i) const {
        unsigned number = work.first_query + i;
        return {work.first_row + static_cast<int>(number / GROUP),
                work.kv_head * GROUP + static_cast<int>(number % GROUP)};
    }

    METHOD uint4 octet(Query query, int column) const {
        const operand *from = in.queries + (query.row * Kernel::heads + query.head) * WIDTH + column;
        return load_octet<WIDTH % 8 == 0>(WIDTH - column, [=](int i) { return from + i; });
    }

    METHOD auto scorer(const Work &work, int i) const {
        Query own = query(work, i);
        int ahead = work.position + own.row - work.first_row - work.first_key;
        float slope = Kernel::sloped ? in.slopes[own.head] : 0;
        return [=](float product, int key) {
            float score = product * (Kernel::scale * LOG2_E);
            if constexpr (Kernel::changes_scores)
                score = Kernel::changed_score(product * Kernel::scale, ahead - key, slope) * LOG2_E;
            return key > ahead || (Kernel::window && key <= ahead - Kernel::window) ? -INFINITY : score;
        };
    }

    INLINE void run(const void *arguments, const Step *step, AttendInputs in, float *workspace, unsigned *counters) {
        StreamingAttention<Kernel, Attend>::run(arguments, {step, in}, workspace, counters);
    }
};
