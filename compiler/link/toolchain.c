#include "compiler/link/toolchain.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "compiler/base/diagnostic.h"
#include "compiler/base/embedded.h"
#include "runtime/base/file.h"

// Running the compiler

typedef struct Compiler {
    const char *title, *variable, *usual_name, *package;
} Compiler;

static const Compiler c_compiler = {"the C compiler", "CC", "cc", "gcc or clang"};
static const Compiler mpi_compiler = {"MPI's C compiler", "MPICC", "mpicc", "an MPI, such as libopenmpi-dev"};

typedef struct CompilerRun {
    Toolchain *toolchain;
    const Compiler *compiler;
    StringList command;
    const char *output, *log, *rule; // paths; the last is of an object's rule for make
    CacheKey key;                    // of an object
    pid_t process;
    bool succeeded;
} CompilerRun;

static void add_words(Arena *arena, StringList *command, const char *words) {
    char *rest = arena_copy(arena, words, strlen(words));
    for (const char *word; (word = strtok_r(rest, " \t", &rest));) PUSH(arena, *command, word);
}

static StringList compiler_command(Arena *arena, const Compiler *compiler, const char *flags) {
    StringList command = {0};
    const char *chosen = getenv(compiler->variable);
    if (chosen) add_words(arena, &command, chosen);
    if (!command.count) PUSH(arena, command, compiler->usual_name);
    add_words(arena, &command, flags);
    return command;
}

static CompilerRun *new_run(Toolchain *toolchain, const Compiler *compiler, StringList command,
                            const char *output_name) {
    Arena *arena = toolchain->arena;
    const char *output = workspace_path(arena, output_name);
    return NEW(arena, CompilerRun, toolchain, compiler, command, output, .log = arena_format(arena, "%s.log", output));
}

static void start(void *context) {
    CompilerRun *run = context;
    Arena *arena = run->toolchain->arena;
    PUSH(arena, run->command, "-o");
    PUSH(arena, run->command, run->output);
    run->process = workspace_start(run->command, arena, run->log);
    if (run->process < 0)
        fatal("cannot run %s '%s': %s; install %s, or set %s", run->compiler->title, run->command.items[0],
              strerror(errno), run->compiler->package, run->compiler->variable);
}

static void await(void *context) {
    CompilerRun *run = context;
    run->succeeded = workspace_wait(run->process);
}

// `bytes` is NULL if the file cannot be read.
static CachePart read_file(Arena *arena, const char *path) {
    MappedFile file;
    if (!file_map(&file, path, &(Error){0})) return (CachePart){0};
    CachePart contents = {arena_copy(arena, file.bytes, file.size), file.size};
    file_unmap(&file);
    return contents;
}

static void report(const CompilerRun *run) {
    CachePart log = read_file(run->toolchain->arena, run->log);
    if (!run->succeeded)
        fatal("%s '%s' failed (--emit DIR keeps the sources)%s%s", run->compiler->title, run->command.items[0],
              log.size ? ":\n" : "", log.size ? log.bytes : "");
    if (log.size) note("%s says:\n%s", run->compiler->title, log.bytes);
}

static const char *run_now(Toolchain *toolchain, const Compiler *compiler, StringList command,
                           const char *output_name) {
    CompilerRun *run = new_run(toolchain, compiler, command, output_name);
    start(run);
    await(run);
    report(run);
    return run->output;
}

static const char *write_source(Arena *arena, const char *name, const char *bytes, size_t size) {
    const char *path = workspace_path(arena, name);
    write_whole_file(arena, path, bytes, size);
    return path;
}

// What an object depends on

// The file that a word of a command names, if any.
static const char *find_program(Arena *arena, const char *word) {
    const char *search = getenv("PATH");
    char *rest = arena_format(arena, "%s", search && !strchr(word, '/') ? search : "");
    for (const char *folder; (folder = strsep(&rest, ":"));) {
        const char *path = *folder ? arena_format(arena, "%s/%s", folder, word) : word;
        if (access(path, X_OK) == 0) return path;
    }
    return word;
}

