// PTX names thousands of registers, and a register file that held them all would not fit the host's caches. So values
// whose lifetimes do not overlap share a slot. A lifetime is one interval of ops, stretched over every loop that might
// carry the value round.
#include <stdlib.h>

#include "tests/sim/decode/decoder.h"

enum { SLOT_CLASSES = 3 }; // predicates, 32 bits, 64 bits: their lanes lie differently, so they never share

typedef struct Lifetime {
    u32 first, last; // op indices; `first` is 0 for a value that no op mentions
    bool born_here;  // the first mention sets it in all lanes that go on to use it
    u32 offset_bytes;
    Value next_to_start, next_to_end; // lists of the values that start, and end, at one op
} Lifetime;

typedef struct Allocator {
    Decoder *decoder;
    Lifetime *lifetimes; // one a Value
    u32 *run_of;         // one an op: which straight run of ops it is in
    ARRAY(Extent) loops; // from a backward branch's target to the branch itself
    ARRAY(u32) free_slots[SLOT_CLASSES];
} Allocator;

static void mention(Allocator *allocator, Value value, u32 index, bool defines) {
    Lifetime *lifetime = &allocator->lifetimes[value];
    if (!lifetime->first) *lifetime = (Lifetime){.first = index, .born_here = defines};
    lifetime->last = index;
}

static void find_mentions_and_loops(Allocator *allocator) {
    const Kernel *kernel = allocator->decoder->kernel;
    for (u32 index = 1; index < kernel->ops.count; index++) {
        const Op *op = &kernel->ops.items[index];
        mention(allocator, op->guard, index, false);
        for (int i = op->operand_count; i--;) // inputs first
            mention(allocator, op->operands[i], index, i < op->output_count && op->guard == ALWAYS);
        if (!op->target) continue;
        allocator->run_of[op->target] = 1;
        if (op->target <= index) *APPEND(allocator->loops) = (Extent){op->target, index};
    }
    for (u32 index = 1; index < kernel->ops.count; index++) allocator->run_of[index] += allocator->run_of[index - 1];
}

static void mark_main_loops(const Allocator *allocator) {
    const Kernel *kernel = allocator->decoder->kernel;
    for (u32 index = 1; index < kernel->ops.count; index++) {
        if (!kernel->ops.items[index].multiplies) continue;
        Extent innermost = {0, UINT32_MAX};
        for (size_t i = 0; i < allocator->loops.count; i++) {
            Extent loop = allocator->loops.items[i];
            if (loop.begin <= index && index <= loop.end && loop.end - loop.begin < innermost.end - innermost.begin)
                innermost = loop;
        }
        for (u32 i = innermost.begin; innermost.begin && i <= innermost.end; i++)
            kernel->ops.items[i].in_main_loop = true;
    }
}

static void stretch_over_loops(const Allocator *allocator, Lifetime *lifetime) {
    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < allocator->loops.count; i++) {
            Extent loop = allocator->loops.items[i];
            bool overlaps = loop.begin <= lifetime->last && loop.end >= lifetime->first;
            if (!overlaps || (loop.begin >= lifetime->first && loop.end <= lifetime->last)) continue;
            lifetime->first = min_of(lifetime->first, loop.begin);
            lifetime->last = max_of(lifetime->last, loop.end);
            grew = true;
        }
    }
}

static int class_of(const Allocator *allocator, Value value) {
    return lane_bytes_of(allocator->decoder->values.items[value].type) / 4;
}

static u32 new_slot(Kernel *kernel, int class) {
    u32 offset_bytes = kernel->register_file_bytes;
    kernel->register_file_bytes += LANES * 4 * max_of(1, class);
    return offset_bytes;
}

static void place_constant(Allocator *allocator, Value value) {
    Kernel *kernel = allocator->decoder->kernel;
    const ValueInfo *info = &allocator->decoder->values.items[value];
    u32 offset_bytes = allocator->lifetimes[value].offset_bytes = new_slot(kernel, class_of(allocator, value));
    *APPEND(kernel->constants) = (Constant){offset_bytes, lane_bytes_of(info->type), info->bits};
}

// `starting` and `ending` head a list of values for each op. Value 0 is a Special, so it can end a list.
static void scan(Allocator *allocator, const Value *starting, const Value *ending) {
    Kernel *kernel = allocator->decoder->kernel;
    Lifetime *lifetimes = allocator->lifetimes;
    for (u32 index = 1; index < kernel->ops.count; index++) {
        for (Value value = starting[index]; value; value = lifetimes[value].next_to_start) {
            int class = class_of(allocator, value);
            size_t *free_count = &allocator->free_slots[class].count;
            lifetimes[value].offset_bytes =
                *free_count ? allocator->free_slots[class].items[--*free_count] : new_slot(kernel, class);
        }
        for (Value value = ending[index]; value; value = lifetimes[value].next_to_end)
            *APPEND(allocator->free_slots[class_of(allocator, value)]) = lifetimes[value].offset_bytes;
    }
}

static void place_values(Allocator *allocator) {
    const Decoder *decoder = allocator->decoder;
    size_t op_count = decoder->kernel->ops.count;
    Value *starting = allocate(2 * op_count * sizeof *starting), *ending = starting + op_count;
    for (Value value = 0; value < decoder->values.count; value++) {
        const ValueInfo *info = &decoder->values.items[value];
        Lifetime *lifetime = &allocator->lifetimes[value];
        if (value < SPECIAL_COUNT) {
            lifetime->offset_bytes = new_slot(decoder->kernel, 1);
        } else if (lifetime->first && info->is_constant) {
            place_constant(allocator, value);
        } else if (info->keeps_slot) {
            lifetime->offset_bytes = new_slot(decoder->kernel, class_of(allocator, value));
        } else if (lifetime->first) {
            bool in_one_run = allocator->run_of[lifetime->first] == allocator->run_of[lifetime->last];
            if (!info->is_temporary && !(lifetime->born_here && in_one_run)) stretch_over_loops(allocator, lifetime);
            lifetime->next_to_start = starting[lifetime->first];
            lifetime->next_to_end = ending[lifetime->last];
            starting[lifetime->first] = ending[lifetime->last] = value;
        }
    }
    scan(allocator, starting, ending);
    free(starting);
}

void assign_slots(Decoder *decoder) {
    Kernel *kernel = decoder->kernel;
    Allocator allocator = {
        .decoder = decoder,
        .lifetimes = allocate(decoder->values.count * sizeof(Lifetime)),
        .run_of = allocate(kernel->ops.count * sizeof(u32)),
    };
    find_mentions_and_loops(&allocator);
    mark_main_loops(&allocator);
    place_values(&allocator);
    for (Op *op = kernel->ops.items; op < kernel->ops.items + kernel->ops.count; op++) {
        op->guard = allocator.lifetimes[op->guard].offset_bytes;
        for (int i = 0; i < op->operand_count; i++) op->operands[i] = allocator.lifetimes[op->operands[i]].offset_bytes;
    }
    for (int class = 0; class < SLOT_CLASSES; class ++) free(allocator.free_slots[class].items);
    free(allocator.loops.items);
    free(allocator.run_of);
    free(allocator.lifetimes);
}
