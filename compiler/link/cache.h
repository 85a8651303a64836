// What compilers and calibration have made, kept between builds in $XDG_CACHE_HOME/ingot/kernels and /calibrations.
//
// An entry is one file, named by a hash of all that it was made from. It appears by a rename and has a checksum, so
// builds need no lock. A cache that is missing, damaged or read-only costs time and nothing else.
#pragma once

#include <stdint.h>

#include "compiler/base/text.h"
#include "runtime/base/file.h"

// Starts zeroed.
typedef struct CacheKey {
    uint64_t low, high;
} CacheKey;

CacheKey cache_key_add(CacheKey key, const char *text);
CacheKey cache_key_add_bytes(CacheKey key, const void *bytes, size_t size);

// Adds the file's contents, or that it cannot be read.
CacheKey cache_key_add_file(CacheKey key, const char *path);

// Each part that cache_get hands over is followed by a zero byte.
typedef struct CachePart {
    const char *bytes;
    size_t size;
} CachePart;

typedef struct Cache {
    Arena *arena;
    const char *folder; // NULL if there is no cache
    uint64_t limit_bytes;
    bool has_grown;
    bool keeps_latest; // however large it is
} Cache;

// $INGOT_CACHE_MB is the limit, and 0 turns the cache off.
Cache *cache_open(Arena *arena);

// The same limit holds for these apart, since one of them may take hours to make and would push out all kernels.
Cache *cache_open_calibrations(Arena *arena);

bool cache_get(Cache *cache, CacheKey key, CachePart *parts, int count);
void cache_put(Cache *cache, CacheKey key, const CachePart *parts, int count);

// For an entry that is too large for memory. The first maps what was put, for good; the second is false
// if the entry could not be stored.
bool cache_get_file(Cache *cache, CacheKey key, MappedFile *contents);
bool cache_put_file(Cache *cache, CacheKey key, MappedFile contents);

// Removes the entries that were used longest ago, until the rest are within the limit.
void cache_trim(Cache *cache);
