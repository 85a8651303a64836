// Events. Their clock is the host's: it tells how long the simulator took, and nothing of a GPU.
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "tests/sim/driver/stream.h"

struct CUevent_st {
    bool is_untimed, is_pending;
    const Stream *stream; // these two are of its last record
    u64 ticket;
    double seconds;
};

void event_reach(CUevent event, u64 ticket) {
    for (const Handle *handle = NULL; (handle = handle_after(EVENT_HANDLE, handle));) {
        if (handle->object != event || event->ticket != ticket) continue;
        event->is_pending = false;
        event->seconds = clock_seconds();
    }
}

CUresult cuEventCreate(CUevent *phEvent, unsigned int Flags) {
    ENTER(NEEDS_CONTEXT);
    if (Flags & ~CU_EVENT_DISABLE_TIMING)
        return decline(CUDA_ERROR_NOT_SUPPORTED, "%s: these flags are not simulated", __func__);
    *phEvent = allocate(sizeof **phEvent);
    (*phEvent)->is_untimed = Flags;
    handle_add((Handle){EVENT_HANDLE, *phEvent, .destroy = free});
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent) {
    ENTER(NEEDS_CONTEXT);
    return handle_destroy(EVENT_HANDLE, hEvent, __func__);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    ENTER(NEEDS_CONTEXT);
    Stream *stream;
    TRY(stream_resolve(hStream, &stream, __func__));
    TRY(stream_submit(stream, &(Command){RECORD, __func__, .event = hEvent}));
    hEvent->is_pending = true;
    hEvent->stream = stream;
    hEvent->ticket = stream->last_ticket;
    return CUDA_SUCCESS;
}

CUresult cuEventSynchronize(CUevent hEvent) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(EVENT_HANDLE, hEvent, __func__));
    if (queue_has_more_after(hEvent->ticket)) counters_add_overlapped_wait();
    return stream_reach(hEvent->stream, hEvent->ticket, true);
}

CUresult cuEventQuery(CUevent hEvent) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(EVENT_HANDLE, hEvent, __func__));
    return stream_reach(hEvent->stream, hEvent->ticket, false);
}

// The first version, which every driver has, though later headers declare only the second.
#undef cuEventElapsedTime
__attribute__((visibility("default"))) CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd) {
    ENTER(NEEDS_CONTEXT);
    TRY(handle_check(EVENT_HANDLE, hStart, __func__));
    TRY(handle_check(EVENT_HANDLE, hEnd, __func__));
    if (!hStart->ticket || !hEnd->ticket)
        return decline(CUDA_ERROR_INVALID_HANDLE, "%s: an event was never recorded", __func__);
    if (hStart->is_untimed || hEnd->is_untimed)
        return decline(CUDA_ERROR_INVALID_HANDLE, "%s: an event keeps no time", __func__);
    if (hStart->is_pending || hEnd->is_pending)
        return decline(CUDA_ERROR_NOT_READY, "%s: the host has not waited for an event", __func__);
    *pMilliseconds = (hEnd->seconds - hStart->seconds) * 1e3;
    return CUDA_SUCCESS;
}
