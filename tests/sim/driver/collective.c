// Every operation is a set of messages: in an all-reduce or an all-gather each rank sends its part to all, itself
// included. A send ends when its receiver has taken the message, and the receiver compares the two ends' signatures.
//
// Deadlocks are found with vector clocks. If a peer has not begun the other end of a message, all that precedes that
// peer's current collective must end before this one can. It is a deadlock when this one is among those.
#include "tests/sim/driver/collective.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/sim/card.h"
#include "tests/sim/counters.h"
#include "tests/sim/driver/api.h"
#include "tests/sim/memory/heap.h"

static Sequence device_sequences[MAX_DEVICES];
static u64 operations_started[MAX_DEVICES];

const char *operation_name(OperationKind kind) {
    static const char *const names[] = {"ncclAllReduce", "ncclAllGather", "ncclSend", "ncclRecv"};
    return names[kind];
}

u64 operation_source_bytes(const Operation *operation) {
    return operation->signature.kind == RECEIVE ? 0 : operation->bytes;
}

u64 operation_target_bytes(const Operation *operation, int rank_count) {
    OperationKind kind = operation->signature.kind;
    return kind == SEND ? 0 : operation->bytes * (kind == ALL_GATHER ? rank_count : 1);
}

static Explanation describe(Signature signature) {
    Explanation what;
    snprintf(what.text, sizeof what.text, "%s of %" PRIu64 " %s", operation_name(signature.kind), signature.count,
             signature.type);
    return what;
}

void collectives_add_communicator(Communicator *communicator, bool shares_device) {
    static u32 sequences;
    communicator->sequence = shares_device ? &communicator->own_sequence : &device_sequences[current_device];
    if (!communicator->sequence->id) communicator->sequence->id = (u64)getpid() << 32 | ++sequences;
}

void collectives_reset_device(void) {
    sequence_release(&device_sequences[current_device]);
}

static bool is_injected(Injection injection, u64 first, u64 last) {
    return injection.is_set && injection.device == (u64)current_device && injection.operation >= first &&
           injection.operation <= last;
}

bool collectives_fail_to_initialize(void) {
    return is_injected(settings.nccl_failure, 0, 0);
}

// Checking

static CUresult check_buffer(const Operation *operation, u64 address, u64 bytes) {
    if (!bytes || heap_find(address, bytes)) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_INVALID_VALUE, "%s: %s", operation_name(operation->signature.kind),
                 heap_explain(address, bytes).text);
}

CUresult collective_check(const Collective *collective) {
    const Clique *clique = &collective->communicator->clique;
    for (const Operation *operation = collective->operations; operation < collective->operations + collective->count;
         operation++) {
        OperationKind kind = operation->signature.kind;
        u64 source = operation->source, source_bytes = operation_source_bytes(operation);
        u64 target = operation->target, target_bytes = operation_target_bytes(operation, clique->rank_count);
        TRY(check_buffer(operation, source, source_bytes));
        TRY(check_buffer(operation, target, target_bytes));
        bool is_in_place = source == target + (kind == ALL_GATHER ? clique->rank * operation->bytes : 0);
        if (ranges_overlap(source, source_bytes, target, target_bytes) && !is_in_place)
            return fault(CUDA_ERROR_INVALID_VALUE, "%s: the buffers overlap, and are not in place",
                         operation_name(kind));
    }
    return CUDA_SUCCESS;
}

// Vector clocks

static u64 clock_read(const VectorClock *clock, u64 sequence) {
    for (int i = 0; i < clock->count; i++)
        if (clock->entries[i].sequence == sequence) return clock->entries[i].operation;
    return 0;
}

// A full clock forgets, which leaves a deadlock to the time limit.
static bool clock_raise(VectorClock *clock, u64 sequence, u64 operation) {
    int i = 0;
    while (i < clock->count && clock->entries[i].sequence != sequence) i++;
    if (i == MAX_MEMBERS || (i < clock->count && clock->entries[i].operation >= operation)) return false;
    clock->entries[i].sequence = sequence;
    clock->entries[i].operation = operation;
    if (i == clock->count) clock->count++;
    return true;
}

static bool clock_merge(VectorClock *clock, const VectorClock *other) {
    bool has_changed = false;
    for (int i = 0; i < other->count; i++)
        has_changed |= clock_raise(clock, other->entries[i].sequence, other->entries[i].operation);
    return has_changed;
}

// Shows the sequence's clock to its peers on every communicator.
static void publish(const Collective *collective) {
    const Sequence *sequence = collective->communicator->sequence;
    for (const Handle *handle = NULL; (handle = handle_after(COMMUNICATOR_HANDLE, handle));) {
        const Communicator *communicator = handle->object;
        if (communicator->sequence != sequence) continue;
        Member *member = &communicator->clique.roster->members[communicator->clique.rank];
        snprintf(member->activity, sizeof member->activity, "%.80s%s", describe(collective->operations->signature).text,
                 communicator == collective->communicator ? "" : " on another communicator");
        clock_merge(&member->clock, &sequence->clock);
    }
    api_note_progress();
}

// Messages

