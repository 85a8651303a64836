// A stand-in for the part of NCCL that ingot uses, on the real header. It shares the simulator's streams, so the same
// file serves as libnccl.so.2.
#include "tests/sim/driver/stream.h"

#pragma GCC visibility push(default)
#include <nccl.h>
#pragma GCC visibility pop

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "tests/sim/card.h"

enum { FIRST_VERSION_TO_SHARE_A_DEVICE = NCCL_VERSION(2, 30, 0) };

_Static_assert(sizeof(CliqueId) <= sizeof(ncclUniqueId), "an id holds a CliqueId");

// What a group has asked of one communicator. A call outside any group is a group of its own.
typedef struct Request {
    Communicator *communicator;
    const char *call; // the last
    CUstream stream;
    ARRAY(Operation) operations;
} Request;

static _Thread_local int group_depth;
static _Thread_local ARRAY(Request) requests;
static _Atomic(const char *) last_error = "";

static ncclResult_t result_of(CUresult status) {
    switch (status) {
    case CUDA_SUCCESS: return ncclSuccess;
    case CUDA_ERROR_NOT_READY: return ncclInProgress;
    case CUDA_ERROR_INVALID_VALUE:
    case CUDA_ERROR_INVALID_HANDLE: return ncclInvalidArgument;
    case CUDA_ERROR_ILLEGAL_STATE: return ncclInvalidUsage;
    case CUDA_ERROR_OPERATING_SYSTEM: return ncclSystemError;
    default: return ncclUnhandledCudaError;
    }
}

const char *ncclGetErrorString(ncclResult_t result) {
    switch (result) {
    case ncclSuccess: return "no error";
    case ncclInProgress: return "not finished yet";
    case ncclInvalidArgument: return "invalid argument";
    case ncclInvalidUsage: return "invalid usage";
    case ncclSystemError: return "system error";
    default: return "CUDA error";
    }
}

const char *ncclGetLastError(ncclComm_t comm) {
    (void)comm;
    return last_error;
}

ncclResult_t ncclGetVersion(int *version) {
    *version = settings_nccl_version(NCCL_VERSION_CODE);
    return *version ? ncclSuccess : ncclInvalidArgument;
}

// Threads

// A thread holds a communicator from before it waits for the library's lock until its call or its group ends.
typedef struct Hold {
    const Communicator *communicator;
    pthread_t thread;
} Hold;

static pthread_mutex_t holds_lock = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(Hold) holds;

// False if another thread holds it.
static bool hold(const Communicator *communicator) {
    pthread_mutex_lock(&holds_lock);
    bool is_free = true;
    for (size_t i = 0; i < holds.count; i++)
        is_free &= holds.items[i].communicator != communicator || pthread_equal(holds.items[i].thread, pthread_self());
    *APPEND(holds) = (Hold){communicator, pthread_self()};
    pthread_mutex_unlock(&holds_lock);
    return is_free;
}

static void release_holds(void) {
    pthread_mutex_lock(&holds_lock);
    for (size_t i = holds.count; i--;)
        if (pthread_equal(holds.items[i].thread, pthread_self())) holds.items[i] = holds.items[--holds.count];
    if (!holds.count) free(holds.items), memset(&holds, 0, sizeof holds);
    pthread_mutex_unlock(&holds_lock);
}

// Makes the communicator's device the current one.
static CUresult open_communicator(const Communicator *communicator, bool is_held, const char *call) {
    TRY(handle_select(COMMUNICATOR_HANDLE, communicator, call));
    if (communicator->state >= ABORTED)
        return fault(CUDA_ERROR_INVALID_HANDLE, "%s: the communicator was aborted or destroyed", call);
    if (is_held) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: another thread is using rank %d's communicator", call,
                 communicator->clique.rank);
}

// Opens a call on a communicator.
#define ENTER_WITH(communicator, call)                                                                                 \
    bool is_held = hold(communicator);                                                                                 \
    ENTER_AS(NEEDS_INIT, call);                                                                                        \
    TRY(open_communicator(communicator, is_held, call))

static CUresult check_confirmed(const Communicator *communicator, const char *call) {
    if (!communicator->unconfirmed) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: %s is in progress until ncclCommGetAsyncError reports its end", call,
                 communicator->unconfirmed);
}

// Ending what is in progress

static CUresult fail(Communicator *communicator, CUresult status, const char *message) {
    last_error = message;
    return communicator->failure = status;
}

