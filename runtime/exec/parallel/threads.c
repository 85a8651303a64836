// No rank touches another's buffers: all that passes between them is copied through the transport's own memory. So a
// rank may free what it has as soon as a call has failed, whatever its peers are doing.
#include "runtime/exec/parallel/threads.h"

#include <pthread.h>
#include <sched.h>
#include <stdlib.h>

#include "runtime/base/numbers.h"
#include "templates/cpu/worker.h"

// As in a team's barrier: waking a thread takes longer than most kernels of a decode step.
enum { PATIENCE = 1 << 16, LOOKS_BETWEEN_YIELDS = 1 << 8 };

enum { PIECE_FLOATS = 16384 }; // of an all-reduce, so that the group's pieces stay in the caches

typedef float Floats __attribute__((vector_size(16)));
enum { LANES = sizeof(Floats) / sizeof(float) };

typedef _Atomic uint64_t Counter;

// From one rank to another on one channel. The receiver's lock guards the queue.
typedef struct Mailbox {
    Counter posted;
    uint64_t taken;
    ByteBuffer queue; // from `start` on, each message's size_t and then its bytes
    size_t start;
} Mailbox;

typedef struct End {
    Transport transport;
    ThreadTransports *all;
    Mailbox *mailboxes; // [rank_count][CHANNEL_COUNT], by sender
    pthread_mutex_t lock;
    pthread_cond_t wake;
    atomic_bool is_asleep;

    // Pieces take the two buffers in turn. A peer that has offered piece n + 1 has finished reading piece n.
    Counter offered;
    _Alignas(CACHE_LINE) Floats pieces[2][PIECE_FLOATS / LANES];
} End;

struct ThreadTransports {
    int count, group_ranks, patience;
    Mailbox *mailboxes;
    pthread_mutex_t aborting;
    atomic_bool has_failed;
    Error cause; // fixed once it has
    End ends[];
};

// Waiting and failure

static bool check(Transport *transport, Error *error) {
    const ThreadTransports *all = ((End *)transport)->all;
    if (!all->has_failed) return true;
    *error = all->cause;
    return false;
}

// Follows a change to what `end` may be waiting for.
static void wake(End *end) {
    if (!end->is_asleep) return;
    pthread_mutex_lock(&end->lock);
    pthread_cond_signal(&end->wake);
    pthread_mutex_unlock(&end->lock);
}

static bool wait_until(End *end, const Counter *counter, uint64_t goal, Error *error) {
    const ThreadTransports *all = end->all;
    for (int look = 1; look <= all->patience && *counter < goal && !all->has_failed; look++)
        if (look % LOOKS_BETWEEN_YIELDS) __builtin_ia32_pause();
        else sched_yield();
    if (*counter < goal) {
        pthread_mutex_lock(&end->lock);
        end->is_asleep = true;
        while (*counter < goal && !all->has_failed) pthread_cond_wait(&end->wake, &end->lock);
        end->is_asleep = false;
        pthread_mutex_unlock(&end->lock);
    }
    return check(&end->transport, error);
}

static void abort_all(Transport *transport, const Error *cause) {
    ThreadTransports *all = ((End *)transport)->all;
    pthread_mutex_lock(&all->aborting);
    if (!all->has_failed) all->cause = *cause;
    all->has_failed = true;
    pthread_mutex_unlock(&all->aborting);
    for (int rank = 0; rank < all->count; rank++) wake(&all->ends[rank]);
}

// Messages

static bool send_message(Transport *transport, Channel channel, int peer, ByteView message, Error *error) {
    if (!check(transport, error)) return false;
    End *to = &((End *)transport)->all->ends[peer];
    Mailbox *mailbox = &to->mailboxes[transport->rank * CHANNEL_COUNT + channel];
    pthread_mutex_lock(&to->lock);
    char *room = bytes_extend(&mailbox->queue, sizeof message.size + message.size);
    if (room) memcpy(room, &message.size, sizeof message.size);
    if (room && message.size) memcpy(room + sizeof message.size, message.bytes, message.size);
    pthread_mutex_unlock(&to->lock);
    if (!room) return FAIL(error, "out of memory");
    mailbox->posted++;
    wake(to);
    return true;
}

// Waits for a message, and locks the mailbox until drop_first.
static Mailbox *find_first(End *end, Channel channel, int peer, ByteView *message, Error *error) {
    Mailbox *mailbox = &end->mailboxes[peer * CHANNEL_COUNT + channel];
    if (!wait_until(end, &mailbox->posted, mailbox->taken + 1, error)) return NULL;
    pthread_mutex_lock(&end->lock);
    memcpy(&message->size, mailbox->queue.bytes + mailbox->start, sizeof message->size);
    message->bytes = mailbox->queue.bytes + mailbox->start + sizeof message->size;
    return mailbox;
}

