// How the blocks of a persistent grid share the attention of long spans.
//
// A query is one head of one token. A task is a piece of a span's queries that all have the same head of keys, so that
// a page is read once for all of them. Where one piece would be more than a block's share of the step, as for a few
// tokens deep in a context, the span's keys are split between several tasks.
#pragma once

#include "templates/cuda/attention.cuh"

constexpr int MOST_ATTEND_SPLITS = 16; // a warp merges them in turn

// Kernel: heads, kv_heads, head_dim, window (0 for none), page_bytes, in_head; most_partials, least_split_keys.
template <class Kernel>
struct AttendTask {
    static constexpr int GROUP = Kernel::heads / Kernel::kv_heads;

    int first_row, position, slot; // of the span
    int first, count;              // of its queries; the count is 0 if there is no task
    int kv_head;
    int first_key, end_key; // the first starts a page
    int split, splits;
    int first_partial; // the piece's splits leave their results from here on

    METHOD int row(int query) const { return first_row + (first + query) / unsigned{GROUP}; }
    METHOD int head(int query) const { return kv_head * GROUP + (first + query) % unsigned{GROUP}; }
    METHOD int position_of(int query) const { return position + (first + query) / unsigned{GROUP}; }

    // A key past the end has no page, and gets the last.
    METHOD long long page_offset(const AttendInputs &in, int key) const {
        unsigned page = smaller(key, end_key - 1) / unsigned{PAGE_TOKENS};
        return in.page_table[slot * SLOT_PAGES + page] * Kernel::page_bytes;
    }
};

// A block's tasks, of up to QUERIES each. Whole warps use this, and each lane looks at one span at a time.
template <class Kernel, int QUERIES>
struct AttendTasks {
    using Task = AttendTask<Kernel>;
    static constexpr int LONG_SHARE = 8192; // keys. Halves of this even out the blocks for little more merging
    static constexpr int SPLIT_UNIT = 2 * PAGE_TOKENS;

    const Step *step;
    float splits_per_key = 0;
    int round = 0;

    METHOD explicit AttendTasks(const Step *step) : step(step) {
        if (!Kernel::most_partials) return;
        float keys = 0;
#pragma unroll 2
        for (int s = threadIdx.x % WARP; s < step->span_count; s += WARP) {
            Span span = span_in(Kernel::in_head, step->spans[s]);
            keys += static_cast<float>(pieces_of(span) * Kernel::kv_heads) * keys_seen(span.position + span.rows / 2);
        }
        keys = lane_sum(keys);
        int shares = smaller(keys > LONG_SHARE * gridDim.x ? 2 * gridDim.x : gridDim.x, Kernel::most_partials);
        splits_per_key = fminf(__fdividef(shares, keys), 1.0f / Kernel::least_split_keys);
    }

    // A span's last pieces are its longest and come first. Rounds go up and down the blocks in turn, to even them out.
    METHOD Task next() {
        int index = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x), partials_before = 0;
        round++;
#pragma unroll 1
        for (int first = 0; first < step->span_count; first += WARP) {
            int s = first + threadIdx.x % WARP;
            Span span = s < step->span_count ? span_in(Kernel::in_head, step->spans[s]) : Span{};
            int splits = splits_of(span), tasks = pieces_of(span) * Kernel::kv_heads * splits;
            if (!__any_sync(ALL_LANES, tasks)) continue;
            Prefix all = lane_prefix(tasks), partials = lane_prefix(splits > 1 ? tasks : 0);
            if (unsigned owners = __ballot_sync(ALL_LANES, index < all.before + tasks)) {
                auto owner = [&](int value) { return __shfl_sync(ALL_LANES, value, __ffs(owners) - 1); };
                return task_of({owner(span.first_row), owner(span.rows), owner(span.position), owner(span.slot)},
                               owner(splits), index - owner(all.before), partials_before + owner(partials.before));
            }
            index -= all.total, partials_before += partials.total;
        }
        return {};
    }

  private:
    INLINE int keys_seen(int position) {
        return Kernel::window ? smaller(position + 1, Kernel::window) : position + 1;
    }

    INLINE int pieces_of(const Span &span) {
        return kind_takes(LONG_SPANS, span.rows) ? divide_up(span.rows * Task::GROUP, QUERIES) : 0;
    }

    // By the span's shortest piece and rounded down, so that all splits together are no more than the shares.
    METHOD int splits_of(const Span &span) const {
        if (!Kernel::most_partials) return 1;
        return fminf(fmaxf(keys_seen(span.position) * splits_per_key, 1), MOST_ATTEND_SPLITS);
    }

    INLINE Task task_of(const Span &span, unsigned splits, unsigned index, int first_partial) {
        static_assert(Kernel::least_split_keys >= SPLIT_UNIT, "no split is empty");
        Task task = {span.first_row, span.position, span.slot};
        unsigned whole = index / splits;
        task.split = index % splits, task.splits = splits, task.first_partial = first_partial + whole * splits;
        task.kv_head = whole % Kernel::kv_heads;
        task.first = (pieces_of(span) - 1 - whole / Kernel::kv_heads) * QUERIES;
        task.count = smaller(QUERIES, span.rows * Task::GROUP - task.first);
        int oldest = task.position_of(0) + 1 - keys_seen(task.position_of(0));
        int start = oldest / PAGE_TOKENS * PAGE_TOKENS, end = task.position_of(task.count - 1) + 1;
        unsigned units = divide_up(end - start, SPLIT_UNIT);
        task.first_key = start + units * task.split / splits * SPLIT_UNIT;
        task.end_key = smaller(end, start + units * (task.split + 1) / splits * SPLIT_UNIT);
        return task;
    }
};
