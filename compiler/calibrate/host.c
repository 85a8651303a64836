#include "compiler/calibrate/host.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>

#include "compiler/target/model_source.h"
#include "runtime/base/cores.h"
#include "runtime/exec/cpu/instruction_set.h"

InstructionSet host_instruction_set(void) {
    InstructionSet isa = ISA_AVX512;
    while (!instruction_set_runs_here(isa)) isa--;
    return isa;
}

static char *new_lines(Arena *arena, size_t bytes) {
    char *start = arena_alloc(arena, bytes + CACHE_LINE);
    return start + -(uintptr_t)start % CACHE_LINE;
}

Host host_open(const Graph *graph, const char *workspace) {
    Arena *arena = graph->arena;
    size_t columns = 0;
    FOR_EACH (node, graph->nodes)
        if (node->weight) columns = max_of(columns, node->weight->layout.columns);
    int threads = cores_available();
    size_t row_bytes = columns * sizeof(float), own_bytes = (TILE_FLOAT_ROWS + 2) * row_bytes;
    Error error;
    Team *team = team_start(threads, new_lines(arena, (CPU_STEP_ROWS + TILE_FLOAT_ROWS) * row_bytes),
                            new_lines(arena, threads * own_bytes), own_bytes, &error);
    if (!team) fatal("%s", error.message);
    return (Host){arena, host_instruction_set(), toolchain_open(arena, workspace, cache_open(arena)), .team = team};
}

void host_close(Host *host) {
    team_stop(host->team);
    cache_trim(host->toolchain->cache);
}

void host_refuse_non_finite(const char *what) {
    progress_erase();
    fatal("cannot calibrate: a value of %s is not finite when the model runs", what);
}

CpuKernel *const *host_load_kernels(Host *host, const Text *source) {
    Arena *arena = host->arena;
    write_whole_file(arena, workspace_path(arena, "cpu_kernels.c"), source->chars, source->length);
    Jobs jobs = {0};
    toolchain_add(host->toolchain, "calibration", "cpu_kernels.c", instruction_set_flags(arena, host->isa, ""), &jobs);
    jobs_run(arena, jobs);
    const char *path = toolchain_link_module(host->toolchain, workspace_new_name(arena, "kernels.so"));
    void *module = dlopen(path, RTLD_NOW),
         *table = module ? dlsym(module, instruction_set_builds[host->isa].table) : NULL;
    if (!table) fatal("cannot load the kernels for calibration: %s; TMPDIR chooses another folder", dlerror());
    return table;
}

char *host_reserve(uint64_t bytes) {
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED)
        fatal("cannot allocate %s to calibrate: %s", progress_format_size(bytes).text, strerror(errno));
    return pages;
}