static bool may_share_device(void) {
    const char *is_enabled = getenv("NCCL_MULTI_RANK_GPU_ENABLE");
    return is_enabled && !strcmp(is_enabled, "1") &&
           settings_nccl_version(NCCL_VERSION_CODE) >= FIRST_VERSION_TO_SHARE_A_DEVICE;
}

static CUresult poll_initialization(Communicator *communicator) {
    int absent = clique_absent_rank(&communicator->clique);
    if (absent >= 0 && api_is_overdue(communicator->joined_seconds))
        return fault(CUDA_ERROR_LAUNCH_TIMEOUT, "NCCL: deadlock: rank %d has waited %" PRIu64 " s for rank %d to join",
                     communicator->clique.rank, settings.timeout_seconds, absent);
    if (absent >= 0) return CUDA_ERROR_NOT_READY;
    bool shares_device = clique_rank_on_same_device(&communicator->clique) >= 0;
    if (shares_device && !may_share_device())
        return fail(communicator, CUDA_ERROR_ILLEGAL_STATE, "two ranks of a communicator are on one GPU");
    collectives_add_communicator(communicator, shares_device);
    communicator->state = READY;
    return CUDA_SUCCESS;
}

static CUresult poll_communicator(Communicator *communicator) {
    TRY(fault_status());
    if (communicator->failure == CUDA_ERROR_OPERATING_SYSTEM) last_error = "INGOT_SIM_NCCL_FAIL made this rank fail";
    TRY(communicator->failure);
    if (communicator->state == INITIALIZING) return poll_initialization(communicator);
    return communicator->state == FINALIZED ? queue_poll(communicator->last_ticket) : CUDA_SUCCESS;
}

static void confirm(Communicator *communicator) {
    communicator->unconfirmed = NULL;
    for (const Handle *handle = NULL; (handle = handle_after(STREAM_HANDLE, handle));) {
        Stream *stream = handle->object;
        if (stream->enqueueing == communicator) stream->enqueueing = NULL;
    }
}

// The first answer is always "in progress", so that a host which asks only once fails.
static CUresult get_async_error(Communicator *communicator, ncclResult_t *error, const char *call) {
    ENTER_WITH(communicator, call);
    bool is_first = communicator->unconfirmed && !communicator->has_told_progress;
    communicator->has_told_progress |= is_first;
    CUresult status = is_first ? CUDA_ERROR_NOT_READY : poll_communicator(communicator);
    if (status != CUDA_ERROR_NOT_READY) confirm(communicator);
    else if (!is_first) api_pause(); // leaves the core to the peers
    *error = result_of(status);
    return CUDA_SUCCESS;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
    CUresult status = get_async_error(comm, asyncError, __func__);
    if (!group_depth) release_holds();
    return result_of(status);
}

// Groups

static Request *request_for(Communicator *communicator, const char *call) {
    Request *request = requests.items;
    while (request < requests.items + requests.count && request->communicator != communicator) request++;
    if (request == requests.items + requests.count) {
        request = APPEND(requests);
        *request = (Request){.communicator = communicator};
    }
    request->call = call;
    return request;
}

static CUresult enqueue(Request *request) {
    Communicator *communicator = request->communicator;
    TRY(handle_select(COMMUNICATOR_HANDLE, communicator, request->call));
    TRY(stream_resolve(request->stream, &request->stream, request->call));
    for (size_t i = 0; request->stream->capturing && i < request->operations.count; i++) {
        Operation *operation = &request->operations.items[i];
        operation->signature.capture = ++communicator->captures[operation->signature.kind][operation->peer];
    }
    Collective collective = {communicator, request->operations.items, request->operations.count};
    return stream_submit(request->stream, &(Command){COLLECTIVE, request->call, .collective = collective});
}

// As in NCCL, an abort ends the collectives at once but returns only when their graphs are gone.
static CUresult outlive_graphs(const Communicator *communicator, const char *call) {
    for (double start = clock_seconds(); graphs_hold(communicator) && !fault_status(); api_pause())
        if (api_is_overdue(start))
            return fault(CUDA_ERROR_LAUNCH_TIMEOUT,
                         "%s: deadlock: it has waited %" PRIu64 " s for the communicator's graphs to be destroyed",
                         call, settings.timeout_seconds);
    return CUDA_SUCCESS;
}

