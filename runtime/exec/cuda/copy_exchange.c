// Thread ranks on one card, which can read each other's memory. A rank waits for its stream and offers an address. Its
// peer copies from there, waits for the copy, and answers. That is slow and fits no graph, but it needs no NCCL.
#include <stdlib.h>

#include "runtime/exec/cuda/exchange.h"

typedef struct CopyExchange {
    Exchange base;
    const Gpu *gpu;
    Transport *transport;
    int group_size;
} CopyExchange;

static bool finish_stream(const CopyExchange *self, Error *error) {
    return CUDA(&self->gpu->driver, error, StreamSynchronize, self->gpu->stream);
}

static bool copy(const CopyExchange *self, DevicePointer to, DevicePointer from, size_t count, Error *error) {
    return CUDA(&self->gpu->driver, error, MemcpyDtoDAsync, to, from, count * sizeof(float), self->gpu->stream);
}

static bool offer(const CopyExchange *self, int peer, DevicePointer values, Error *error) {
    ByteView message = {(const uint8_t *)&values, sizeof values};
    return self->transport->send(self->transport, CHANNEL_VALUES, peer, message, error);
}

static bool take(const CopyExchange *self, int peer, DevicePointer to, size_t count, Error *error) {
    Transport *transport = self->transport;
    DevicePointer from;
    return transport->receive(transport, CHANNEL_VALUES, peer, &from, sizeof from, error) &&
           copy(self, to, from, count, error) && finish_stream(self, error) &&
           transport->send(transport, CHANNEL_VALUES, peer, BYTES_OF(""), error);
}

static bool wait_until_taken(const CopyExchange *self, int peer, Error *error) {
    return self->transport->receive(self->transport, CHANNEL_VALUES, peer, &(char){0}, 0, error);
}

static bool all_gather(Exchange *exchange, DevicePointer input, DevicePointer result, size_t count, Error *error) {
    const CopyExchange *self = (CopyExchange *)exchange;
    int own = self->transport->rank, first = own - own % self->group_size, end = first + self->group_size;
    bool ok = finish_stream(self, error);
    for (int peer = first; ok && peer < end; peer++) ok = peer == own || offer(self, peer, input, error);
    for (int peer = first; ok && peer < end; peer++, result += count * sizeof(float))
        ok = peer == own ? copy(self, result, input, count, error) : take(self, peer, result, count, error);
    for (int peer = first; ok && peer < end; peer++) ok = peer == own || wait_until_taken(self, peer, error);
    return ok || transport_fail(self->transport, error);
}

static bool transfer(Exchange *exchange, CollectiveKind kind, const Transfer *transfers, int count, Error *error) {
    const CopyExchange *self = (CopyExchange *)exchange;
    bool ok = finish_stream(self, error);
    for (const Transfer *each = transfers; ok && each < transfers + count; each++)
        ok = kind == COLLECTIVE_SEND
                 ? offer(self, each->peer, each->values, error) && wait_until_taken(self, each->peer, error)
                 : take(self, each->peer, each->values, each->count, error);
    return ok || transport_fail(self->transport, error);
}

static bool check(Exchange *exchange, Error *error) {
    Transport *transport = ((CopyExchange *)exchange)->transport;
    return transport->check(transport, error);
}

static void close_exchange(Exchange *exchange) {
    free(exchange);
}

Exchange *copy_exchange_open(const Gpu *gpu, Transport *transport, int group_size, Error *error) {
    CopyExchange *self = malloc(sizeof *self);
    if (!self) return error_set(error, "out of memory"), NULL;
    *self = (CopyExchange){{all_gather, NULL, transfer, NULL, check, close_exchange}, gpu, transport, group_size};
    return &self->base;
}
