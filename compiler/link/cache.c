#include "compiler/link/cache.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "compiler/base/diagnostic.h"
#include "runtime/base/count.h"
#include "runtime/base/numbers.h"
#include "runtime/base/staged_file.h"

enum { DEFAULT_LIMIT_MB = 1000, PIECE_BYTES = 16 << 20 };

// Keys

CacheKey cache_key_add_bytes(CacheKey key, const void *bytes, size_t size) {
    XXH128_hash_t more = XXH3_128bits(bytes, size);
    uint64_t both[] = {key.low, key.high, more.low64, more.high64};
    XXH128_hash_t hash = XXH3_128bits(both, sizeof both);
    return (CacheKey){hash.low64, hash.high64};
}

CacheKey cache_key_add(CacheKey key, const char *text) {
    return cache_key_add_bytes(key, text, strlen(text));
}

CacheKey cache_key_add_file(CacheKey key, const char *path) {
    MappedFile file;
    if (!file_share(&file, path, NULL, &(Error){0})) return cache_key_add(key, "no such file");
    key = cache_key_add_bytes(key, file.bytes, file.size);
    file_unmap(&file);
    return key;
}

// The folder

// The XDG specification has a relative path ignored.
static const char *find_folder(Arena *arena, const char *name) {
    const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (caches && *caches == '/') return arena_format(arena, "%s/ingot/%s", caches, name);
    return home && *home == '/' ? arena_format(arena, "%s/.cache/ingot/%s", home, name) : NULL;
}

// Makes at most `levels` folders, so that a missing home stays missing.
static void make_folder(Arena *arena, const char *path, int levels) {
    if (levels > 1) make_folder(arena, arena_copy(arena, path, strrchr(path, '/') - path), levels - 1);
    mkdir(path, 0700);
}

// Entries become part of executables, so nobody else may be able to write them.
static bool is_private(const char *folder) {
    struct stat status;
    return stat(folder, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & S_IWOTH);
}

static Cache *open_folder(Arena *arena, const char *name, bool keeps_latest) {
    const char *limit = getenv("INGOT_CACHE_MB");
    double megabytes = DEFAULT_LIMIT_MB;
    if (limit && *limit && (!count_parse(limit, &megabytes) || megabytes > 1e9))
        fatal("INGOT_CACHE_MB must be a whole number of megabytes, or 0 for no cache, not '%s'", limit);
    return NEW(arena, Cache, arena, megabytes ? find_folder(arena, name) : NULL, .limit_bytes = megabytes * 1e6,
               .keeps_latest = keeps_latest);
}

Cache *cache_open(Arena *arena) {
    return open_folder(arena, "kernels", false);
}

Cache *cache_open_calibrations(Arena *arena) {
    return open_folder(arena, "calibrations", true);
}

// Entries: each part's size and bytes, and then a checksum of those and of the key.

static const char *entry_path(const Cache *cache, CacheKey key) {
    return arena_format(cache->arena, "%s/%016" PRIx64 "%016" PRIx64, cache->folder, key.high, key.low);
}

static bool read_entry(Arena *arena, MappedFile file, CacheKey key, CachePart *parts, int count) {
    if (file.size < sizeof key) return false;
    size_t end = file.size - sizeof key, at = 0;
    CacheKey checksum = cache_key_add_bytes(key, file.bytes, end);
    if (memcmp(&checksum, file.bytes + end, sizeof checksum) != 0) return false;
    for (int i = 0; i < count; i++) {
        size_t size;
        if (end - at < sizeof size) return false;
        memcpy(&size, file.bytes + at, sizeof size);
        at += sizeof size;
        if (end - at < size) return false;
        parts[i] = (CachePart){arena_copy(arena, file.bytes + at, size), size};
        at += size;
    }
    return at == end;
}

bool cache_get(Cache *cache, CacheKey key, CachePart *parts, int count) {
    if (!cache->folder || !is_private(cache->folder)) return false;
    const char *path = entry_path(cache, key);
    MappedFile file;
    bool found = file_map(&file, path, &(Error){0}) && read_entry(cache->arena, file, key, parts, count);
    file_unmap(&file);
    if (found) utimensat(AT_FDCWD, path, NULL, 0); // for cache_trim
    return found;
}