static CUresult complete(const Request *request) {
    Communicator *communicator = request->communicator;
    TRY(handle_select(COMMUNICATOR_HANDLE, communicator, request->call));
    if (communicator->state == ABORTED) return outlive_graphs(communicator, request->call);
    if (communicator->is_blocking) {
        CUresult status;
        while ((status = poll_communicator(communicator)) == CUDA_ERROR_NOT_READY) api_pause();
        return status;
    }
    communicator->unconfirmed = request->call;
    if (request->operations.count) request->stream->enqueueing = communicator;
    return CUDA_ERROR_NOT_READY;
}

static CUresult run_requests(const char *call) {
    ENTER_AS(NEEDS_INIT, call);
    for (size_t i = 0; i < requests.count; i++)
        if (requests.items[i].operations.count) TRY(enqueue(&requests.items[i]));
    CUresult result = CUDA_SUCCESS;
    for (size_t i = 0; i < requests.count; i++) {
        CUresult status = complete(&requests.items[i]);
        if (status && (!result || result == CUDA_ERROR_NOT_READY)) result = status;
    }
    return result;
}

// Ends a call that has had `status` so far, and with it the group, unless one is open.
static ncclResult_t end_call(CUresult status, const char *call) {
    if (group_depth) return result_of(status);
    if (!status && requests.count) status = run_requests(call);
    for (size_t i = 0; i < requests.count; i++) free(requests.items[i].operations.items);
    free(requests.items);
    memset(&requests, 0, sizeof requests);
    release_holds();
    return result_of(status);
}

ncclResult_t ncclGroupStart(void) {
    group_depth++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd(void) {
    if (!group_depth) return result_of(fault(CUDA_ERROR_ILLEGAL_STATE, "%s: this thread has no open group", __func__));
    group_depth--;
    return end_call(CUDA_SUCCESS, __func__);
}

// Communicators

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
    CliqueId id = {0};
    CUresult status = clique_create(&id, __func__);
    memcpy(memset(uniqueId, 0, sizeof *uniqueId), &id, sizeof id);
    return result_of(status);
}

static void destroy_communicator(void *object) {
    Communicator *communicator = object;
    sequence_release(&communicator->own_sequence);
    clique_close(&communicator->clique);
    free(communicator);
}

// A program may pass the shorter configuration of an older header.
static CUresult read_config(const ncclConfig_t *given, bool *is_blocking, const char *call) {
    const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
    ncclConfig_t config = defaults;
    if (given) memcpy(&config, given, given->size < sizeof config ? given->size : sizeof config);
    if ((given && given->size < offsetof(ncclConfig_t, blocking)) || config.magic != defaults.magic ||
        (config.blocking != NCCL_CONFIG_UNDEF_INT && (unsigned)config.blocking > 1))
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: the configuration is not from NCCL_CONFIG_INITIALIZER", call);
    *is_blocking = config.blocking;
    return CUDA_SUCCESS;
}

static CUresult initialize(Communicator **result, int rank_count, CliqueId id, int rank, const ncclConfig_t *config,
                           const char *call) {
    *result = NULL;
    ENTER_AS(NEEDS_CONTEXT, call);
    TRY(streams_forbid_capture(call));
    bool is_blocking = true;
    Clique clique;
    TRY(read_config(config, &is_blocking, call));
    TRY(clique_join(&clique, id, rank, rank_count, call));
    Communicator *communicator = *result = allocate(sizeof *communicator);
    communicator->clique = clique;
    communicator->is_blocking = is_blocking;
    communicator->joined_seconds = clock_seconds();
    if (collectives_fail_to_initialize()) communicator->failure = CUDA_ERROR_OPERATING_SYSTEM;
    else clique_announce(&clique, PRESENT);
    handle_add((Handle){COMMUNICATOR_HANDLE, communicator, .destroy = destroy_communicator});
    request_for(communicator, call);
    api_note_progress();
    return CUDA_SUCCESS;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t *config) {
    CliqueId id;
    memcpy(&id, &commId, sizeof id);
    return end_call(initialize(comm, nranks, id, rank, config, __func__), __func__);
}

static CUresult check_idle(const Communicator *communicator, const char *call) {
    TRY(check_confirmed(communicator, call));
    if (fault_status() || !graphs_hold(communicator)) return CUDA_SUCCESS;
    return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: deadlock: it would wait for the communicator's graphs to be destroyed",
                 call);
}

