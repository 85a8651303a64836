#include "tests/sim/driver/hazards.h"

#include <stdlib.h>

#include "tests/sim/memory/heap.h"

static Hazards pending;

static CUresult report(const char *user, const Hazard *hazard) {
    return fault(CUDA_ERROR_ILLEGAL_STATE,
                 "%s: missing wait: %s on another stream %s this memory, and the host has not waited for that stream",
                 user, hazard->call, hazard->is_written ? "writes" : "reads");
}

static CUresult check(const void *stream, const Command *command, u64 address, u64 bytes, bool is_written) {
    for (const Hazard *hazard = pending.items; hazard < pending.items + pending.count; hazard++)
        if (hazard->stream != stream && (is_written || hazard->is_written) &&
            ranges_overlap(address, bytes, hazard->address, hazard->bytes))
            return report(command->call, hazard);
    return CUDA_SUCCESS;
}

// A buffer that is used again keeps one entry.
static CUresult add(const void *stream, const Command *command, Hazard added) {
    TRY(check(stream, command, added.address, added.bytes, added.is_written));
    added.stream = stream;
    added.ticket = command->ticket;
    for (Hazard *hazard = pending.items; hazard < pending.items + pending.count; hazard++) {
        if (hazard->stream != stream || hazard->address != added.address || hazard->bytes != added.bytes ||
            hazard->is_written != added.is_written)
            continue;
        *hazard = added;
        return CUDA_SUCCESS;
    }
    if (added.bytes) *APPEND(pending) = added;
    return CUDA_SUCCESS;
}

static CUresult add_collective(const void *stream, const Command *command) {
    const Collective *collective = &command->collective;
    for (size_t i = 0; i < collective->count; i++) {
        const Operation *operation = &collective->operations[i];
        const char *call = operation_name(operation->signature.kind);
        u64 target_bytes = operation_target_bytes(operation, collective->communicator->clique.rank_count);
        TRY(add(stream, command,
                (Hazard){call, operation->source, operation_source_bytes(operation), .is_written = false}));
        TRY(add(stream, command, (Hazard){call, operation->target, target_bytes, .is_written = true}));
    }
    return CUDA_SUCCESS;
}

static CUresult check_matrix(const void *stream, const Command *command, Strided matrix, bool is_result) {
    return check(stream, command, matrix.address, strided_bytes(matrix, is_result ? sizeof(f32) : sizeof(u16)),
                 is_result);
}

CUresult hazards_add(const void *stream, Command *command) {
    switch (command->kind) {
    case COLLECTIVE: return add_collective(stream, command);
    case LAUNCH:
        for (const Hazard *hazard = pending.items; hazard < pending.items + pending.count; hazard++)
            if (hazard->stream != stream && heap_find(hazard->address, hazard->bytes))
                *APPEND(command->hazards) = *hazard;
        return CUDA_SUCCESS;
    case GEMM:
        TRY(check_matrix(stream, command, command->gemm.weights, false));
        TRY(check_matrix(stream, command, command->gemm.inputs, false));
        return check_matrix(stream, command, command->gemm.results, true);
    default:
        TRY(check(stream, command, command->source, command->bytes, false));
        return check(stream, command, command->target, command->bytes, true);
    }
}

CUresult hazards_check_launch(const Command *command, u32 first_block) {
    for (size_t i = 0; i < command->hazards.count; i++) {
        const Hazard *hazard = &command->hazards.items[i];
        if (heap_touched_since(first_block, hazard->address, hazard->bytes, hazard->is_written))
            return report(command->launch.kernel->function->name, hazard);
    }
    return CUDA_SUCCESS;
}

void hazards_clear(const void *stream, u64 ticket) {
    size_t kept = 0;
    for (size_t i = 0; i < pending.count; i++)
        if (pending.items[i].stream != stream || pending.items[i].ticket > ticket)
            pending.items[kept++] = pending.items[i];
    pending.count = kept;
    if (kept) return;
    free(pending.items);
    pending = (Hazards){0};
}
