// The Transport of MPI's processes. A channel is the tag of its messages.
#pragma once

#include "runtime/exec/mpi/link.h"
#include "runtime/exec/parallel/transport.h"

typedef struct MpiTransport {
    Transport base;
    Link *link;
    int group_ranks;
} MpiTransport;

// The caller sets what the base says of this machine.
MpiTransport mpi_transport(Link *link, int rank, int rank_count, int group_ranks);
