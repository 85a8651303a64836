// The part of NCCL that ranks use, declared and loaded as the driver is (driver.h).
#pragma once

#include "runtime/exec/cuda/driver.h"

typedef struct ncclComm *Communicator;

// 10000 * major + 100 * minor. Before it, a non-blocking call stays in its thread's state until the next call on the
// same communicator, so one thread cannot use two in turn. Since then ncclCommGetAsyncError clears that state.
enum { LEAST_NCCL = 22600 };

enum {
    CALL_IN_PROGRESS = 7,
    ELEMENTS_F32 = 7,
    REDUCE_BY_SUM = 0,
};

typedef struct CommunicatorId {
    char opaque[128];
} CommunicatorId;

// The start of ncclConfig_t. NCCL reads `size` bytes, and takes defaults for what `version` did not have.
typedef struct CommunicatorConfig {
    size_t size;
    unsigned magic, version;
    int blocking, cluster_size;
} CommunicatorConfig;

#define NON_BLOCKING_CONFIG                                                                                            \
    { sizeof(CommunicatorConfig), 0xcafebeef, 21400, false, INT32_MIN }

// Each function's name without "nccl", and its parameters. All return 0 on success.
#define NCCL_FUNCTIONS(X)                                                                                              \
    X(GetVersion, int *)                                                                                               \
    X(GetUniqueId, CommunicatorId *)                                                                                   \
    X(CommInitRankConfig, Communicator *, int, CommunicatorId, int, CommunicatorConfig *)                              \
    X(CommGetAsyncError, Communicator, unsigned *)                                                                     \
    X(CommFinalize, Communicator)                                                                                      \
    X(CommDestroy, Communicator)                                                                                       \
    X(CommAbort, Communicator)                                                                                         \
    X(GroupStart, void)                                                                                                \
    X(GroupEnd, void)                                                                                                  \
    X(AllGather, const void *, void *, size_t, unsigned, Communicator, Stream)                                         \
    X(AllReduce, const void *, void *, size_t, unsigned, unsigned, Communicator, Stream)                               \
    X(Send, const void *, size_t, unsigned, int, Communicator, Stream)                                                 \
    X(Recv, void *, size_t, unsigned, int, Communicator, Stream)

typedef struct Nccl {
#define DECLARE(name, ...) unsigned (*(name))(__VA_ARGS__);
    NCCL_FUNCTIONS(DECLARE)
#undef DECLARE
    const char *(*GetErrorString)(unsigned);
    const char *(*GetLastError)(Communicator);
} Nccl;

// It stays loaded.
bool nccl_load(Nccl *nccl, int driver_version, Error *error);

// CALL_IN_PROGRESS is no failure.
bool nccl_check(const Nccl *nccl, unsigned status, const char *what, Error *error);

#define NCCL(nccl, error, name, ...) nccl_check((nccl), (nccl)->name(__VA_ARGS__), "nccl" #name, (error))
