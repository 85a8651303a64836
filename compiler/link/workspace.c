#include "compiler/link/workspace.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compiler/base/diagnostic.h"
#include "runtime/base/numbers.h"

enum { MAX_PROCESSES = 16 };

static const int stopping_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGBUS};

static struct {
    const char *folder;
    pid_t janitor;
    int to_janitor;
    int new_names;
    volatile pid_t processes[MAX_PROCESSES]; // each leads its own group; 0 for none
} workspace;

// False, with errno set, if not everything could be written.
static bool write_fully(int descriptor, const void *bytes, size_t size) {
    for (const char *next = bytes; size;) {
        ssize_t written = write(descriptor, next, size);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) next += written, size -= written;
    }
    return true;
}

// The janitor: a process that is sent paths, and removes them when the pipe closes. So even SIGKILL leaves nothing.

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static _Noreturn void be_janitor(Arena *arena, int from_build) {
    enum { TRIES = 3, OPEN_FOLDERS = 8 }; // a compiler that outlived the build may add a file meanwhile
    setsid();
    workspace_ignore_interruptions();
    Text paths = text_new(arena);
    char piece[PIPE_BUF];
    for (ssize_t size; (size = read(from_build, piece, sizeof piece)) > 0;) text_append(&paths, piece, size);
    for (const char *path = paths.chars; path < paths.chars + paths.length; path += strlen(path) + 1)
        for (int i = 0; i < TRIES; i++) nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS);
    _exit(0);
}

static void start_janitor(Arena *arena) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0 || (workspace.janitor = fork()) < 0)
        fatal("cannot start a process: %s", strerror(errno));
    close(ends[workspace.janitor ? 0 : 1]);
    if (!workspace.janitor) be_janitor(arena, ends[0]);
    workspace.to_janitor = ends[1];
}

void workspace_adopt(const char *path) {
    write_fully(workspace.to_janitor, path, strlen(path) + 1); // at most PIPE_BUF, so it arrives whole or not at all
}

// Ending

// Safe in a signal handler.
static void clean_up(void) {
    for (int i = 0; i < MAX_PROCESSES; i++) {
        pid_t process = workspace.processes[i];
        if (process && kill(-process, SIGTERM) == 0) waitpid(process, NULL, 0);
    }
    close(workspace.to_janitor);
    waitpid(workspace.janitor, NULL, 0);
}

static void stop(int signal_number) {
    const char *message = signal_number == SIGBUS
                              ? "ingot: error: a file was cut short or lost while it was being read\n"
                              : "\ningot: error: interrupted\n";
    write_fully(STDERR_FILENO, message, strlen(message));
    clean_up();
    _exit(1);
}

static void handle_signals(void) {
    for (size_t i = 0; i < COUNT_OF(stopping_signals); i++) {
        struct sigaction before, action = {.sa_handler = stop};
        sigfillset(&action.sa_mask);
        if (sigaction(stopping_signals[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(stopping_signals[i], &action, NULL);
    }
    signal(SIGXFSZ, SIG_IGN); // so that a write past the limit fails and is reported
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); // if it came ignored, there would be no status to wait for
}

void workspace_ignore_interruptions(void) {
    for (size_t i = 0; i < COUNT_OF(stopping_signals); i++) signal(stopping_signals[i], SIG_IGN);
}

// Files and programs

const char *workspace_open(Arena *arena) {
    // Were a standard stream closed, the next file to be opened would get what is printed.
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        if (fcntl(stream, F_GETFD) < 0 && open("/dev/null", O_RDWR) != stream) fatal("cannot open /dev/null");
    start_janitor(arena);
    handle_signals();
    atexit(clean_up);

    const char *parent = getenv("TMPDIR");
    if (!parent || !*parent || strpbrk(parent, "\"\\\n")) parent = "/tmp"; // gcc pastes paths into its assembly
    char *folder = arena_format(arena, "%s%s/ingot-XXXXXX", *parent == '/' ? "" : "./", parent);
    if (!mkdtemp(folder)) fatal("cannot make a temporary folder in %s: %s", parent, strerror(errno));
    workspace_adopt(folder);
    return workspace.folder = folder;
}

static void make_parents(Arena *arena, const char *path) {
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(arena_copy(arena, path, slash - path), 0777);
}

const char *workspace_path(Arena *arena, const char *name) {
    return arena_format(arena, "%s/%s", workspace.folder, name);
}

const char *workspace_new_name(Arena *arena, const char *name) {
    return arena_format(arena, "%d-%s", ++workspace.new_names, name);
}

pid_t workspace_start(StringList command, Arena *arena, const char *log_path) {
    PUSH(arena, command, NULL);
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log_path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    pid_t process;
    int problem = posix_spawnp(&process, command.items[0], &files, &attributes, (char *const *)command.items, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (problem) return errno = problem, -1;
    for (int i = 0; i < MAX_PROCESSES; i++) {
        if (workspace.processes[i]) continue;
        workspace.processes[i] = process;
        break;
    }
    return process;
}

bool workspace_wait(pid_t process) {
    int status = 1;
    waitpid(process, &status, 0);
    for (int i = 0; i < MAX_PROCESSES; i++)
        if (workspace.processes[i] == process) workspace.processes[i] = 0;
    return status == 0;
}

void write_whole_file(Arena *arena, const char *path, const void *bytes, size_t size) {
    make_parents(arena, path);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (descriptor < 0 || !write_fully(descriptor, bytes, size) || close(descriptor) != 0)
        fatal("cannot write %s: %s", path, strerror(errno));
}
