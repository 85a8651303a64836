#include "runtime/exec/mpi/heartbeats.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"

enum { REST_MILLISECONDS = 50, TELLING_MILLISECONDS = 100 };

typedef struct Heartbeat {
    int rank;
    RankState state;
    Error cause; // sent only if it has failed
} Heartbeat;

struct Heartbeats {
    Link *link;
    int tag, rank_count;
    pthread_t thread;
    atomic_int told, sent; // how many states it has been told, and how many of them it has sent
    atomic_bool have_ended;

    // The thread's own
    Heartbeat own, heard;
    double next_beat;
    int peers_left;

    pthread_mutex_t lock; // for all below; never held during a call into MPI
    RankState state;
    PeerNews news[]; // by rank
};

static bool has_everyone_left(const Heartbeats *heartbeats) {
    return heartbeats->peers_left == heartbeats->rank_count - 1;
}

// MPI is finalized with no receive under way.
static void hear(Heartbeats *heartbeats) {
    Heartbeat *heard = &heartbeats->heard;
    while (!has_everyone_left(heartbeats) && link_poll(heartbeats->link, heartbeats->tag, heard, sizeof *heard)) {
        if (heard->state.has_failed) link_fail(heartbeats->link, &heard->cause);
        PeerNews *news = &heartbeats->news[heard->rank];
        pthread_mutex_lock(&heartbeats->lock);
        heartbeats->peers_left += heard->state.has_left && !news->state.has_left;
        *news = (PeerNews){news->beats + 1, heard->state};
        pthread_mutex_unlock(&heartbeats->lock);
    }
}

static void beat_if_due(Heartbeats *heartbeats) {
    Heartbeat *own = &heartbeats->own;
    if (heartbeats->told == heartbeats->sent && (own->state.has_left || clock_seconds() < heartbeats->next_beat))
        return;
    pthread_mutex_lock(&heartbeats->lock);
    int told = heartbeats->told;
    own->state = heartbeats->state;
    pthread_mutex_unlock(&heartbeats->lock);
    if (own->state.has_failed) link_check(heartbeats->link, &own->cause);
    ByteView message = {(const uint8_t *)own, own->state.has_failed ? sizeof *own : offsetof(Heartbeat, cause)};
    for (int rank = 0; rank < heartbeats->rank_count; rank++)
        if (rank != own->rank) link_send(heartbeats->link, heartbeats->tag, rank, message, SENDER_LEAVES);
    heartbeats->next_beat = clock_seconds() + BEAT_SECONDS;
    heartbeats->sent = told;
}

static void *run(void *context) {
    Heartbeats *heartbeats = context;
    for (;;) {
        hear(heartbeats);
        beat_if_due(heartbeats);
        bool has_left = heartbeats->own.state.has_left;
        if (has_left && has_everyone_left(heartbeats) && !link_is_sending(heartbeats->link, heartbeats->tag)) break;
        link_rest(heartbeats->link, has_left ? 1 : REST_MILLISECONDS);
    }
    heartbeats->have_ended = true;
    return NULL;
}

Heartbeats *heartbeats_start(Link *link, int tag, int rank, int rank_count, RankState state, Error *error) {
    Heartbeats *heartbeats = calloc(1, sizeof *heartbeats + rank_count * sizeof(PeerNews));
    if (!heartbeats) return error_set(error, "out of memory"), NULL;
    heartbeats->link = link, heartbeats->tag = tag, heartbeats->rank_count = rank_count;
    heartbeats->own.rank = rank, heartbeats->state = state;
    pthread_mutex_init(&heartbeats->lock, NULL);
    int problem = pthread_create(&heartbeats->thread, NULL, run, heartbeats);
    if (!problem) return heartbeats;
    free(heartbeats);
    return error_set(error, "cannot start a thread: %s", strerror(problem)), NULL;
}

void heartbeats_tell(Heartbeats *heartbeats, RankState state) {
    pthread_mutex_lock(&heartbeats->lock);
    heartbeats->state = state;
    int told = ++heartbeats->told;
    pthread_mutex_unlock(&heartbeats->lock);
    link_wake(heartbeats->link);
    for (int i = 0; i < TELLING_MILLISECONDS && heartbeats->sent < told; i++) usleep(1000);
}

PeerNews heartbeats_of(Heartbeats *heartbeats, int rank) {
    pthread_mutex_lock(&heartbeats->lock);
    PeerNews news = heartbeats->news[rank];
    pthread_mutex_unlock(&heartbeats->lock);
    return news;
}

bool heartbeats_have_ended(const Heartbeats *heartbeats) {
    return heartbeats->have_ended;
}

void heartbeats_close(Heartbeats *heartbeats) {
    pthread_join(heartbeats->thread, NULL);
    pthread_mutex_destroy(&heartbeats->lock);
    free(heartbeats);
}
