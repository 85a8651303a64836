// NVRTC, less the work that the simulator never uses. INGOT_NVRTC names this library. See docs/testing.md.
//
// It makes the same PTX, and keeps it in the folder $QUICK_CACHE. It makes no cubin, and no fallback: the PTX that
// ingot adds for cards that were not asked for. The functions that are not here are found in NVRTC itself.

#include <dlfcn.h>
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static const char architecture_option[] = "--gpu-architecture=sm_";
static const char no_fallback[] = "a quick build has no fallback PTX";
static const char no_cubin[] = "\177ELF"; // enough for the simulator to decline it

struct _nvrtcProgram {
    nvrtcProgram real;
    XXH64_hash_t hash; // of all that the PTX is made from
    char *ptx;
};

static void add_to_hash(nvrtcProgram prog, const char *text) {
    prog->hash = XXH64(text, strlen(text), prog->hash);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    if (!(*prog = calloc(1, sizeof **prog))) return NVRTC_ERROR_OUT_OF_MEMORY;
    int major, minor;
    nvrtcVersion(&major, &minor);
    (*prog)->hash = 100 * major + minor;
    add_to_hash(*prog, src);
    for (int i = 0; i < numHeaders; i++) add_to_hash(*prog, headers[i]);
    return REAL(nvrtcCreateProgram)(&(*prog)->real, src, name, numHeaders, headers, includeNames);
}

// NULL if there is no such file.
static char *read_text(const char *path) {
    FILE *file = fopen(path, "r");
    if (!file) return NULL;
    char *text = NULL;
    if (getdelim(&text, &(size_t){0}, 0, file) < 0) abort();
    fclose(file);
    return text;
}

// Other builds may be writing the same.
static void write_text(const char *path, const char *text) {
    char *partial;
    if (asprintf(&partial, "%s.%d", path, gettid()) < 0) abort();
    FILE *file = fopen(partial, "w");
    if (!file || fputs(text, file) < 0 || fclose(file) != 0 || rename(partial, path) != 0) perror(partial), abort();
    free(partial);
}

static nvrtcResult compile(nvrtcProgram prog, int count, const char *const *options) {
    size_t size;
    nvrtcResult result = REAL(nvrtcCompileProgram)(prog->real, count, options);
    if (result || (result = REAL(nvrtcGetPTXSize)(prog->real, &size))) return result;
    return (prog->ptx = malloc(size)) ? REAL(nvrtcGetPTX)(prog->real, prog->ptx) : NVRTC_ERROR_OUT_OF_MEMORY;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    if (strncmp(options[0], architecture_option, strlen(architecture_option)) != 0)
        return (prog->ptx = strdup(no_fallback)) ? NVRTC_SUCCESS : NVRTC_ERROR_OUT_OF_MEMORY;
    char virtual[64], *path;
    snprintf(virtual, sizeof virtual, "--gpu-architecture=compute_%s", options[0] + strlen(architecture_option));
    const char *changed[numOptions];
    for (int i = 0; i < numOptions; i++) add_to_hash(prog, changed[i] = i ? options[i] : virtual);
    if (asprintf(&path, "%s/%016llx.ptx", getenv("QUICK_CACHE"), (unsigned long long)prog->hash) < 0) abort();
    nvrtcResult result = NVRTC_SUCCESS;
    if (!(prog->ptx = read_text(path)) && !(result = compile(prog, numOptions, changed))) write_text(path, prog->ptx);
    free(path);
    return result;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    return REAL(nvrtcGetProgramLogSize)(prog->real, logSizeRet);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    return REAL(nvrtcGetProgramLog)(prog->real, log);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t *ptxSizeRet) {
    *ptxSizeRet = strlen(prog->ptx) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char *ptx) {
    memcpy(ptx, prog->ptx, strlen(prog->ptx) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    (void)prog;
    *cubinSizeRet = sizeof no_cubin;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    (void)prog;
    memcpy(cubin, no_cubin, sizeof no_cubin);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*prog)->real);
    free((*prog)->ptx);
    free(*prog);
    *prog = NULL;
    return result;
}
