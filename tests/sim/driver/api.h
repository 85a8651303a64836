// What the files that implement the driver API share.
#pragma once

// The library exports what cuda.h declares, under the versioned names that its macros give, and nothing else.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include "tests/sim/fault.h"

typedef enum Needs { NEEDS_INIT, NEEDS_CONTEXT } Needs;

// Takes the library's lock, and returns why the call cannot go on, if it cannot.
CUresult api_enter(Needs needs, const char *call);
void api_leave(const CUresult *entered);

// Progress is whatever a waiting thread may be waiting for.
void api_note_progress(void);
u64 api_progress(void); // how often it was noted

// Lets other threads in until there is progress, or for a millisecond, since other processes note none.
void api_pause(void);

// Whether the time limit has passed since both the last progress and `start_seconds`.
bool api_is_overdue(double start_seconds);

// Opens a driver call. The lock is held until the call returns, but for pauses.
#define ENTER(needs) ENTER_AS(needs, __func__)
#define ENTER_AS(needs, call)                                                                                          \
    __attribute__((cleanup(api_leave))) const CUresult entered = api_enter(needs, call);                               \
    if (entered) return entered

// Returns from the caller if `call` fails.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult tried = (call);                                                                                       \
        if (tried) return tried;                                                                                       \
    } while (0)

// Every object that the program holds a handle to is listed, so that a stale or invented handle is a fault.
typedef enum HandleKind {
    MODULE_HANDLE,
    STREAM_HANDLE,
    GRAPH_HANDLE,
    EXECUTABLE_HANDLE,
    PINNED_HANDLE,
    EVENT_HANDLE,
    CUBLAS_HANDLE,
    COMMUNICATOR_HANDLE,
} HandleKind;

typedef struct Handle {
    HandleKind kind;
    void *object;
    size_t bytes; // of pinned memory
    void (*destroy)(void *object);
    int device; // set by handle_add
} Handle;

void handle_add(Handle handle);
// Faults unless it is live and of the current device.
CUresult handle_check(HandleKind kind, const void *object, const char *call);
// Faults unless it is live, and makes its device the current one.
CUresult handle_select(HandleKind kind, const void *object, const char *call);
// Checks the handle, and destroys its object.
CUresult handle_destroy(HandleKind kind, void *object, const char *call);
void handles_destroy_all(void); // of the current device

// Iterates over the handles of one kind, on all devices: pass NULL for the first, and get NULL after the last.
const Handle *handle_after(HandleKind kind, const Handle *previous);