// The predefined macros tell the version of a compiler behind a wrapper, and what -march=native stands for.
static CacheKey identify_compiler(Toolchain *toolchain) {
    Arena *arena = toolchain->arena;
    StringList command = compiler_command(arena, &c_compiler, "-w -dM -E -c -x c /dev/null");
    const char *macros = run_now(toolchain, &c_compiler, command, "macros");
    CacheKey key = cache_key_add_file((CacheKey){0}, macros);
    StringList programs = compiler_command(arena, &c_compiler, "as");
    FOR_EACH (word, programs) key = cache_key_add_file(key, find_program(arena, word));
    for (const char *const *name = (const char *[]){"CPATH", "C_INCLUDE_PATH", NULL}; *name; name++) {
        const char *folders = getenv(*name);
        key = cache_key_add(key, folders ? folders : "");
    }
    return key;
}

// The files outside the workspace that a rule for make depends on, one a line.
static Text system_headers(const Toolchain *toolchain, const char *rule) {
    Arena *arena = toolchain->arena;
    const char *own_folder = strrchr(toolchain->workspace, '/'); // compilers respell the rest of a path
    Text paths = text_new(arena), path = text_new(arena);
    for (const char *c = rule; *c; c++) {
        bool is_escaped = (c[0] == '\\' && (c[1] == ' ' || c[1] == '#')) || (c[0] == '$' && c[1] == '$');
        if (is_escaped || !strchr("\\ \n", *c)) {
            text_append(&path, c += is_escaped, 1);
        } else if (path.length) {
            if (!strstr(path.chars, own_folder + 1)) text_add(&paths, "%s\n", path.chars);
            path = text_new(arena);
        }
    }
    return paths;
}

static CacheKey hash_files(Arena *arena, CachePart paths) {
    CacheKey key = {0};
    char *rest = arena_copy(arena, paths.bytes, paths.size);
    for (const char *path; (path = strtok_r(rest, "\n", &rest));) key = cache_key_add_file(key, path);
    return key;
}

// Objects in the cache. Which of the system's headers one needs is known only once it has been compiled, so they are
// listed in its entry and not in its key.

enum { PART_OBJECT, PART_LOG, PART_HEADERS, PART_HEADERS_HASH, PART_COUNT };

static void store(void *context) {
    const CompilerRun *run = context;
    Arena *arena = run->toolchain->arena;
    CachePart object = read_file(arena, run->output), log = read_file(arena, run->log),
              rule = read_file(arena, run->rule);
    if (!run->succeeded || !object.bytes || !log.bytes || !rule.bytes) return;
    Text paths = system_headers(run->toolchain, rule.bytes);
    CachePart headers = {paths.chars, paths.length};
    CacheKey hash = hash_files(arena, headers);
    CachePart parts[PART_COUNT] = {object, log, headers, {(const char *)&hash, sizeof hash}};
    cache_put(run->toolchain->cache, run->key, parts, PART_COUNT);
}

static bool restore(const CompilerRun *run) {
    Arena *arena = run->toolchain->arena;
    CachePart parts[PART_COUNT];
    if (!cache_get(run->toolchain->cache, run->key, parts, PART_COUNT)) return false;
    CacheKey hash = hash_files(arena, parts[PART_HEADERS]);
    if (parts[PART_HEADERS_HASH].size != sizeof hash || memcmp(parts[PART_HEADERS_HASH].bytes, &hash, sizeof hash) != 0)
        return false;
    write_whole_file(arena, run->output, parts[PART_OBJECT].bytes, parts[PART_OBJECT].size);
    write_whole_file(arena, run->log, parts[PART_LOG].bytes, parts[PART_LOG].size);
    return true;
}

// Building

Toolchain *toolchain_open(Arena *arena, const char *workspace, Cache *cache) {
    Toolchain *toolchain = NEW(arena, Toolchain, arena, cache, .workspace = workspace);
    toolchain->key = identify_compiler(toolchain);
    for (const EmbeddedFile *file = embedded_files; file->path; file++) {
        bool is_archive = text_ends_with(file->path, ".a");
        if (!is_archive && !text_ends_with(file->path, ".h")) continue;
        const char *path = write_source(arena, file->path, file->bytes, file->end - file->bytes);
        if (is_archive) PUSH(arena, toolchain->archives, path);
        else toolchain->key = cache_key_add(cache_key_add(toolchain->key, file->path), file->bytes);
    }
    return toolchain;
}

