// Streams, and the graphs that are captured from them.
#include "tests/sim/driver/stream.h"

#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/driver/hazards.h"

// A graph is a chain, since capture follows one stream.
struct CUgraph_st {
    Commands commands;
};

struct CUgraphExec_st {
    Commands commands;
};

static Stream *default_streams[MAX_DEVICES];

static bool is_default(const Stream *stream) {
    return stream == default_streams[current_device];
}

CUresult stream_resolve(CUstream handle, Stream **stream, const char *call) {
    *stream = !handle || handle == CU_STREAM_LEGACY ? default_streams[current_device] : handle;
    TRY(handle_check(STREAM_HANDLE, *stream, call));
    if (!(*stream)->enqueueing) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_ILLEGAL_STATE,
                 "%s: %s may not be in the stream until ncclCommGetAsyncError reports success", call,
                 (*stream)->enqueueing->unconfirmed);
}

CUresult stream_reach(const Stream *stream, u64 ticket, bool may_block) {
    CUresult status = may_block ? queue_wait(ticket) : queue_poll(ticket);
    if (status == CUDA_ERROR_NOT_READY) api_pause(); // leaves the core to the peers
    else hazards_clear(stream, ticket);
    return status;
}

static CUresult drain(const Stream *stream) {
    return stream_reach(stream, stream->last_ticket, true);
}

// Waits for the current device's streams other than the default one. Other threads may destroy them meanwhile.
static CUresult drain_created(bool includes_independent) {
    typedef struct {
        const Stream *stream;
        u64 ticket;
    } End;
    ARRAY(End) ends = {0};
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) {
        const Stream *stream = handle->object;
        if (stream->device == current_device && !is_default(stream) && (includes_independent || !stream->independent))
            *APPEND(ends) = (End){stream, stream->last_ticket};
    }
    for (size_t i = 0; i < ends.count; i++) stream_reach(ends.items[i].stream, ends.items[i].ticket, true);
    free(ends.items);
    return fault_status();
}

// The default stream and the streams that are not independent of it wait for each other.
static CUresult drain_predecessors(const Stream *stream) {
    if (is_default(stream)) return drain_created(false);
    return stream->independent ? CUDA_SUCCESS : drain(default_streams[current_device]);
}

CUresult streams_forbid_capture(const char *call) {
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) {
        const Stream *stream = handle->object;
        if (stream->capturing && (stream->device == current_device || stream->captures_globally))
            return fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s: not allowed while a stream is capturing", call);
    }
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream handle, const Command *command) {
    Stream *stream;
    TRY(stream_resolve(handle, &stream, command->call));
    TRY(command_check(command));
    if (stream->capturing) {
        if (command->kind == RECORD)
            return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: events in graphs are not simulated", command->call);
        *APPEND(stream->captured) = command_clone(command);
        return CUDA_SUCCESS;
    }
    if (is_default(stream)) TRY(streams_forbid_capture(command->call));
    TRY(drain_predecessors(stream));
    return queue_add(stream, command);
}

static CUresult finish(CUstream handle, bool may_block, const char *call) {
    Stream *stream;
    TRY(stream_resolve(handle, &stream, call));
    if (stream->capturing || is_default(stream)) TRY(streams_forbid_capture(call));
    TRY(drain_predecessors(stream));
    return stream_reach(stream, stream->last_ticket, may_block);
}

CUresult stream_finish(CUstream handle, const char *call) {
    return finish(handle, true, call);
}

// The default stream comes last, so that an independent stream which counts on it fails.
CUresult streams_finish_all(void) {
    drain_created(true);
    return drain(default_streams[current_device]);
}

static void destroy_stream(void *object) {
    Stream *stream = object;
    hazards_clear(stream, stream->last_ticket);
    commands_clear(&stream->queued);
    commands_clear(&stream->captured);
    free(stream);
}

static Stream *new_stream(void) {
    Stream *stream = allocate(sizeof *stream);
    stream->device = current_device;
    handle_add((Handle){STREAM_HANDLE, stream, .destroy = destroy_stream});
    return stream;
}

void streams_begin_context(void) {
    default_streams[current_device] = new_stream();
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags) {
    ENTER(NEEDS_CONTEXT);
    *phStream = new_stream();
    (*phStream)->independent = Flags & CU_STREAM_NON_BLOCKING;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(STREAM_HANDLE, hStream, __func__));
    TRY(drain(hStream));
    return handle_destroy(STREAM_HANDLE, hStream, __func__);
}

CUresult cuStreamSynchronize(CUstream hStream) {
    ENTER(NEEDS_CONTEXT);
    return stream_finish(hStream, __func__);
}

CUresult cuStreamQuery(CUstream hStream) {
    ENTER(NEEDS_CONTEXT);
    return finish(hStream, false, __func__);
}

// On its own device, every mode is held to the rules of the strictest.
CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_resolve(hStream, &stream, __func__));
    if (is_default(stream) || stream->capturing)
        return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: the stream is the default one, or is already capturing", __func__);
    stream->capturing = true;
    stream->captures_globally = mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
    return CUDA_SUCCESS;
}

// Both kinds of graph are just their commands.
static void destroy_graph(void *commands) {
    commands_clear(commands);
    free(commands);
}

static bool commands_hold(const Commands *commands, const Communicator *communicator) {
    for (size_t i = 0; i < commands->count; i++)
        if (commands->items[i].collective.communicator == communicator) return true;
    return false;
}

bool graphs_hold(const Communicator *communicator) {
    bool is_held = false;
    for (const Handle *handle = NULL; (handle = handle_after(GRAPH_HANDLE, handle));)
        is_held |= commands_hold(handle->object, communicator);
    for (const Handle *handle = NULL; (handle = handle_after(EXECUTABLE_HANDLE, handle));)
        is_held |= commands_hold(handle->object, communicator);
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));)
        is_held |= commands_hold(&((const Stream *)handle->object)->captured, communicator);
    return is_held;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    *phGraph = NULL;
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_resolve(hStream, &stream, __func__));
    if (!stream->capturing) return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: the stream is not capturing", __func__);
    CUgraph graph = *phGraph = allocate(sizeof *graph);
    graph->commands = stream->captured;
    stream->captured = (Commands){0};
    stream->capturing = false;
    if (graph->commands.count) graph->commands.items[0].launch.programmatic = false; // it follows nothing in the graph
    handle_add((Handle){GRAPH_HANDLE, graph, .destroy = destroy_graph});
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph, unsigned long long flags) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(GRAPH_HANDLE, hGraph, __func__));
    if (flags) return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: flags are not simulated", __func__);
    const Commands *commands = &hGraph->commands;
    for (size_t i = 0; i < commands->count; i++) TRY(command_check(&commands->items[i]));
    CUgraphExec executable = *phGraphExec = allocate(sizeof *executable);
    for (size_t i = 0; i < commands->count; i++) *APPEND(executable->commands) = command_clone(&commands->items[i]);
    handle_add((Handle){EXECUTABLE_HANDLE, executable, .destroy = destroy_graph});
    counters_add_graph();
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(EXECUTABLE_HANDLE, hGraphExec, __func__));
    for (size_t i = 0; i < hGraphExec->commands.count; i++) TRY(stream_submit(hStream, &hGraphExec->commands.items[i]));
    counters_add_graph_launch();
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
    ENTER(NEEDS_CONTEXT);
    return handle_destroy(GRAPH_HANDLE, hGraph, __func__);
}

CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
    ENTER(NEEDS_CONTEXT);
    return handle_destroy(EXECUTABLE_HANDLE, hGraphExec, __func__);
}
