#include "tests/sim/driver/queue.h"

#include <pthread.h>
#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/driver/hazards.h"

static u64 last_ticket;
static bool has_progress_thread;

// NULL once the command has run.
static Stream *stream_holding(u64 ticket) {
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) {
        Stream *stream = handle->object;
        for (size_t i = 0; i < stream->queued.count && stream->queued.items[i].ticket <= ticket; i++)
            if (stream->queued.items[i].ticket == ticket) return stream;
    }
    return NULL;
}

bool queue_has_more_after(u64 ticket) {
    const Stream *stream = stream_holding(ticket);
    return stream && stream->last_ticket > ticket;
}

static void drop_first(Commands *commands, size_t count) {
    for (size_t i = 0; i < count; i++) command_release(&commands->items[i]);
    commands->count -= count;
    memmove(commands->items, commands->items + count, commands->count * sizeof *commands->items);
    api_note_progress();
}

// False if a collective has to wait, or after a fault.
static bool advance(u64 ticket) {
    Stream *stream = stream_holding(ticket);
    if (!stream) return true;
    Commands *queued = &stream->queued;
    int caller_device = current_device;
    current_device = stream->device;
    bool has_checked_sources = false, is_done = false;
    while (!is_done && !fault_status()) {
        size_t count = 0; // of commands before the next collective, or else that collective
        if (queued->items->kind == COLLECTIVE) {
            if (!advance(queued->items->previous) || command_run(queued->items, &stream->overlap)) break;
            count = 1;
        } else {
            for (size_t i = 0; !has_checked_sources && i < queued->count && !fault_status(); i++)
                command_check_source(&queued->items[i]);
            has_checked_sources = true;
            for (const Command *command = queued->items;
                 count < queued->count && command->ticket <= ticket && command->kind != COLLECTIVE && !fault_status();
                 count++)
                command_run(command++, &stream->overlap);
        }
        is_done = count && queued->items[count - 1].ticket == ticket;
        drop_first(queued, count);
    }
    stream->overlap = (Overlap){0};
    current_device = caller_device;
    return !fault_status() && is_done;
}

static const Command *first_collective(const Stream *stream) {
    for (size_t i = 0; i < stream->queued.count; i++)
        if (stream->queued.items[i].kind == COLLECTIVE) return &stream->queued.items[i];
    return NULL;
}

// Runs each stream through its next collective if a peer waits for that. False if no stream has one.
static bool serve_peers(void) {
    bool has_collectives = false;
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) {
        const Command *command = first_collective(handle->object);
        has_collectives |= command != NULL;
        if (command && sequence_is_wanted(command->collective.communicator->sequence)) advance(command->ticket);
    }
    return has_collectives;
}

// A rank in another process cannot run this one's streams, so a thread does while they hold collectives.
static void *serve_other_processes(void *unused) {
    const CUresult entered = api_enter(NEEDS_INIT, __func__);
    for (u64 progress = api_progress(); !fault_status() && serve_peers(); progress = api_progress())
        if (progress == api_progress()) api_pause();
    has_progress_thread = false;
    api_leave(&entered);
    return unused;
}

static CUresult add_collective(Command *queued) {
    Communicator *communicator = queued->collective.communicator;
    queued->previous = communicator->sequence->last_ticket;
    communicator->sequence->last_ticket = communicator->last_ticket = queued->ticket;
    api_note_progress();
    if (has_progress_thread || !clique_spans_processes(&communicator->clique)) return CUDA_SUCCESS;
    pthread_t thread;
    if (pthread_create(&thread, NULL, serve_other_processes, NULL))
        return fault(CUDA_ERROR_OPERATING_SYSTEM, "%s: cannot start a thread", queued->call);
    pthread_detach(thread);
    has_progress_thread = true;
    return CUDA_SUCCESS;
}

CUresult queue_add(Stream *stream, const Command *command) {
    Command *queued = APPEND(stream->queued);
    *queued = command_clone(command);
    queued->ticket = stream->last_ticket = ++last_ticket;
    command_note_source(queued);
    TRY(hazards_add(stream, queued));
    return command->kind == COLLECTIVE ? add_collective(queued) : CUDA_SUCCESS;
}

CUresult queue_poll(u64 ticket) {
    while (!advance(ticket) && !fault_status()) {
        u64 progress = api_progress();
        serve_peers();
        if (progress == api_progress() && !fault_status()) return CUDA_ERROR_NOT_READY;
    }
    return fault_status();
}

CUresult queue_wait(u64 ticket) {
    CUresult status;
    while ((status = queue_poll(ticket)) == CUDA_ERROR_NOT_READY) api_pause();
    return status;
}
