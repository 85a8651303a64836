// Messages between MPI's processes, for two threads: the one that works, and that of the heartbeats.
//
// It makes none of MPI's blocking calls, so a wait ends when the link fails, and a long one leaves the core idle. MPI
// sees only the link's own buffers, since it may go on using one after a wait has been given up.
#pragma once

#include "runtime/base/bytes.h"
#include "runtime/exec/mpi/calls.h"

typedef struct Link Link;

// MPI must have been started.
Link *link_open(const Mpi *mpi, int rank, Error *error);

// Finalizes MPI.
void link_close(Link *link);

// Ends all ranks' processes.
_Noreturn void link_abort(Link *link);

// The first cause is kept. From then on `link_check` and every wait fail with it.
void link_fail(Link *link, const Error *cause);
bool link_check(Link *link, Error *error);

// Who sees a message off, if MPI does not take it at once.
typedef enum Sender { SENDER_WAITS, SENDER_LEAVES } Sender;

// Takes a copy. It still sends once the link has failed, so that the others can be told.
void link_send(Link *link, int tag, int peer, ByteView message, Sender sender);

// For the thread that works

// For the messages with SENDER_WAITS.
bool link_await_sends(Link *link, Error *error);

// `message` lasts until the next call.
bool link_receive(Link *link, int tag, int peer, ByteView *message, Error *error);

// For the heartbeats

// Whether a message from any peer has arrived in `to`, which must be the same until one has.
bool link_poll(Link *link, int tag, void *to, int most_bytes);

// Sleeps for at most so long, and less while messages are on their way out, which it moves along.
void link_rest(Link *link, int milliseconds);
void link_wake(Link *link);

bool link_is_sending(Link *link, int tag);
