#include "tests/sim/driver/clique.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sim/card.h"

enum { MESSAGE_OFFSET_BITS = 32 }; // the file is sparse: the roster, and then room for each channel's message

static CUresult system_fault(const char *call) {
    return fault(CUDA_ERROR_OPERATING_SYSTEM, "%s: cannot share memory between ranks: %s", call, strerror(errno));
}

CUresult clique_create(CliqueId *id, const char *call) {
    struct stat status;
    int descriptor = memfd_create("ingot-sim-nccl", MFD_CLOEXEC);
    if (descriptor < 0 || ftruncate(descriptor, sizeof(Roster)) || fstat(descriptor, &status))
        return system_fault(call);
    *id = (CliqueId){getpid(), descriptor, status.st_ino};
    return CUDA_SUCCESS;
}

static CUresult open_roster(Clique *clique, const char *call) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", clique->id.process, clique->id.descriptor);
    if (stat(path, &status) || status.st_ino != clique->id.inode)
        return fault(CUDA_ERROR_INVALID_VALUE,
                     "%s: the id is not from ncclGetUniqueId of a living process, or has been used before", call);
    clique->descriptor = open(path, O_RDWR | O_CLOEXEC);
    if (clique->descriptor < 0) return system_fault(call);
    clique->roster = mmap(NULL, sizeof(Roster), PROT_READ | PROT_WRITE, MAP_SHARED, clique->descriptor, 0);
    if (clique->roster != MAP_FAILED) return CUDA_SUCCESS;
    CUresult failure = system_fault(call);
    close(clique->descriptor);
    return failure;
}

static CUresult take_rank(const Clique *clique, const char *call) {
    int rank_count = 0;
    if (!atomic_compare_exchange_strong(&clique->roster->rank_count, &rank_count, clique->rank_count) &&
        rank_count != clique->rank_count)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: rank %d expects %d ranks, and another expects %d", call,
                     clique->rank, clique->rank_count, rank_count);
    Member *member = &clique->roster->members[clique->rank];
    Presence before = ABSENT;
    if (!atomic_compare_exchange_strong(&member->presence, &before, JOINING))
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: rank %d has joined before", call, clique->rank);
    member->process = getpid();
    member->device = current_device;
    const char *host = getenv("NCCL_HOSTID");
    if (host) snprintf(member->host, sizeof member->host, "%s", host);
    else gethostname(member->host, sizeof member->host - 1);
    return CUDA_SUCCESS;
}

CUresult clique_join(Clique *clique, CliqueId id, int rank, int rank_count, const char *call) {
    if (rank < 0 || rank >= rank_count || rank_count > MAX_MEMBERS)
        return fault(CUDA_ERROR_INVALID_VALUE, "%s: there is no rank %d of %d, with at most %d", call, rank, rank_count,
                     MAX_MEMBERS);
    *clique = (Clique){.id = id, .rank = rank, .rank_count = rank_count};
    CUresult status = open_roster(clique, call);
    if (!status && (status = take_rank(clique, call))) clique_close(clique);
    return status;
}

void clique_announce(const Clique *clique, Presence presence) {
    clique->roster->members[clique->rank].presence = presence;
}

void clique_close(const Clique *clique) {
    munmap(clique->roster, sizeof(Roster));
    close(clique->descriptor);
}

int clique_absent_rank(const Clique *clique) {
    for (int rank = 0; rank < clique->rank_count; rank++)
        if (clique->roster->members[rank].presence < PRESENT) return rank;
    if (clique->id.process == getpid() && !atomic_exchange(&clique->roster->is_id_closed, true))
        close(clique->id.descriptor);
    return -1;
}

int clique_rank_on_same_device(const Clique *clique) {
    const Member *members = clique->roster->members, *own = &members[clique->rank];
    for (int rank = 0; rank < clique->rank_count; rank++)
        if (rank != clique->rank && members[rank].device == own->device && !strcmp(members[rank].host, own->host))
            return rank;
    return -1;
}

bool clique_spans_processes(const Clique *clique) {
    const Member *members = clique->roster->members;
    for (int rank = 1; rank < clique->rank_count; rank++)
        if (members[rank].process != members[0].process) return true;
    return false;
}

static off_t message_offset(int from, int to) {
    return (off_t)(1 + from * MAX_MEMBERS + to) << MESSAGE_OFFSET_BITS;
}

CUresult clique_write(const Clique *clique, int to, const void *bytes, u64 size) {
    errno = EMSGSIZE; // if it writes only a part
    bool ok = pwrite(clique->descriptor, bytes, size, message_offset(clique->rank, to)) == (ssize_t)size;
    return ok ? CUDA_SUCCESS : system_fault("NCCL");
}

CUresult clique_read(const Clique *clique, int from, void *bytes, u64 size) {
    bool ok = pread(clique->descriptor, bytes, size, message_offset(from, clique->rank)) == (ssize_t)size;
    return ok ? CUDA_SUCCESS : system_fault("NCCL");
}
