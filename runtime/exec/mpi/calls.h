// All that the runtime asks of MPI. Implementations share no ABI, so calls.c is not in the runtime's archive: a build
// with --mpi compiles it with the user's mpicc.
#pragma once

#include "runtime/base/error.h"

// Room for an MPI_Request.
typedef struct MpiRequest {
    _Alignas(8) char bytes[8];
} MpiRequest;

enum { ANY_PEER = -1, NO_MESSAGE = -1 };

struct MpiWork;

// One thread at a time makes these calls. Those from `send` to `test` do not wait.
typedef struct Mpi {
    int (*run)(const struct Mpi *mpi, const struct MpiWork *work); // mpi_job_run, so that only this table links it

    bool (*start)(int *rank, int *rank_count, Error *error);
    bool (*send)(const void *bytes, int size, int peer, int tag, MpiRequest *request, Error *error);
    bool (*probe)(int peer, int tag, int *size, Error *error); // the size of the next message, or NO_MESSAGE
    bool (*receive)(void *to, int size, int peer, int tag, MpiRequest *request, Error *error);
    bool (*test)(MpiRequest *request, bool *is_done, Error *error);
    void (*finish)(void);
    void (*abort)(int status); // ends all ranks
} Mpi;

extern const Mpi mpi_ranks;