// The rest moves to the front once it is no more than what was read, so a queue that never empties stays small.
static void drop_first(End *end, Mailbox *mailbox, ByteView message) {
    ByteBuffer *queue = &mailbox->queue;
    mailbox->taken++;
    mailbox->start += sizeof message.size + message.size;
    size_t rest = queue->size - mailbox->start;
    if (rest <= mailbox->start) {
        memcpy(queue->bytes, queue->bytes + mailbox->start, rest);
        queue->size = rest, mailbox->start = 0;
    }
    pthread_mutex_unlock(&end->lock);
}

static bool receive(Transport *transport, Channel channel, int peer, void *to, size_t size, Error *error) {
    ByteView message;
    Mailbox *mailbox = find_first((End *)transport, channel, peer, &message, error);
    if (!mailbox) return false;
    if (size && message.size == size) memcpy(to, message.bytes, size);
    drop_first((End *)transport, mailbox, message);
    return message.size == size || FAIL(error, "expected %zu bytes from rank %d, not %zu", size, peer, message.size);
}

static bool receive_any(Transport *transport, Channel channel, int peer, ByteBuffer *to, Error *error) {
    ByteView message;
    Mailbox *mailbox = find_first((End *)transport, channel, peer, &message, error);
    if (!mailbox) return false;
    to->size = 0;
    bytes_append(to, message.bytes, message.size);
    drop_first((End *)transport, mailbox, message);
    return !to->failed || FAIL(error, "out of memory");
}

// Sums

static void add_pieces(const End *group, int ranks, int turn, float *result, size_t count) {
    for (size_t i = 0; i * LANES < count; i++) {
        Floats sum = group->pieces[turn][i];
        for (int rank = 1; rank < ranks; rank++) sum += group[rank].pieces[turn][i];
        if (count - i * LANES >= LANES) memcpy(result + i * LANES, &sum, sizeof sum);
        else memcpy(result + i * LANES, &sum, count % LANES * sizeof *result);
    }
}

// Each rank adds all pieces for itself, which takes one wait where sharing the sums would take two.
static bool all_reduce(Transport *transport, const float *input, float *result, size_t count, Error *error) {
    End *end = (End *)transport;
    int ranks = end->all->group_ranks;
    End *group = end - transport->rank % ranks;
    if (!check(transport, error)) return false;
    for (size_t done = 0; done < count; done += PIECE_FLOATS) {
        size_t floats = min_of(count - done, PIECE_FLOATS);
        int turn = end->offered % 2;
        memcpy(end->pieces[turn], input + done, floats * sizeof *input);
        uint64_t goal = ++end->offered;
        for (End *peer = group; peer < group + ranks; peer++) wake(peer);
        for (const End *peer = group; peer < group + ranks; peer++)
            if (!wait_until(end, &peer->offered, goal, error)) return false;
        add_pieces(group, ranks, turn, result + done, floats);
    }
    return true;
}

// All ends

ThreadTransports *thread_transports_open(Parallelism degrees, int cores, Error *error) {
    int count = rank_count(degrees);
    size_t bytes = sizeof(ThreadTransports) + count * sizeof(End);
    ThreadTransports *all = aligned_alloc(CACHE_LINE, bytes);
    Mailbox *mailboxes = calloc((size_t)count * count * CHANNEL_COUNT, sizeof *mailboxes);
    if (!all || !mailboxes) return free(all), free(mailboxes), error_set(error, "out of memory"), NULL;
    memset(all, 0, bytes);
    all->count = count, all->group_ranks = group_ranks(degrees), all->mailboxes = mailboxes;
    all->patience = count <= cores ? PATIENCE : 0;
    pthread_mutex_init(&all->aborting, NULL);
    for (int rank = 0; rank < count; rank++) {
        End *end = &all->ends[rank];
        end->transport = (Transport){.rank = rank,
                                     .rank_count = count,
                                     .local_rank = rank,
                                     .local_count = count,
                                     .core_sharers = count,
                                     .shares_memory = true,
                                     .send = send_message,
                                     .receive = receive,
                                     .receive_any = receive_any,
                                     .all_reduce = all_reduce,
                                     .abort = abort_all,
                                     .check = check};
        end->all = all, end->mailboxes = mailboxes + (size_t)rank * count * CHANNEL_COUNT;
        pthread_mutex_init(&end->lock, NULL);
        pthread_cond_init(&end->wake, NULL);
    }
    return all;
}

void thread_transports_close(ThreadTransports *all) {
    if (!all) return;
    for (int i = 0; i < all->count * all->count * CHANNEL_COUNT; i++) free(all->mailboxes[i].queue.bytes);
    for (End *end = all->ends; end < all->ends + all->count; end++)
        pthread_mutex_destroy(&end->lock), pthread_cond_destroy(&end->wake);
    pthread_mutex_destroy(&all->aborting);
    free(all->mailboxes);
    free(all);
}

Transport *thread_transport_of(ThreadTransports *all, int rank) {
    return &all->ends[rank].transport;
}
