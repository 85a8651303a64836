#include "runtime/exec/mpi/calls.h"

#include <mpi.h>
#include <stddef.h>

#include "runtime/exec/mpi/job.h"

_Static_assert(sizeof(MPI_Request) <= sizeof(MpiRequest), "this MPI's requests are too large");

static bool succeeded(int code, Error *error) {
    if (code == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    MPI_Error_string(code, text, &(int){0});
    return FAIL(error, "MPI failed: %s", text);
}

static bool start(int *rank, int *rank_count, Error *error) {
    int level;
    return succeeded(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level), error) &&
           (level >= MPI_THREAD_SERIALIZED || FAIL(error, "this MPI was built without support for threads")) &&
           succeeded(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN), error) &&
           succeeded(MPI_Comm_rank(MPI_COMM_WORLD, rank), error) &&
           succeeded(MPI_Comm_size(MPI_COMM_WORLD, rank_count), error);
}

static bool start_send(const void *bytes, int size, int peer, int tag, MpiRequest *request, Error *error) {
    return succeeded(MPI_Isend(bytes, size, MPI_BYTE, peer, tag, MPI_COMM_WORLD, (MPI_Request *)request), error);
}

static bool probe(int peer, int tag, int *size, Error *error) {
    MPI_Status status;
    int found;
    *size = NO_MESSAGE;
    return succeeded(MPI_Iprobe(peer, tag, MPI_COMM_WORLD, &found, &status), error) &&
           (!found || succeeded(MPI_Get_count(&status, MPI_BYTE, size), error));
}

static bool start_receive(void *to, int size, int peer, int tag, MpiRequest *request, Error *error) {
    int source = peer == ANY_PEER ? MPI_ANY_SOURCE : peer;
    return succeeded(MPI_Irecv(to, size, MPI_BYTE, source, tag, MPI_COMM_WORLD, (MPI_Request *)request), error);
}

static bool test(MpiRequest *request, bool *is_done, Error *error) {
    int done = 0, code = MPI_Test((MPI_Request *)request, &done, MPI_STATUS_IGNORE);
    *is_done = done;
    return succeeded(code, error);
}

static void finish(void) {
    MPI_Finalize();
}

static void abort_all(int status) {
    MPI_Abort(MPI_COMM_WORLD, status);
}

const Mpi mpi_ranks = {mpi_job_run, start, start_send, probe, start_receive, test, finish, abort_all};
