// What the ranks of one NCCL communicator share. It is a file in memory, so they may be threads or processes. Nothing
// in it is locked, so a process that is killed blocks no other.
#pragma once

#include <stdatomic.h>
#include <sys/types.h>

#include "tests/sim/fault.h"

enum { MAX_MEMBERS = 128 };

// Where another process finds the file.
typedef struct CliqueId {
    pid_t process;
    int descriptor;
    ino_t inode;
} CliqueId;

typedef enum OperationKind { ALL_REDUCE, ALL_GATHER, SEND, RECEIVE, OPERATION_KINDS } OperationKind;

// What both ends of a message must agree on.
typedef struct Signature {
    OperationKind kind;
    char type[16];
    u64 count;
    u64 capture; // which of the captured operations between these ranks it is, from 1; 0 outside a graph
} Signature;

// The messages from one rank to another, counted from 1. It holds one at a time.
typedef struct Channel {
    _Atomic u64 sends_started, receives_started; // those of the operations that have begun to run
    _Atomic u64 sent, received;
    Signature signature;
} Channel;

// A vector clock: for each sequence of operations, the last that must end before, or that is, a rank's current one.
typedef struct VectorClock {
    _Atomic int count;
    struct {
        _Atomic u64 sequence, operation;
    } entries[MAX_MEMBERS];
} VectorClock;

typedef enum Presence { ABSENT, JOINING, PRESENT, DESTROYED, ABANDONED } Presence;

// Only its rank writes it.
typedef struct Member {
    _Atomic Presence presence;
    pid_t process;
    int device;
    char host[64];
    VectorClock clock;
    char activity[128]; // its current operation, on any communicator
} Member;

typedef struct Roster {
    _Atomic int rank_count;
    _Atomic bool is_id_closed;
    Member members[MAX_MEMBERS];
    Channel channels[MAX_MEMBERS][MAX_MEMBERS]; // [from][to]
} Roster;

// One rank's view.
typedef struct Clique {
    CliqueId id;
    int rank, rank_count;
    int descriptor;
    Roster *roster;
} Clique;

CUresult clique_create(CliqueId *id, const char *call);

// As a rank on the current device. It is JOINING until it says otherwise.
CUresult clique_join(Clique *clique, CliqueId id, int rank, int rank_count, const char *call);
void clique_announce(const Clique *clique, Presence presence);
void clique_close(const Clique *clique);

// -1 once all have joined. The id is then used up.
int clique_absent_rank(const Clique *clique);

// Another rank on the same device of the same host, or -1.
int clique_rank_on_same_device(const Clique *clique);
bool clique_spans_processes(const Clique *clique);

// The contents of the message that a channel holds.
CUresult clique_write(const Clique *clique, int to, const void *bytes, u64 size);
CUresult clique_read(const Clique *clique, int from, void *bytes, u64 size);