static CUresult finalize(Communicator *communicator, const char *call) {
    ENTER_WITH(communicator, call);
    TRY(check_idle(communicator, call));
    TRY(poll_communicator(communicator));
    communicator->state = FINALIZED;
    request_for(communicator, call);
    return CUDA_SUCCESS;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
    return end_call(finalize(comm, __func__), __func__);
}

static CUresult destroy(Communicator *communicator, const char *call) {
    ENTER_WITH(communicator, call);
    TRY(check_idle(communicator, call));
    TRY(communicator->failure);
    TRY(queue_wait(communicator->last_ticket));
    communicator->state = GONE;
    clique_announce(&communicator->clique, DESTROYED);
    return CUDA_SUCCESS;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
    return comm ? end_call(destroy(comm, __func__), __func__) : ncclSuccess;
}

// The peers get no error, which NCCL does not promise them: they wait until they abort too.
static CUresult abort_communicator(Communicator *communicator, const char *call) {
    ENTER_WITH(communicator, call);
    confirm(communicator);
    if (communicator->state != INITIALIZING) clique_announce(&communicator->clique, ABANDONED);
    communicator->state = ABORTED;
    request_for(communicator, call);
    api_note_progress();
    return CUDA_SUCCESS;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
    return comm ? end_call(abort_communicator(comm, __func__), __func__) : ncclSuccess;
}

// Operations

static CUresult set_type(Operation *operation, ncclDataType_t type, const char *call) {
#define TYPE(name, bytes) [name] = { #name, bytes }
    static const struct {
        const char *name;
        u64 bytes;
    } types[] = {TYPE(ncclInt8, 1),    TYPE(ncclUint8, 1),   TYPE(ncclInt32, 4),   TYPE(ncclUint32, 4),
                 TYPE(ncclInt64, 8),   TYPE(ncclUint64, 8),  TYPE(ncclFloat16, 2), TYPE(ncclFloat32, 4),
                 TYPE(ncclFloat64, 8), TYPE(ncclBfloat16, 2)};
    if ((size_t)type >= COUNT_OF(types) || operation->signature.count > INT32_MAX)
        return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: this type or size is not simulated", call);
    snprintf(operation->signature.type, sizeof operation->signature.type, "%s", types[type].name);
    operation->bytes = operation->signature.count * types[type].bytes;
    return CUDA_SUCCESS;
}

static CUresult add_operation(Communicator *communicator, Operation operation, ncclDataType_t type, CUstream stream) {
    const char *call = operation_name(operation.signature.kind);
    ENTER_WITH(communicator, call);
    TRY(check_confirmed(communicator, call));
    TRY(fault_status());
    TRY(communicator->failure);
    if (communicator->state != READY)
        return fault(CUDA_ERROR_ILLEGAL_STATE, "%s: the communicator is not initialized yet, or is finalized", call);
    if (operation.peer < 0 || operation.peer >= communicator->clique.rank_count)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: there is no rank %d of %d", call, operation.peer,
                     communicator->clique.rank_count);
    TRY(set_type(&operation, type, call));
    Request *request = request_for(communicator, call);
    if (request->operations.count && request->stream != stream)
        return fault(CUDA_ERROR_NOT_SUPPORTED, "%s: a group on several streams is not simulated", call);
    request->stream = stream;
    *APPEND(request->operations) = operation;
    return CUDA_SUCCESS;
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
    if (datatype != ncclFloat32 || op != ncclSum)
        return result_of(fault(CUDA_ERROR_NOT_SUPPORTED, "%s: only sums of ncclFloat32 are simulated", __func__));
    Operation operation = {{ALL_REDUCE, .count = count}, .source = (u64)sendbuff, .target = (u64)recvbuff};
    return end_call(add_operation(comm, operation, datatype, stream), __func__);
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
    Operation operation = {{ALL_GATHER, .count = sendcount}, .source = (u64)sendbuff, .target = (u64)recvbuff};
    return end_call(add_operation(comm, operation, datatype, stream), __func__);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    Operation operation = {{SEND, .count = count}, .peer = peer, .source = (u64)sendbuff};
    return end_call(add_operation(comm, operation, datatype, stream), __func__);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
    Operation operation = {{RECEIVE, .count = count}, .peer = peer, .target = (u64)recvbuff};
    return end_call(add_operation(comm, operation, datatype, stream), __func__);
}
