// The life of a process that mpirun or srun has started: rank 0 runs the command, and the others follow it.
#pragma once

#include "runtime/exec/mpi/calls.h"

struct ModelPlan;
struct Transport;

typedef struct MpiWork {
    const struct ModelPlan *plan;
    const char *path; // of the executable
    bool takes_steps; // otherwise the command needs no other rank
    void *context;

    // Runs the command on rank 0, and returns its status. `transport` is NULL if it takes no steps. If that fails, its
    // cause has been reported.
    int (*lead)(void *context, struct Transport *transport);

    // Prints an error, on any thread.
    void (*report)(void *context, const Error *error);
} MpiWork;

// Returns this process's status, but not after a rank has failed: that ends all processes.
int mpi_job_run(const Mpi *mpi, const MpiWork *work);
