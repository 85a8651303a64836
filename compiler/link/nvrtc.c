#include "compiler/link/nvrtc.h"

#include <dlfcn.h>
#include <limits.h>

#include "compiler/base/diagnostic.h"
#include "compiler/base/embedded.h"
#include "runtime/base/nvidia_library.h"

typedef struct NvrtcProgram *ProgramHandle;

// The part of nvrtc.h that is used, so that ingot builds without the toolkit. Each returns 0 on success.
#define NVRTC_FUNCTIONS(X)                                                                                             \
    X(Version, int *, int *)                                                                                           \
    X(GetNumSupportedArchs, int *)                                                                                     \
    X(GetSupportedArchs, int *)                                                                                        \
    X(CreateProgram, ProgramHandle *, const char *, const char *, int, const char *const *, const char *const *)       \
    X(CompileProgram, ProgramHandle, int, const char *const *)                                                         \
    X(GetProgramLogSize, ProgramHandle, size_t *)                                                                      \
    X(GetProgramLog, ProgramHandle, char *)                                                                            \
    X(GetPTXSize, ProgramHandle, size_t *)                                                                             \
    X(GetPTX, ProgramHandle, char *)                                                                                   \
    X(GetCUBINSize, ProgramHandle, size_t *)                                                                           \
    X(GetCUBIN, ProgramHandle, char *)                                                                                 \
    X(DestroyProgram, ProgramHandle *)

struct Nvrtc {
#define DECLARE(name, ...) int (*(name))(__VA_ARGS__);
    NVRTC_FUNCTIONS(DECLARE)
#undef DECLARE
    const char *version;
    bool has_cache; // from 12.9; using it would start the driver, and skip the report of registers
    int capability_count, *capabilities;
};

// NVRTC opens its other half by name alone, which fails if the toolkit is not on the loader's path, unless it is open.
static void open_builtins(Arena *arena, void *library, const char *version) {
    char *folder = arena_alloc(arena, PATH_MAX);
    if (dlinfo(library, RTLD_DI_ORIGIN, folder) == 0)
        dlopen(arena_format(arena, "%s/libnvrtc-builtins.so.%s", folder, version), RTLD_NOW);
}

