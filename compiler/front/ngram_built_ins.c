// The built-in function that looks up hashes of the latest tokens in a table (templates/ngrams.h).
#include <inttypes.h>

#include "compiler/front/call.h"
#include "compiler/front/parameters.h"
#include "runtime/base/numbers.h"
#include "templates/ngrams.h"

enum { MAX_HEADS = 256, MAX_ROWS = 1 << 30 };

enum { MODULE, WIDTH, LONGEST, HEADS, BOUNDARY, MULTIPLIERS, SIZES, OFFSETS, TYPICAL_SIZE, ROWS_UNIT, SHARDS };

// The tokens less the boundary, the latest first. Column i is a convolution that delays by i tokens, so that before a
// sequence's start it gives 0, which is the boundary.
static Node *recent_tokens(const Call *call, Ngrams ngrams) {
    int count = ngrams.longest;
    float *delays = NEW_ARRAY(call->arena, float, count *count); // [taps][columns]
    for (int i = 0; i < count; i++) delays[(count - 1 - i) * count + i] = 1;
    Node *filter =
        record(call, (Node){&op_constant, .width = count, .attributes = &(Vector){.values = {delays, count * count}}});
    Node *token = record(call, (Node){&op_token, .width = count});
    Node *x = record(call, (Node){&op_subtract, .inputs = INPUTS(token, record_literal(call, ngrams.boundary))});
    return record(call, (Node){&op_convolve, .inputs = INPUTS(record_cast(call, x, TYPE_FLOAT), filter),
                               .attributes = &(Convolution){count}});
}

// Synthetic numbers rise from `first` by `step`.
static void read_numbers(const Call *call, int index, int64_t *numbers, int count, int64_t first, int64_t step) {
    const Tensor *tensor = checkpoint_take_integers(call->interpreter->checkpoint, call->location,
                                                    module_at(call, index), (Shape){1, {count}});
    for (int i = 0; i < count; i++) numbers[i] = tensor ? checkpoint_integer(tensor, i) : first + i * step;
}

// Where the last of the hashes' ranges ends.
static int count_rows(const Call *call, const int64_t *sizes, const int64_t *offsets, int hashes) {
    int rows = 0;
    for (int i = 0; i < hashes; i++) {
        if (sizes[i] < 1 || offsets[i] < 0 || sizes[i] > MAX_ROWS - offsets[i])
            fatal_at(call->location,
                     "tensors '%s' and '%s' give hash %d %" PRId64 " rows from row %" PRId64
                     ", but it needs 1 or more of a table's %d at most",
                     module_at(call, SIZES), module_at(call, OFFSETS), i, sizes[i], offsets[i], MAX_ROWS);
        rows = max_of(rows, offsets[i] + sizes[i]);
    }
    return rows;
}

static Value call_ngram_embedding(const Call *call) {
    Ngrams ngrams = {integer_at(call, LONGEST, 2, MAX_NGRAM), integer_at(call, HEADS, 1, MAX_HEADS),
                     integer_at(call, BOUNDARY, 0, MAX_WIDTH)};
    int width = size_at(call, WIDTH), hashes = ngram_hashes(ngrams), count = ngrams.longest + 2 * hashes;
    if (width % hashes) fatal_at(call->location, "width %d does not divide among %d hashes", width, hashes);
    int64_t *numbers = NEW_ARRAY(call->arena, int64_t, count), *sizes = numbers + ngrams.longest;
    int typical = integer_at(call, TYPICAL_SIZE, 1, MAX_ROWS);
    read_numbers(call, MULTIPLIERS, numbers, ngrams.longest, 0x1e3779b97f, 0x3f58476d1c);
    read_numbers(call, SIZES, sizes, hashes, typical, 0);
    read_numbers(call, OFFSETS, sizes + hashes, hashes, 0, typical);
    WeightRequest request = {.module = module_at(call, MODULE),
                             .rows =
                                 round_up(count_rows(call, sizes, sizes + hashes, hashes), size_at(call, ROWS_UNIT)),
                             width / hashes,
                             .use = USE_HASHES};
    if (is_given(call, SHARDS)) request.shards = argument_string(call->arena, call->arguments[SHARDS]);
    Node *table = record_constant(call, (const float *)numbers, count * sizeof *numbers / sizeof(float)); // as bytes
    return value_of_node(
        record(call, (Node){&op_ngram_embedding, .width = width, .inputs = INPUTS(recent_tokens(call, ngrams), table),
                            .attributes = &ngrams, .weight = parameters_matrix(call, request)}));
}

const BuiltIn ngram_built_ins[] = {
    {"ngram_embedding(module, width, longest, heads, boundary, multipliers, sizes, offsets, typical_size=1000, "
     "rows_unit=1, shards=null)",
     .function = call_ngram_embedding},
    {0},
};
