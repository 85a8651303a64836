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

static void add_to_hash(nvrtcProgram program, const char *text) {
    program->hash = XXH64(text, strlen(text), program->hash);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name, int count,
                               const char *const *headers, const char *const *names) {
    if (!(*program = calloc(1, sizeof **program))) return NVRTC_ERROR_OUT_OF_MEMORY;
    int major, minor;
    nvrtcVersion(&major, &minor);
    (*program)->hash = 100 * major + minor;
    add_to_hash(*program, source);
    for (int i = 0; i < count; i++) add_to_hash(*program, headers[i]);
    return REAL(nvrtcCreateProgram)(&(*program)->real, source, name, count, headers, names);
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

static nvrtcResult compile(nvrtcProgram program, int count, const char *const *options) {
    size_t size;
    nvrtcResult result = REAL(nvrtcCompileProgram)(program->real, count, options);
    if (result || (result = REAL(nvrtcGetPTXSize)(program->real, &size))) return result;
    return (program->ptx = malloc(size)) ? REAL(nvrtcGetPTX)(program->real, program->ptx) : NVRTC_ERROR_OUT_OF_MEMORY;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    if (strncmp(options[0], architecture_option, strlen(architecture_option)) != 0)
        return (program->ptx = strdup(no_fallback)) ? NVRTC_SUCCESS : NVRTC_ERROR_OUT_OF_MEMORY;
    char virtual[64], *path;
    snprintf(virtual, sizeof virtual, "--gpu-architecture=compute_%s", options[0] + strlen(architecture_option));
    const char *changed[count];
    for (int i = 0; i < count; i++) add_to_hash(program, changed[i] = i ? options[i] : virtual);
    if (asprintf(&path, "%s/%016llx.ptx", getenv("QUICK_CACHE"), (unsigned long long)program->hash) < 0) abort();
    nvrtcResult result = NVRTC_SUCCESS;
    if (!(program->ptx = read_text(path)) && !(result = compile(program, count, changed)))
        write_text(path, program->ptx);
    free(path);
    return result;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    return REAL(nvrtcGetProgramLogSize)(program->real, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) {
    return REAL(nvrtcGetProgramLog)(program->real, log);
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) {
    *size = strlen(program->ptx) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) {
    memcpy(ptx, program->ptx, strlen(program->ptx) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    (void)program;
    *size = sizeof no_cubin;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    (void)program;
    memcpy(cubin, no_cubin, sizeof no_cubin);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    nvrtcResult result = REAL(nvrtcDestroyProgram)(&(*program)->real);
    free((*program)->ptx);
    free(*program);
    *program = NULL;
    return result;
}
