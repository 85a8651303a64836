// The operations behind the stand-in for NCCL. They run on the host, in their turn in a stream.
#pragma once

#include "tests/sim/driver/clique.h"

// A message that the running collective sends or receives.
typedef struct Transfer {
    const struct Operation *operation;
    int peer;
    bool is_send, is_done;
    u64 number;  // in its channel
    u8 *message; // once received: the bytes, and then for each whether it was written
} Transfer;

// Collectives that run one at a time, in the order in which the host issued them: usually all those of a device.
typedef struct Sequence {
    u64 id;          // unique among processes
    u64 last_ticket; // of the last that was queued
    u64 started;     // how many have
    bool is_running, is_hung;
    ARRAY(Transfer) transfers;
    VectorClock clock;
} Sequence;

typedef enum CommunicatorState { INITIALIZING, READY, FINALIZED, ABORTED, GONE } CommunicatorState;

// It stays in memory as long as its context, since queued work and graphs may name it.
typedef struct ncclComm {
    Clique clique;
    CommunicatorState state;
    Sequence *sequence, own_sequence;
    CUresult failure; // its asynchronous error
    bool is_blocking;
    const char *unconfirmed; // the call that returned ncclInProgress, until ncclCommGetAsyncError reports its end
    bool has_told_progress;  // ncclCommGetAsyncError has reported ncclInProgress
    double joined_seconds;
    u64 last_ticket;
    u64 captures[OPERATION_KINDS][MAX_MEMBERS]; // by peer
} Communicator;

typedef struct Operation {
    Signature signature;
    int peer;           // of a send or a receive; else 0
    u64 source, target; // a send has no target and a receive no source
    u64 bytes;          // of one rank's part
} Operation;

// The operations of one ncclGroupEnd on one communicator, or a single one. They progress together.
typedef struct Collective {
    Communicator *communicator;
    Operation *operations;
    size_t count;
} Collective;

const char *operation_name(OperationKind kind);
u64 operation_source_bytes(const Operation *operation);
u64 operation_target_bytes(const Operation *operation, int rank_count);

// Gives a new communicator the sequence of its device, or one of its own.
void collectives_add_communicator(Communicator *communicator, bool shares_device);
void collectives_reset_device(void);
void sequence_release(Sequence *sequence);

// Whether INGOT_SIM_NCCL_FAIL names the initialization of the current device.
bool collectives_fail_to_initialize(void);

CUresult collective_check(const Collective *collective);

// Goes as far as the peers allow. CUDA_ERROR_NOT_READY asks to be called again, with the same operations.
CUresult collective_run(const Collective *collective);

// Whether it has begun, or a peer waits for it or for a later one.
bool sequence_is_wanted(const Sequence *sequence);
