#include "runtime/exec/cuda/nccl.h"

#include <dlfcn.h>

#include "runtime/base/numbers.h"
#include "runtime/base/nvidia_library.h"

bool nccl_check(const Nccl *nccl, unsigned status, const char *what, Error *error) {
    if (status == 0 || status == CALL_IN_PROGRESS) return true;
    const char *detail = nccl->GetLastError(NULL);
    return FAIL(error, "%s failed: %s%s%s", what, nccl->GetErrorString(status), *detail ? "; " : "", detail);
}

static bool check_version(const Nccl *nccl, Error *error) {
    int version;
    if (nccl->GetVersion(&version) != 0 || version >= LEAST_NCCL) return true;
    int major_unit = version < 10000 ? 1000 : 10000; // until 2.8, the minor version had one digit
    return FAIL(error, "NCCL is version %d.%d, but ranks on GPUs need %d.%d or later", version / major_unit,
                version % major_unit / 100, LEAST_NCCL / 10000, LEAST_NCCL % 10000 / 100);
}

bool nccl_load(Nccl *nccl, int driver_version, Error *error) {
    int newest_major = min_of(NVIDIA_NEWEST_MAJOR, driver_version / 1000);
    NvidiaLibrary wanted = {"libnccl", "INGOT_NCCL", "nvidia-nccl", newest_major, .own_major = 2};
    void *library = nvidia_library_open(wanted, error);
    if (!library) return error_prefix(error, "ranks on GPUs need NCCL"), false;
    const char *missing = NULL;
#define LOAD(name, ...)                                                                                                \
    *(void **)&nccl->name = dlsym(library, "nccl" #name);                                                              \
    missing = nccl->name ? missing : "nccl" #name;
    NCCL_FUNCTIONS(LOAD)
    LOAD(GetErrorString, )
    LOAD(GetLastError, )
#undef LOAD
    if (nccl->GetVersion && !check_version(nccl, error)) return false;
    return !missing || FAIL(error, "the library that was loaded as NCCL has no %s", missing);
}