Nvrtc *nvrtc_load(Arena *arena, Error *error) {
    NvidiaLibrary wanted = {"libnvrtc", "INGOT_NVRTC", "nvidia-cuda-nvrtc", .newest_major = NVIDIA_NEWEST_MAJOR};
    void *library = nvidia_library_open(wanted, error);
    if (!library) return NULL;
    Nvrtc *nvrtc = NEW(arena, Nvrtc, 0);
#define LOAD(name, ...)                                                                                                \
    *(void **)&nvrtc->name = dlsym(library, "nvrtc" #name);                                                            \
    if (!nvrtc->name) return error_set(error, "this NVRTC has no nvrtc" #name), NULL;
    NVRTC_FUNCTIONS(LOAD)
#undef LOAD
    int major, minor;
    nvrtc->Version(&major, &minor);
    nvrtc->version = arena_format(arena, "%d.%d", major, minor);
    open_builtins(arena, library, nvrtc->version);
    nvrtc->has_cache = 100 * major + minor >= 1209;
    nvrtc->GetNumSupportedArchs(&nvrtc->capability_count);
    nvrtc->capabilities = NEW_ARRAY(arena, int, nvrtc->capability_count);
    nvrtc->GetSupportedArchs(nvrtc->capabilities);
    return nvrtc;
}

bool nvrtc_supports(const Nvrtc *nvrtc, int capability) {
    for (int i = 0; i < nvrtc->capability_count; i++)
        if (nvrtc->capabilities[i] == capability) return true;
    return false;
}

const char *nvrtc_version(const Nvrtc *nvrtc) {
    return nvrtc->version;
}

// Compiling

typedef struct NvrtcRun {
    const Nvrtc *nvrtc;
    Cache *cache;
    CacheKey key;
    const char *source;
    StringList header_names, headers, options;
    CudaModule *module;
    ProgramHandle program;
} NvrtcRun;

enum { PART_PTX, PART_CUBIN, PART_LOG, PART_COUNT };

static void fill_module(CudaModule *module, const CachePart parts[PART_COUNT]) {
    module->log = parts[PART_LOG].bytes;
    if (!module->compiled) return;
    module->ptx = parts[PART_PTX].bytes, module->ptx_size = parts[PART_PTX].size;
    if (module->target.has_cubin) module->cubin = parts[PART_CUBIN].bytes, module->cubin_size = parts[PART_CUBIN].size;
}

static void start(void *context) {
    NvrtcRun *run = context;
    if (run->nvrtc->CreateProgram(&run->program, run->source, "cuda_kernels.cu", run->headers.count, run->headers.items,
                                  run->header_names.items))
        fatal("cannot start NVRTC");
}

static void compile(void *context) {
    NvrtcRun *run = context;
    run->module->compiled = run->nvrtc->CompileProgram(run->program, run->options.count, run->options.items) == 0;
}

static CachePart fetch(const NvrtcRun *run, int get_size(ProgramHandle, size_t *), int get(ProgramHandle, char *)) {
    size_t size = 0;
    get_size(run->program, &size);
    char *bytes = arena_alloc(run->cache->arena, size + 1);
    if (size && get(run->program, bytes) != 0) fatal("NVRTC did not hand over its result");
    return (CachePart){bytes, size};
}

static void finish(void *context) {
    NvrtcRun *run = context;
    const Nvrtc *nvrtc = run->nvrtc;
    CachePart parts[PART_COUNT] = {
        [PART_CUBIN] = {"", 0}, [PART_LOG] = fetch(run, nvrtc->GetProgramLogSize, nvrtc->GetProgramLog)};
    if (run->module->compiled) {
        parts[PART_PTX] = fetch(run, nvrtc->GetPTXSize, nvrtc->GetPTX);
        if (run->module->target.has_cubin) parts[PART_CUBIN] = fetch(run, nvrtc->GetCUBINSize, nvrtc->GetCUBIN);
        cache_put(run->cache, run->key, parts, PART_COUNT);
    }
    fill_module(run->module, parts);
    nvrtc->DestroyProgram(&run->program);
}

// The version has no patch level, so the library's own bytes count too.
static CacheKey identify(const Nvrtc *nvrtc) {
    Dl_info library;
    if (!dladdr(*(void *const *)&nvrtc->CompileProgram, &library)) fatal("cannot tell which file NVRTC came from");
    return cache_key_add_file(cache_key_add((CacheKey){0}, nvrtc->version), library.dli_fname);
}

void nvrtc_add(const Nvrtc *nvrtc, Cache *cache, const char *source, CudaModule *modules, int count, Jobs *jobs) {
    Arena *arena = cache->arena;
    NvrtcRun common = {nvrtc, cache, cache_key_add(identify(nvrtc), source), .source = source};
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        if (!text_starts_with(file->path, "templates/")) continue;
        PUSH(arena, common.header_names, file->path);
        PUSH(arena, common.headers, file->bytes);
        common.key = cache_key_add(cache_key_add(common.key, file->path), file->bytes);
    }
    for (CudaModule *module = modules; module < modules + count; module++) {
        NvrtcRun *run = arena_copy(arena, &common, sizeof common);
        run->module = module;
        PUSH(arena, run->options, arena_format(arena, "--gpu-architecture=%s", module->target.name));
        PUSH(arena, run->options, "--std=c++17");
        PUSH(arena, run->options, "--fmad=false"); // operations round alike whether or not they share a kernel
        PUSH(arena, run->options, "--ptxas-options=--verbose");
        if (nvrtc->has_cache) PUSH(arena, run->options, "--no-cache");
        run->key = cache_key_add(run->key, text_join(arena, run->options, " "));
        CachePart parts[PART_COUNT];
        module->compiled = cache_get(cache, run->key, parts, PART_COUNT);
        if (module->compiled) fill_module(module, parts);
        else PUSH(arena, *jobs, {module->target.name, run, start, compile, finish});
    }
}
