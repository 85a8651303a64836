#include <stdlib.h>

#include "tests/sim/card.h"
#include "tests/sim/driver/api.h"

static const char *const kind_names[] = {
    "module", "stream", "graph", "executable graph", "pinned allocation", "event", "handle of cuBLAS", "communicator"};

static ARRAY(Handle) handles;

void handle_add(Handle handle) {
    handle.device = current_device;
    *APPEND(handles) = handle;
}

const Handle *handle_after(HandleKind kind, const Handle *previous) {
    for (size_t i = previous ? previous - handles.items + 1 : 0; i < handles.count; i++)
        if (handles.items[i].kind == kind) return &handles.items[i];
    return NULL;
}

static Handle *find(HandleKind kind, const void *object, const char *call) {
    for (size_t i = 0; i < handles.count; i++)
        if (handles.items[i].kind == kind && handles.items[i].object == object) return &handles.items[i];
    fault(CUDA_ERROR_INVALID_HANDLE, "%s: %p is not a live %s", call, object, kind_names[kind]);
    return NULL;
}

static Handle *find_own(HandleKind kind, const void *object, const char *call) {
    Handle *handle = find(kind, object, call);
    if (!handle || handle->device == current_device) return handle;
    fault(CUDA_ERROR_INVALID_HANDLE, "%s: the %s is of device %d, used on device %d", call, kind_names[kind],
          handle->device, current_device);
    return NULL;
}

CUresult handle_check(HandleKind kind, const void *object, const char *call) {
    return find_own(kind, object, call) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE;
}

CUresult handle_select(HandleKind kind, const void *object, const char *call) {
    const Handle *handle = find(kind, object, call);
    if (!handle) return CUDA_ERROR_INVALID_HANDLE;
    current_device = handle->device;
    return CUDA_SUCCESS;
}

CUresult handle_destroy(HandleKind kind, void *object, const char *call) {
    Handle *handle = find_own(kind, object, call);
    if (!handle) return CUDA_ERROR_INVALID_HANDLE;
    handle->destroy(object);
    *handle = handles.items[--handles.count];
    return CUDA_SUCCESS;
}

void handles_destroy_all(void) {
    size_t kept = 0;
    for (size_t i = 0; i < handles.count; i++) {
        if (handles.items[i].device == current_device) handles.items[i].destroy(handles.items[i].object);
        else handles.items[kept++] = handles.items[i];
    }
    handles.count = kept;
    if (kept) return;
    free(handles.items);
    memset(&handles, 0, sizeof handles);
}
