#include "runtime/exec/parallel/threads.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "tests/unit/check.h"

enum { MOST_RANKS = 6, MANY_FLOATS = 40003 }; // several pieces of an all-reduce, and part of a vector

// Returns whether all was as it should be. Only the main thread may use cmocka's assertions.
typedef bool Part(Transport *transport, Error *error);

typedef struct Player {
    Part *part;
    Transport *transport;
    pthread_t thread;
    Error error;
    bool passed;
} Player;

static void *play(void *context) {
    Player *player = context;
    player->passed = player->part(player->transport, &player->error);
    if (!player->passed) player->transport->abort(player->transport, &player->error);
    return NULL;
}

// Once with ranks that sleep at once, and once with ranks that spin.
static void run_ranks(Parallelism degrees, Part *part) {
    for (int cores = 1; cores <= MOST_RANKS; cores += MOST_RANKS - 1) {
        ThreadTransports *all = thread_transports_open(degrees, cores, &(Error){0});
        Player players[MOST_RANKS];
        for (int rank = 0; rank < rank_count(degrees); rank++) {
            players[rank] = (Player){part, .transport = thread_transport_of(all, rank)};
            assert_int_equal(pthread_create(&players[rank].thread, NULL, play, &players[rank]), 0);
        }
        for (int rank = 0; rank < rank_count(degrees); rank++) pthread_join(players[rank].thread, NULL);
        thread_transports_close(all);
        for (int rank = 0; rank < rank_count(degrees); rank++)
            if (!players[rank].passed) fail_msg("rank %d: %s", rank, players[rank].error.message);
    }
}

static uint8_t byte_of(int sender, int channel, int message, int index) {
    return (uint8_t)(sender * 31 + channel * 17 + message * 7 + index);
}

// Each rank sends all before it receives any, and takes the channels in the other order.
static bool exchange(Transport *transport, Error *error) {
    enum { MESSAGES = 200 };
    int next = (transport->rank + 1) % transport->rank_count;
    int previous = (transport->rank + transport->rank_count - 1) % transport->rank_count;
    uint8_t bytes[MESSAGES];
    bool ok = true;
    for (int channel = 0; channel < CHANNEL_COUNT; channel++) {
        for (int size = 0; ok && size < MESSAGES; size++) {
            for (int i = 0; i < size; i++) bytes[i] = byte_of(transport->rank, channel, size, i);
            ok = transport->send(transport, channel, next, (ByteView){bytes, size}, error);
        }
    }
    ByteBuffer got = {0};
    for (int channel = CHANNEL_COUNT - 1; channel >= 0; channel--) {
        for (int size = 0; ok && size < MESSAGES; size++) {
            ok = transport->receive_any(transport, channel, previous, &got, error);
            for (int i = 0; i < size; i++) bytes[i] = byte_of(previous, channel, size, i);
            ok = ok && ((got.size == (size_t)size && memcmp(got.bytes, bytes, size) == 0) ||
                        FAIL(error, "message %d is wrong", size));
        }
    }
    free(got.bytes);
    return ok;
}

TEST(messages_keep_their_order_on_each_channel) {
    run_ranks((Parallelism){1, 3, 1}, exchange);
}

// Of such different sizes that any other order rounds differently.
static float addend(int rank, int round, size_t index) {
    return (float)((index * 7 + round + rank) % 101 + 1) / 3 * (rank % 3 == 0 ? 1e4f : rank % 3 == 1 ? -1e4f : 1e-2f);
}

static bool add(Transport *transport, Error *error) {
    static const size_t counts[] = {1, 0, 7, 64, MANY_FLOATS, 5, MANY_FLOATS - 3, 2048};
    int first = transport->rank / 3 * 3;
    bool ok = true;
    for (int round = 0; ok && round < 2 * (int)COUNT_OF(counts); round++) {
        size_t count = counts[round % COUNT_OF(counts)];
        float *input = malloc(max_of(count, 1) * sizeof *input), *sum = malloc(max_of(count, 1) * sizeof *sum);
        for (size_t i = 0; i < count; i++) input[i] = addend(transport->rank, round, i);
        ok = transport->all_reduce(transport, input, sum, count, error);
        for (size_t i = 0; ok && i < count; i++)
            ok = sum[i] == addend(first, round, i) + addend(first + 1, round, i) + addend(first + 2, round, i) ||
                 FAIL(error, "sum %zu of %zu is wrong", i, count);
        free(input), free(sum);
    }
    return ok;
}

TEST(each_group_adds_in_the_order_of_its_ranks) {
    run_ranks((Parallelism){3, 2, 1}, add);
}

static bool fails_with(bool ok, Error *error, const char *message) {
    return !ok ? strcmp(error->message, message) == 0 : FAIL(error, "it did not fail");
}

static bool expect_another_size(Transport *transport, Error *error) {
    if (transport->rank) return transport->send(transport, CHANNEL_VALUES, 0, BYTES_OF("five!"), error);
    return fails_with(transport->receive(transport, CHANNEL_VALUES, 1, (char[4]){0}, 4, error), error,
                      "expected 4 bytes from rank 1, not 5");
}

TEST(a_message_of_another_size_is_an_error) {
    run_ranks((Parallelism){2, 1, 1}, expect_another_size);
}

static bool wait_in_vain(Transport *transport, Error *error) {
    float value = 0, sum;
    bool ok = false;
    if (transport->rank == 0) ok = transport->receive(transport, CHANNEL_COMMANDS, 2, &sum, sizeof sum, error);
    if (transport->rank == 1) ok = transport->all_reduce(transport, &value, &sum, 1, error);
    if (transport->rank == 2) {
        usleep(30000); // so that the others go to sleep
        transport->abort(transport, &(Error){"the first cause"});
        ok = transport->check(transport, error);
    }
    if (!fails_with(ok, error, "the first cause")) return false;
    transport->abort(transport, &(Error){"a later cause"});
    return fails_with(transport->send(transport, CHANNEL_VALUES, 0, BYTES_OF(""), error), error, "the first cause");
}

TEST(an_abort_ends_every_wait_with_the_first_cause) {
    run_ranks((Parallelism){3, 1, 1}, wait_in_vain);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_keep_their_order_on_each_channel),
        cmocka_unit_test(each_group_adds_in_the_order_of_its_ranks),
        cmocka_unit_test(a_message_of_another_size_is_an_error),
        cmocka_unit_test(an_abort_ends_every_wait_with_the_first_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