static Channel *channel_of(const Clique *clique, int peer, bool is_send) {
    return is_send ? &clique->roster->channels[clique->rank][peer] : &clique->roster->channels[peer][clique->rank];
}

static void add_transfer(Communicator *communicator, const Operation *operation, int peer, bool is_send) {
    Channel *channel = channel_of(&communicator->clique, peer, is_send);
    u64 number = is_send ? ++channel->sends_started : ++channel->receives_started;
    *APPEND(communicator->sequence->transfers) = (Transfer){operation, peer, is_send, .number = number};
}

// In a group, the sends and receives follow the other operations.
static void add_transfers(const Collective *collective) {
    Communicator *communicator = collective->communicator;
    const Operation *end = collective->operations + collective->count;
    for (const Operation *operation = collective->operations; operation < end; operation++)
        for (int peer = 0; operation->signature.kind < SEND && peer < communicator->clique.rank_count; peer++) {
            add_transfer(communicator, operation, peer, true);
            add_transfer(communicator, operation, peer, false);
        }
    for (const Operation *operation = collective->operations; operation < end; operation++)
        if (operation->signature.kind >= SEND)
            add_transfer(communicator, operation, operation->peer, operation->signature.kind == SEND);
}

// The channels' counts change before the clock does. See check_waiting().
static void start(const Collective *collective) {
    Communicator *communicator = collective->communicator;
    Sequence *sequence = communicator->sequence;
    u64 first = operations_started[current_device] + 1, last = operations_started[current_device] += collective->count;
    if (is_injected(settings.nccl_failure, first, last)) communicator->failure = CUDA_ERROR_OPERATING_SYSTEM;
    sequence->is_running = true;
    sequence->is_hung = communicator->failure || is_injected(settings.nccl_hang, first, last);
    if (!sequence->is_hung) add_transfers(collective);
    clock_raise(&sequence->clock, sequence->id, ++sequence->started);
    publish(collective);
}

static CUresult send(const Clique *clique, const Transfer *transfer, Channel *channel) {
    const Operation *operation = transfer->operation;
    u8 *message = allocate(2 * operation->bytes);
    if (operation->bytes) heap_export(message, message + operation->bytes, operation->source, operation->bytes);
    CUresult status = clique_write(clique, transfer->peer, message, 2 * operation->bytes);
    free(message);
    channel->signature = operation->signature;
    if (!status) channel->sent++;
    return status;
}

// NULL if they match.
static const char *difference(Signature sent, Signature received) {
    if (sent.kind != (received.kind == RECEIVE ? SEND : received.kind)) return "operations come in a different order";
    if (strcmp(sent.type, received.type) != 0) return "types differ";
    if (sent.count != received.count) return "sizes differ";
    if (!sent.capture != !received.capture) return "operations must all be in graphs, or none";
    return sent.capture != received.capture ? "graphs were not captured together" : NULL;
}

static CUresult receive(const Clique *clique, Transfer *transfer, Channel *channel) {
    const Operation *operation = transfer->operation;
    const char *problem = difference(channel->signature, operation->signature);
    if (problem)
        return fault(CUDA_ERROR_ILLEGAL_STATE, "NCCL: the ranks' %s: rank %d has %s, and rank %d has %s", problem,
                     transfer->peer, describe(channel->signature).text, clique->rank,
                     describe(operation->signature).text);
    transfer->message = allocate(2 * operation->bytes);
    TRY(clique_read(clique, transfer->peer, transfer->message, 2 * operation->bytes));
    channel->received++;
    return CUDA_SUCCESS;
}

static bool move_messages(const Clique *clique, const Sequence *sequence) {
    bool has_moved = false;
    for (size_t i = 0; i < sequence->transfers.count && !fault_status(); i++) {
        Transfer *transfer = &sequence->transfers.items[i];
        Channel *channel = channel_of(clique, transfer->peer, transfer->is_send);
        if (channel->received == transfer->number - 1 && channel->sent == transfer->number - transfer->is_send)
            has_moved |= !(transfer->is_send ? send(clique, transfer, channel) : receive(clique, transfer, channel));
        transfer->is_done = channel->received >= transfer->number;
    }
    return has_moved;
}

// The peer's clock is read before its count. So if the count shows that it has not begun its end of the message, the
// clock is that of an earlier collective.
static CUresult check_waiting(const Collective *collective, const Transfer *transfer) {
    const Clique *clique = &collective->communicator->clique;
    Sequence *sequence = collective->communicator->sequence;
    const Member *peer = &clique->roster->members[transfer->peer];
    const Channel *channel = channel_of(clique, transfer->peer, transfer->is_send);
    VectorClock earlier = {0};
    clock_merge(&earlier, &peer->clock);
    Presence presence = peer->presence;
    if (presence == ABANDONED) return CUDA_SUCCESS; // for this rank's host to notice
    if ((transfer->is_send ? channel->receives_started : channel->sends_started) >= transfer->number)
        return CUDA_SUCCESS;
    Explanation waiting = describe(transfer->operation->signature);
    if (presence == DESTROYED)
        return fault(CUDA_ERROR_ILLEGAL_STATE,
                     "NCCL: deadlock: rank %d's %s waits for rank %d, which has destroyed its communicator",
                     clique->rank, waiting.text, transfer->peer);
    if (clock_read(&earlier, sequence->id) >= sequence->started)
        return fault(CUDA_ERROR_ILLEGAL_STATE,
                     "NCCL: deadlock: rank %d's %s waits for rank %d, whose %s cannot end before it", clique->rank,
                     waiting.text, transfer->peer, peer->activity);
    if (clock_merge(&sequence->clock, &earlier)) publish(collective);
    return CUDA_SUCCESS;
}