void toolchain_add(Toolchain *toolchain, const char *name, const char *source, StringList flags, Jobs *jobs) {
    Arena *arena = toolchain->arena;
    // Contraction is off because a token's logits must not depend on which loop computed them.
    StringList command =
        compiler_command(arena, &c_compiler, "-std=c11 -O2 -pipe -fPIC -ffp-contract=off -fno-math-errno -Wall -c");
    FOR_EACH (flag, flags) PUSH(arena, command, flag);
    CompilerRun *run = new_run(toolchain, &c_compiler, command, arena_format(arena, "%s.o", name));
    const char *path = workspace_path(arena, source);
    run->key = cache_key_add_file(cache_key_add(toolchain->key, source), path);
    run->key = cache_key_add(run->key, text_join(arena, command, " "));
    PUSH(arena, toolchain->objects, run);
    run->succeeded = restore(run);
    if (run->succeeded) return;

    run->rule = arena_format(arena, "%s.d", run->output);
    const char *files[] = {"-MD", "-MF", run->rule, "-I", toolchain->workspace, path};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++) PUSH(arena, run->command, files[i]);
    PUSH(arena, *jobs, {name, run, start, await, store});
}

void toolchain_check_mpi(Arena *arena) {
    static const char source[] = "#include <mpi.h>\n";
    StringList command = compiler_command(arena, &mpi_compiler, "-w -c");
    PUSH(arena, command, write_source(arena, "has_mpi.c", source, strlen(source)));
    run_now(&(Toolchain){.arena = arena}, &mpi_compiler, command, "has_mpi.o");
}

// It is small, and not cached: the same command may stand for another MPI next time.
void toolchain_add_mpi(Toolchain *toolchain) {
    Arena *arena = toolchain->arena;
    const EmbeddedFile *file = embedded_files;
    while (!text_equal(file->path, "runtime/exec/mpi/calls.c")) file++;
    StringList command = compiler_command(arena, &mpi_compiler, "-std=c11 -O2 -pipe -fPIC -c -I");
    PUSH(arena, command, toolchain->workspace);
    PUSH(arena, command, write_source(arena, file->path, file->bytes, file->end - file->bytes));
    toolchain->mpi_object = run_now(toolchain, &mpi_compiler, command, "mpi_calls.o");
}

// A library shows ingot.h alone, and its own calls stay inside it, so that a process can hold several.
static void add_library_flags(Arena *arena, StringList *command) {
    static const char script[] = "{ global: ingot_*; local: *; };\n";
    add_words(arena, command, "-shared -Wl,-Bsymbolic,-z,defs,-u,ingot_open,-u,ingot_feed,--wrap=stdin -Xlinker");
    PUSH(arena, *command,
         arena_format(arena, "--version-script=%s", write_source(arena, "exports", script, strlen(script))));
}

static const char *link_objects(Toolchain *toolchain, const Compiler *linker, StringList command, const char *name) {
    Arena *arena = toolchain->arena;
    FOR_EACH (object, toolchain->objects) {
        report(object);
        PUSH(arena, command, object->output);
    }
    if (toolchain->mpi_object) PUSH(arena, command, toolchain->mpi_object);
    PUSH(arena, command, "-Wl,--start-group");
    FOR_EACH (archive, toolchain->archives) PUSH(arena, command, archive);
    add_words(arena, &command, "-Wl,--end-group -pthread -ldl -lm");
    toolchain->objects.count = 0;
    return run_now(toolchain, linker, command, name);
}

const char *toolchain_link(Toolchain *toolchain, bool as_library) {
    const Compiler *linker = toolchain->mpi_object ? &mpi_compiler : &c_compiler;
    StringList command = compiler_command(toolchain->arena, linker, "-Wl,--gc-sections");
    if (as_library) add_library_flags(toolchain->arena, &command);
    return link_objects(toolchain, linker, command, "code");
}

const char *toolchain_link_module(Toolchain *toolchain, const char *name) {
    return link_objects(toolchain, &c_compiler,
                        compiler_command(toolchain->arena, &c_compiler, "-shared -Wl,-Bsymbolic"), name);
}
