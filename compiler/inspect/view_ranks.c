// The ranks as tables, for `inspect` and `check`. Neighbours with the same figures share their rows.
#include "compiler/inspect/inspection.h"
#include "compiler/inspect/terminal.h"

// "3" or "3-7".
static const char *range_text(Arena *arena, double first, double count) {
    return count > 1 ? arena_format(arena, "%.0f-%.0f", first, first + count - 1) : arena_format(arena, "%.0f", first);
}

// How many ranks from `first` have an equal value under `key`, or are equal as a whole if that is NULL.
static size_t count_alike(const json_t *ranks, size_t first, const char *key) {
    const json_t *rank = json_array_get(ranks, first);
    size_t end = first + 1;
    for (const json_t *next; (next = json_array_get(ranks, end)); end++)
        if (!(key ? json_equal(json_object_get(next, key), json_object_get(rank, key)) : json_equal(next, rank))) break;
    return end - first;
}

static const char *bytes_at(Arena *arena, const json_t *object, const char *key) {
    return terminal_scaled(arena, number_at(object, key), "B");
}

void view_collectives(Arena *arena, const json_t *parallel) {
    static const char format[] = "  %-7s  %-9s  %-10s  %8s  %13s  %12s  %9s";
    const json_t *ranks = json_object_get(parallel, "ranks");
    terminal_line("%zu ranks, as %s: tensor %.0f, pipeline %.0f, experts %.0f", json_array_size(ranks),
                  json_is_true(json_object_get(parallel, "mpi")) ? "MPI processes" : "threads",
                  number_at(parallel, "tensor"), number_at(parallel, "pipeline"), number_at(parallel, "experts"));
    terminal_line(format, "ranks", "layers", "collective", "launches", "bytes a token", "decode-batch", "prefill");
    for (size_t first = 0, count; first < json_array_size(ranks); first += count) {
        const json_t *rank = json_array_get(ranks, first), *collectives = json_object_get(rank, "collectives");
        count = count_alike(ranks, first, NULL);
        const char *numbers = range_text(arena, (double)first, (double)count);
        double layer_count = number_at(rank, "layers");
        const char *layers = layer_count ? range_text(arena, number_at(rank, "first_layer"), layer_count) : "none";
        if (!json_array_size(collectives)) terminal_line("  %-7s  %-9s  none", numbers, layers);
        FOR_EACH_ITEM (collective, collectives) {
            const json_t *bytes = json_object_get(collective, "bytes");
            terminal_line(format, collective_index ? "" : numbers, collective_index ? "" : layers,
                          string_at(collective, "kind"), arena_format(arena, "%.0f", number_at(collective, "launches")),
                          bytes_at(arena, bytes, "decode"), bytes_at(arena, bytes, "decode-batch"),
                          bytes_at(arena, bytes, "prefill"));
        }
    }
}

void view_rank_memories(Arena *arena, const char *device, const json_t *ranks) {
    static const char format[] = "  %-7s  %9s  %9s  %9s  %9s  %9s  %13s";
    terminal_line("%s memory of each rank, with the state and the cache of one sequence at the full context", device);
    terminal_line(format, "ranks", "matrices", "vectors", "scratch", "state", "cache", "cache a token");
    for (size_t first = 0, count; first < json_array_size(ranks); first += count) {
        const json_t *memory = json_object_get(json_array_get(ranks, first), "memory");
        count = count_alike(ranks, first, "memory");
        terminal_line(format, range_text(arena, (double)first, (double)count), bytes_at(arena, memory, "matrix_bytes"),
                      bytes_at(arena, memory, "constant_bytes"), bytes_at(arena, memory, "scratch_bytes"),
                      bytes_at(arena, memory, "slot_bytes"), bytes_at(arena, memory, "cache_bytes"),
                      bytes_at(arena, memory, "cache_bytes_per_token"));
    }
}
