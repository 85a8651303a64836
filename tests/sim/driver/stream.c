// Streams, and the graphs that are captured from them.
#include "tests/sim/driver/stream.h"

#include <stdlib.h>

typedef struct CUstream_st {
    Commands queued, captured;
    bool capturing;
    bool independent; // of the default stream
    Overlap overlap;
} Stream;

// A graph is a chain, since capture follows one stream.
struct CUgraph_st {
    Commands commands;
};

struct CUgraphExec_st {
    Commands commands;
};

static Stream default_stream;

static CUresult resolve(CUstream handle, Stream **stream, const char *call) {
    bool is_default = !handle || handle == CU_STREAM_LEGACY;
    *stream = is_default ? &default_stream : handle;
    return is_default ? CUDA_SUCCESS : handle_check(STREAM_HANDLE, handle, call);
}

static CUresult run_first(Stream *stream, size_t count) {
    Commands *queued = &stream->queued;
    for (size_t i = 0; i < queued->count && !fault_status(); i++) command_check_source(&queued->items[i]);
    for (size_t i = 0; i < count && !fault_status(); i++) command_run(&queued->items[i], &stream->overlap);
    Commands rest = {0};
    for (size_t i = count; i < queued->count; i++) *APPEND(rest) = command_clone(&queued->items[i]);
    commands_clear(queued);
    *queued = rest;
    stream->overlap = (Overlap){0};
    return fault_status();
}

static CUresult drain(Stream *stream) {
    return run_first(stream, stream->queued.count);
}

// The default stream and the streams that are not independent of it wait for each other.
static CUresult drain_predecessors(const Stream *stream) {
    if (stream != &default_stream) return stream->independent ? CUDA_SUCCESS : drain(&default_stream);
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));)
        if (!((Stream *)handle->object)->independent) TRY(drain(handle->object));
    return CUDA_SUCCESS;
}

CUresult streams_forbid_capture(const char *call) {
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));)
        if (((const Stream *)handle->object)->capturing)
            return fault(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "%s: not allowed while a stream is capturing", call);
    return CUDA_SUCCESS;
}

CUresult stream_submit(CUstream handle, const Command *command) {
    Stream *stream;
    TRY(resolve(handle, &stream, command->call));
    TRY(command_check(command));
    if (stream->capturing) {
        if (command->kind == RECORD)
            return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: events in graphs are not simulated", command->call);
        *APPEND(stream->captured) = command_clone(command);
        return CUDA_SUCCESS;
    }
    if (stream == &default_stream) TRY(streams_forbid_capture(command->call));
    TRY(drain_predecessors(stream));
    Command *queued = APPEND(stream->queued);
    *queued = command_clone(command);
    command_note_source(queued);
    return CUDA_SUCCESS;
}

CUresult stream_finish(CUstream handle, const char *call) {
    Stream *stream;
    TRY(resolve(handle, &stream, call));
    if (stream->capturing || stream == &default_stream) TRY(streams_forbid_capture(call));
    TRY(drain_predecessors(stream));
    return drain(stream);
}

// The default stream comes last, so that an independent stream which counts on it fails.
CUresult streams_finish_all(void) {
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) drain(handle->object);
    return drain(&default_stream);
}

static CUresult reach(Stream *stream, CUevent event) {
    const Commands *queued = &stream->queued;
    size_t count = queued->count;
    while (count && !(queued->items[count - 1].kind == RECORD && queued->items[count - 1].event == event)) count--;
    if (!count) return CUDA_SUCCESS;
    if (count < queued->count) counters_add_overlapped_wait();
    return run_first(stream, count);
}

CUresult streams_reach(CUevent event) {
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));)
        TRY(reach(handle->object, event));
    return reach(&default_stream, event);
}

static void destroy_stream(void *object) {
    Stream *stream = object;
    commands_clear(&stream->queued);
    commands_clear(&stream->captured);
    free(stream);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned int Flags) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream = *phStream = allocate(sizeof *stream);
    stream->independent = Flags & CU_STREAM_NON_BLOCKING;
    handle_add((Handle){STREAM_HANDLE, stream, .destroy = destroy_stream});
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

// Every mode is held to the rules of the strictest.
CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
    ENTER(NEEDS_CONTEXT);
    (void)mode;
    Stream *stream;
    TRY(resolve(hStream, &stream, __func__));
    if (stream == &default_stream || stream->capturing)
        return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: the stream is the default one, or is already capturing", __func__);
    stream->capturing = true;
    return CUDA_SUCCESS;
}

// Both kinds of graph are just their commands.
static void destroy_graph(void *commands) {
    commands_clear(commands);
    free(commands);
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
    *phGraph = NULL;
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(resolve(hStream, &stream, __func__));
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