static bool start_entry(Cache *cache, CacheKey key, StagedFile *file) {
    if (!cache->folder) return false;
    make_folder(cache->arena, cache->folder, 3);
    if (!is_private(cache->folder)) return false;
    const char *path = entry_path(cache, key);
    remove(path); // whatever is there, it did not read as an entry
    return staged_file_open(file, path, 0600, &(Error){0});
}

static bool finish_entry(Cache *cache, StagedFile *file, bool is_written, CacheKey checksum) {
    Error ignored;
    bool is_stored = is_written && staged_file_write(file, &checksum, sizeof checksum, &ignored) &&
                     staged_file_commit(file, &ignored);
    staged_file_discard(file);
    cache->has_grown |= is_stored;
    return is_stored;
}

void cache_put(Cache *cache, CacheKey key, const CachePart *parts, int count) {
    StagedFile file;
    if (!start_entry(cache, key, &file)) return;
    Text entry = text_new(cache->arena);
    for (const CachePart *part = parts; part < parts + count; part++) {
        text_append(&entry, (const char *)&part->size, sizeof part->size);
        text_append(&entry, part->bytes, part->size);
    }
    finish_entry(cache, &file, staged_file_write(&file, entry.chars, entry.length, &(Error){0}),
                 cache_key_add_bytes(key, entry.chars, entry.length));
}

// Large entries: the contents, and a checksum of their pieces in turn.

// Adds a file's pieces to `*checksum`, and writes them to `copy` unless that is NULL. Few of its pages stay mapped.
static bool read_pieces(MappedFile file, CacheKey *checksum, StagedFile *copy) {
    for (size_t at = 0; at < file.size; at += PIECE_BYTES) {
        size_t size = min_of(file.size - at, PIECE_BYTES);
        *checksum = cache_key_add_bytes(*checksum, file.bytes + at, size);
        if (copy && !staged_file_write(copy, file.bytes + at, size, &(Error){0})) return false;
        madvise((void *)(file.bytes + at), size, MADV_DONTNEED);
    }
    return true;
}

bool cache_get_file(Cache *cache, CacheKey key, MappedFile *contents) {
    if (!cache->folder || !is_private(cache->folder)) return false;
    const char *path = entry_path(cache, key);
    MappedFile file;
    if (!file_share(&file, path, NULL, &(Error){0})) return false;
    *contents = (MappedFile){file.bytes, file.size - sizeof key};
    bool found = file.size >= sizeof key && read_pieces(*contents, &key, NULL) &&
                 memcmp(&key, file.bytes + contents->size, sizeof key) == 0;
    if (found) utimensat(AT_FDCWD, path, NULL, 0);
    else file_unmap(&file);
    return found;
}

bool cache_put_file(Cache *cache, CacheKey key, MappedFile contents) {
    StagedFile file;
    if (!start_entry(cache, key, &file)) return false;
    bool is_written = read_pieces(contents, &key, &file);
    return finish_entry(cache, &file, is_written, key);
}

// The limit

typedef struct Entry {
    const char *path;
    FileStamp stamp;
} Entry;

static int newest_first(const void *left, const void *right) {
    int64_t a = ((const Entry *)left)->stamp.modified_ns, b = ((const Entry *)right)->stamp.modified_ns;
    return (a < b) - (a > b);
}

void cache_trim(Cache *cache) {
    DIR *folder = cache->has_grown ? opendir(cache->folder) : NULL;
    if (!folder) return;
    LIST(Entry) entries = {0};
    for (const struct dirent *file; (file = readdir(folder));) {
        const char *path = arena_format(cache->arena, "%s/%s", cache->folder, file->d_name);
        if (!file_is_folder(path)) PUSH(cache->arena, entries, {path, file_stamp(path)});
    }
    closedir(folder);
    if (entries.count) qsort(entries.items, entries.count, sizeof(Entry), newest_first);
    uint64_t bytes = 0;
    FOR_EACH (entry, entries) {
        bytes += entry.stamp.size;
        if (bytes > cache->limit_bytes && (entry_index || !cache->keeps_latest)) unlink(entry.path);
    }
}