// Results

// `parts` are a send and a receive for each rank. As in a ring, the sum of each of `ranks` chunks starts at another
// rank, so an element's rounding depends on the size of the message.
static void add_parts(const Operation *operation, const Transfer *parts, int ranks) {
    u64 count = operation->signature.count, bytes = operation->bytes;
    f32 *sums = allocate(bytes);
    u8 *written = allocate(bytes);
    for (u64 i = 0; i < count; i++) {
        bool is_written = true;
        for (int step = 0; step < ranks; step++) {
            const u8 *message = parts[(i * ranks / count + 1 + step) % ranks * 2 + 1].message;
            f32 term = ((const f32 *)message)[i];
            sums[i] = step ? sums[i] + term : term;
            is_written &= !memchr(message + bytes + i * sizeof *sums, 0, sizeof *sums);
        }
        memset(written + i * sizeof *sums, is_written, sizeof *sums);
    }
    heap_import(operation->target, sums, written, bytes);
    free(written);
    free(sums);
}

static void write_results(const Collective *collective) {
    const Communicator *communicator = collective->communicator;
    for (size_t i = 0; i < communicator->sequence->transfers.count; i++) {
        const Transfer *transfer = &communicator->sequence->transfers.items[i];
        const Operation *operation = transfer->operation;
        OperationKind kind = operation->signature.kind;
        u64 bytes = operation->bytes, offset = kind == ALL_GATHER ? transfer->peer * bytes : 0;
        if (transfer->is_send || !bytes) continue;
        if (kind != ALL_REDUCE)
            heap_import(operation->target + offset, transfer->message, transfer->message + bytes, bytes);
        else if (!transfer->peer) add_parts(operation, transfer - 1, communicator->clique.rank_count);
    }
    for (const Operation *operation = collective->operations; operation < collective->operations + collective->count;
         operation++)
        counters_add_collective(operation_name(operation->signature.kind), operation->bytes,
                                operation->signature.capture);
}

static void write_zeros(const Collective *collective) {
    for (size_t i = 0; i < collective->count; i++) {
        const Operation *operation = &collective->operations[i];
        heap_fill(operation->target, &(u8){0}, 1,
                  operation_target_bytes(operation, collective->communicator->clique.rank_count));
    }
}

static void stop(Sequence *sequence) {
    for (size_t i = 0; i < sequence->transfers.count; i++) free(sequence->transfers.items[i].message);
    sequence->transfers.count = 0;
    sequence->is_running = false;
}

void sequence_release(Sequence *sequence) {
    stop(sequence);
    free(sequence->transfers.items);
    memset(sequence, 0, sizeof *sequence);
}

CUresult collective_run(const Collective *collective) {
    const Communicator *communicator = collective->communicator;
    Sequence *sequence = communicator->sequence;
    if (communicator->state >= ABORTED) {
        write_zeros(collective);
        stop(sequence);
        return CUDA_SUCCESS;
    }
    if (!sequence->is_running) start(collective);
    while (move_messages(&communicator->clique, sequence)) api_note_progress();
    TRY(fault_status());
    const Transfer *unfinished = NULL;
    for (size_t i = 0; i < sequence->transfers.count; i++)
        if (!sequence->transfers.items[i].is_done)
            TRY(check_waiting(collective, unfinished = &sequence->transfers.items[i]));
    if (unfinished && api_is_overdue(0))
        return fault(CUDA_ERROR_LAUNCH_TIMEOUT, "NCCL: deadlock: rank %d's %s has waited %" PRIu64 " s for rank %d",
                     communicator->clique.rank, describe(unfinished->operation->signature).text,
                     settings.timeout_seconds, unfinished->peer);
    if (unfinished || sequence->is_hung) return CUDA_ERROR_NOT_READY;
    write_results(collective);
    stop(sequence);
    return CUDA_SUCCESS;
}

bool sequence_is_wanted(const Sequence *sequence) {
    for (const Handle *handle = NULL; (handle = handle_after(COMMUNICATOR_HANDLE, handle));) {
        const Communicator *communicator = handle->object;
        if (communicator->sequence != sequence || communicator->state >= ABORTED) continue;
        for (int peer = 0; peer < communicator->clique.rank_count; peer++) {
            const Channel *out = channel_of(&communicator->clique, peer, true);
            const Channel *in = channel_of(&communicator->clique, peer, false);
            if (out->receives_started > out->sends_started || in->sends_started > in->receives_started) return true;
        }
    }
    return sequence->is_running;
}
