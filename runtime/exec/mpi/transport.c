#include "runtime/exec/mpi/transport.h"

// While a rank sends no more than this, one round of whole inputs is quicker than two of parts. Reasoned from a link of
// 10 Gbit/s and 50 microseconds, not measured.
enum { MOST_GATHERED_BYTES = 64 << 10 };

static Link *link_of(Transport *transport) {
    return ((MpiTransport *)transport)->link;
}

static void abort_all(Transport *transport, const Error *cause) {
    link_fail(link_of(transport), cause);
}

static bool check(Transport *transport, Error *error) {
    return link_check(link_of(transport), error);
}

// Messages

static bool send_message(Transport *transport, Channel channel, int peer, ByteView message, Error *error) {
    if (!check(transport, error)) return false;
    link_send(link_of(transport), channel, peer, message, SENDER_LEAVES);
    return check(transport, error);
}

// The result lasts until the next message, and is NULL after a failure.
static const void *await(Transport *transport, Channel channel, int peer, size_t size, Error *error) {
    ByteView message;
    if (!link_receive(link_of(transport), channel, peer, &message, error)) return NULL;
    if (message.size == size) return message.bytes;
    error_set(error, "rank %d sent %zu bytes where rank %d expected %zu", peer, message.size, transport->rank, size);
    abort_all(transport, error);
    return NULL;
}

static bool receive(Transport *transport, Channel channel, int peer, void *to, size_t size, Error *error) {
    const void *bytes = await(transport, channel, peer, size, error);
    if (bytes && size) memcpy(to, bytes, size);
    return bytes != NULL;
}

static bool receive_any(Transport *transport, Channel channel, int peer, ByteBuffer *message, Error *error) {
    ByteView arrived;
    if (!link_receive(link_of(transport), channel, peer, &arrived, error)) return false;
    message->size = 0;
    bytes_append(message, arrived.bytes, arrived.size);
    if (!message->failed) return true;
    error_set(error, "rank %d: out of memory", transport->rank);
    abort_all(transport, error);
    return false;
}

// All-reduce

typedef struct Reduction {
    Transport *transport;
    int first, ranks, own; // the group, and this rank's place in it
    size_t count;
    bool is_scattered; // each rank adds up a part, and hands it round; otherwise each adds up everything
} Reduction;

typedef struct Part {
    size_t start, count;
} Part;

static Part part_of(const Reduction *reduction, int member) {
    if (!reduction->is_scattered) return (Part){0, reduction->count};
    size_t start = reduction->count * member / reduction->ranks;
    return (Part){start, reduction->count * (member + 1) / reduction->ranks - start};
}

// Each rank starts with its neighbour, so that all do not send to the same one at once.
static void send_round(const Reduction *reduction, const float *values, bool sends_own_part) {
    for (int i = 1; i < reduction->ranks; i++) {
        int member = (reduction->own + i) % reduction->ranks;
        Part part = part_of(reduction, sends_own_part ? reduction->own : member);
        link_send(link_of(reduction->transport), CHANNEL_VALUES, reduction->first + member,
                  (ByteView){(const uint8_t *)(values + part.start), part.count * sizeof *values}, SENDER_WAITS);
    }
}

// Runs of a fixed length, which the compiler makes vectors of.
static void add(float *restrict sums, const float *restrict terms, size_t count) {
    enum { RUN = 8 };
    size_t at = 0;
    for (; at + RUN <= count; at += RUN)
        for (size_t i = 0; i < RUN; i++) sums[at + i] += terms[at + i];
    for (; at < count; at++) sums[at] += terms[at];
}

static bool add_own_part(const Reduction *reduction, const float *input, float *result, Error *error) {
    Part part = part_of(reduction, reduction->own);
    size_t size = part.count * sizeof *input;
    for (int member = 0; member < reduction->ranks; member++) {
        const float *terms = member == reduction->own
                                 ? input + part.start
                                 : await(reduction->transport, CHANNEL_VALUES, reduction->first + member, size, error);
        if (!terms) return false;
        if (member) add(result + part.start, terms, part.count);
        else memcpy(result + part.start, terms, size);
    }
    return true;
}

static bool gather_parts(const Reduction *reduction, float *result, Error *error) {
    send_round(reduction, result, true);
    for (int i = reduction->ranks; --i > 0;) {
        int member = (reduction->own + i) % reduction->ranks;
        Part part = part_of(reduction, member);
        if (!receive(reduction->transport, CHANNEL_VALUES, reduction->first + member, result + part.start,
                     part.count * sizeof *result, error))
            return false;
    }
    return true;
}

// Two ranks would send as much in parts. The sends are waited for, since the peers cannot go on without them.
static bool all_reduce(Transport *transport, const float *input, float *result, size_t count, Error *error) {
    int ranks = ((MpiTransport *)transport)->group_ranks, own = transport->rank % ranks;
    Reduction reduction = {
        transport, transport->rank - own,
        ranks,     own,
        count,     .is_scattered = ranks > 2 && (ranks - 1) * count * sizeof *input > MOST_GATHERED_BYTES};
    if (!check(transport, error)) return false;
    send_round(&reduction, input, false);
    return add_own_part(&reduction, input, result, error) &&
           (!reduction.is_scattered || gather_parts(&reduction, result, error)) &&
           link_await_sends(link_of(transport), error);
}

MpiTransport mpi_transport(Link *link, int rank, int rank_count, int group_ranks) {
    Transport base = {.rank = rank,
                      .rank_count = rank_count,
                      .send = send_message,
                      .receive = receive,
                      .receive_any = receive_any,
                      .all_reduce = all_reduce,
                      .abort = abort_all,
                      .check = check};
    return (MpiTransport){base, link, group_ranks};
}
