// A piece of work for the device, as a stream queues it and a graph holds it.
#pragma once

#include "tests/sim/driver/api.h"
#include "tests/sim/driver/collective.h"
#include "tests/sim/launch.h"

typedef enum CommandKind { LAUNCH, UPLOAD, DOWNLOAD, DEVICE_COPY, FILL, RECORD, GEMM, COLLECTIVE } CommandKind;

// `rows` rows of `width` elements, `stride` apart.
typedef struct Strided {
    u64 address, rows, width, stride;
} Strided;

static inline u64 strided_bytes(Strided matrix, u64 element_bytes) {
    return ((matrix.rows - 1) * matrix.stride + matrix.width) * element_bytes;
}

// In float32, results[i][j] = the sum over k of inputs[i][k] * weights[j][k].
typedef struct Gemm {
    Strided weights, inputs, results;
    bool is_bfloat; // or else f16
} Gemm;

// A buffer of a collective that the host has not waited for. See hazards.h.
typedef struct Hazard {
    const char *call;
    u64 address, bytes;
    bool is_written;
    const void *stream;
    u64 ticket;
} Hazard;

typedef ARRAY(Hazard) Hazards;

typedef struct Command {
    CommandKind kind;
    const char *call; // the driver function that asked for it
    Launch launch;    // owns its parameters
    u64 target, source, bytes;
    bool pinned;                // the host side of a copy is
    u64 source_hash;            // of a pinned upload, when it was queued
    u32 element, element_bytes; // of a fill
    CUevent event;              // to record
    Gemm gemm;
    Collective collective; // owns its operations

    // Once it is queued.
    u64 ticket;
    u64 previous;    // the ticket of the collective that a collective follows
    Hazards hazards; // of a launch
} Command;

typedef ARRAY(Command) Commands;

// Faults unless all that the command names exists now.
CUresult command_check(const Command *command);
// Only a collective may return CUDA_ERROR_NOT_READY.
CUresult command_run(const Command *command, Overlap *overlap);

Command command_clone(const Command *command);
void command_release(Command *command);
void commands_clear(Commands *commands);

// A pinned upload reads its source when the device gets to it, so the host must leave it alone until then.
void command_note_source(Command *command);
CUresult command_check_source(const Command *command);

// The stream has come to a record of `event`, which may be gone by now.
void event_reach(CUevent event, u64 ticket);

// gemm.c
CUresult gemm_check(const Gemm *gemm, const char *call);
void gemm_run(const Gemm *gemm);

// The pinned allocation that `pointer` is in, or NULL.
const Handle *pinned_allocation(u64 pointer);
CUresult kernel_check(const Kernel *kernel, const char *call);
