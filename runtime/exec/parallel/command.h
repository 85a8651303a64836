// The messages on CHANNEL_COMMANDS. All ranks run one executable, so they agree on these structs.
//
// A message from rank 0 is a RankCommand and then its payload. An empty one dismisses the rank.
#pragma once

#include "runtime/exec/backend.h"

// Those after RANK_LOAD need a loaded model, and those after RANK_CLOSE an open session.
typedef enum RankCommandKind {
    RANK_FIND_GPU, // may be refused, as may RANK_KEEP and RANK_OPEN
    RANK_LOAD,     // the payload is the instruction set's name with its zero byte, or nothing
    RANK_UNLOAD,
    RANK_FREE_BYTES,
    RANK_KEEP, // the payload is this rank's block
    RANK_DISCARD,
    RANK_OPEN,
    RANK_CLOSE,
    RANK_WRITE, // the payload goes into REGION_EMBEDDINGS
    RANK_STEP,  // the payload is the rows, outputs, spans and page entries
    RANK_COPY_STATE,
    RANK_READ_WEIGHTS,
    RANK_PROFILE,
} RankCommandKind;

typedef struct StepCounts {
    int rows, outputs, spans, entries;
} StepCounts;

typedef struct StateCopy {
    Region region;
    int to, from;
} StateCopy;

typedef struct RankCommand {
    RankCommandKind kind;
    bool wants_reply;
    uintptr_t id; // of a session or a kept block, and never 0. A row has its block's in place of `adapter`
    union {
        DeviceChoice choice;
        SessionLimits limits;
        uint64_t offset;
        StepCounts counts;
        StateCopy copy;
        KernelTime *times; // in rank 0's memory
    };
} RankCommand;

static inline bool message_is_step(ByteView message) {
    return ((const RankCommand *)message.bytes)->kind == RANK_STEP;
}

typedef struct RankReply {
    Error refusal; // empty if there is none
    uint64_t bytes;
    double upload_seconds;
    char device_name[sizeof(Model){0}.device_name];
} RankReply;
