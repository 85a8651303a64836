#include "runtime/base/staged_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static bool check(const StagedFile *file, bool succeeded, Error *error) {
    return succeeded || FAIL(error, "cannot write %s: %s", file->path, strerror(errno));
}

static bool is_stream(const char *path) {
    struct stat status;
    return (stat(path, &status) == 0 && !S_ISREG(status.st_mode)) || strncmp(path, "/dev/std", 8) == 0 ||
           strncmp(path, "/dev/fd/", 8) == 0;
}

static int open_beside(StagedFile *file, int mode) {
    const char *slash = strrchr(file->path, '/');
    int length = slash ? slash + 1 - file->path : 0;
    char *name = file->temporary_path;
    if (length > PATH_MAX - 64) return errno = ENAMETOOLONG, -1;
    snprintf(name, PATH_MAX, "%.*s.", length, file->path);
    int descriptor = access("/proc/self/fd", X_OK) == 0 ? open(name, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode) : -1;
    file->nameless = descriptor >= 0;

    struct timespec now; // processes in different containers share ids
    clock_gettime(CLOCK_REALTIME, &now);
    snprintf(name + length, PATH_MAX - length, ".ingot-%d-%ld.partial", getpid(), now.tv_nsec);
    return file->nameless ? descriptor : open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
}

bool staged_file_open(StagedFile *file, const char *path, int mode, Error *error) {
    *file = (StagedFile){.path = path};
    int descriptor = is_stream(path) ? open(path, O_WRONLY | O_TRUNC | O_CLOEXEC) : open_beside(file, mode);
    if (descriptor >= 0) file->stream = fdopen(descriptor, "w");
    return check(file, file->stream != NULL, error);
}

bool staged_file_write(StagedFile *file, const void *bytes, size_t size, Error *error) {
    return check(file, fwrite(bytes, 1, size, file->stream) == size, error);
}

static bool store(StagedFile *file) {
    char open_file[32];
    snprintf(open_file, sizeof open_file, "/proc/self/fd/%d", fileno(file->stream));
    if (fdatasync(fileno(file->stream)) != 0) return false; // some file systems report a full disk only now
    if (file->nameless)
        file->nameless = linkat(AT_FDCWD, open_file, AT_FDCWD, file->temporary_path, AT_SYMLINK_FOLLOW) != 0;
    return !file->nameless;
}

bool staged_file_settle(StagedFile *file, Error *error) {
    return check(file, fflush(file->stream) == 0 && (!*file->temporary_path || store(file)), error);
}

bool staged_file_commit(StagedFile *file, Error *error) {
    bool ok = staged_file_settle(file, error) &&
              check(file, !*file->temporary_path || rename(file->temporary_path, file->path) == 0, error);
    staged_file_discard(file);
    return ok;
}

void staged_file_discard(StagedFile *file) {
    if (!file->stream) return;
    fclose(file->stream);
    file->stream = NULL;
    if (*file->temporary_path) unlink(file->temporary_path);
}
