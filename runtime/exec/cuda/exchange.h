// How one rank's GPU exchanges float32 values with the others': by NCCL, or by copies if all share one card.
// Each call puts its work on the rank's stream. After a failure, all ranks have been told.
#pragma once

#include "runtime/exec/cuda/gpu.h"
#include "runtime/exec/parallel/transport.h"

typedef struct Transfer {
    DevicePointer values;
    size_t count;
    int peer;
} Transfer;

typedef struct Exchange Exchange;

struct Exchange {
    // Over the rank's group. The first fills [ranks][count]. The second is NULL if there is no quicker way than that.
    bool (*all_gather)(Exchange *exchange, DevicePointer input, DevicePointer result, size_t count, Error *error);
    bool (*all_reduce)(Exchange *exchange, DevicePointer input, DevicePointer result, size_t count, Error *error);

    // Sends, or receives, which may run at once.
    bool (*transfer)(Exchange *exchange, CollectiveKind kind, const Transfer *transfers, int count, Error *error);

    // From here to the next `check`, too long a time is a failure. NULL if no wait can be ended.
    void (*begin_wait)(Exchange *exchange);

    // Fails if what the stream has finished may be wrong, because this rank or another has failed.
    bool (*check)(Exchange *exchange, Error *error);

    // The stream has finished, and its graphs are destroyed.
    void (*close)(Exchange *exchange);
};

// All ranks call one of these together.
Exchange *nccl_exchange_open(const Gpu *gpu, Transport *transport, int group_size, Error *error);
Exchange *copy_exchange_open(const Gpu *gpu, Transport *transport, int group_size, Error *error);
