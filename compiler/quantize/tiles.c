#include "compiler/quantize/tiles.h"

#include <immintrin.h>

#include "runtime/base/numbers.h"
#include "templates/cpu/worker.h"
#include "templates/portable.h"

enum { PIECE = 128 }; // so many steps of both strips stay in the first-level cache

float *tiles_new(Arena *arena, size_t floats) {
    char *bytes = arena_alloc(arena, floats * sizeof(float) + CACHE_LINE);
    return (float *)(bytes + -(uintptr_t)bytes % CACHE_LINE);
}

static void add_product_portable(float *tile, float sign, const float *a, const float *b, int length) {
    for (int i = 0; i < TILE; i++) {
        float sums[TILE] = {0};
        for (int k = 0; k < length; k++)
            for (int j = 0; j < TILE; j++) sums[j] += a[k * TILE + i] * b[k * TILE + j];
        for (int j = 0; j < TILE; j++) tile[i * TILE + j] += sign * sums[j];
    }
}

#define AVX2 __attribute__((target("avx2,fma")))

// As many of a tile's rows as have their sums in registers. Meanwhile it fetches as much as it reads of a strip.
AVX2 INLINE void add_rows(int rows, float *tile, float sign, const float *a, const float *b, int length,
                          const float *wanted) {
    __m256 sums[6][2] = {0};
#pragma GCC unroll 4
    for (int k = 0; k < length; k++, a += TILE, b += TILE, wanted += TILE) {
        __m256 left = _mm256_loadu_ps(b), right = _mm256_loadu_ps(b + 8);
        __builtin_prefetch(wanted, 0, 2);
#pragma GCC unroll 6
        for (int i = 0; i < rows; i++) {
            sums[i][0] = _mm256_fmadd_ps(_mm256_set1_ps(a[i]), left, sums[i][0]);
            sums[i][1] = _mm256_fmadd_ps(_mm256_set1_ps(a[i]), right, sums[i][1]);
        }
    }
#pragma GCC unroll 12
    for (int i = 0; i < 2 * rows; i++)
        _mm256_storeu_ps(tile + 8 * i, _mm256_loadu_ps(tile + 8 * i) + sign * sums[i / 2][i % 2]);
}

AVX2 static void add_product_avx2(float *tile, float sign, const float *a, const float *b, int length) {
    for (int i = 0; i < TILE; i++) __builtin_prefetch(tile + i * TILE);
    add_rows(6, tile, sign, a, b, length, a);
    add_rows(5, tile + 6 * TILE, sign, a + 6, b, length, a + length * TILE);
    add_rows(5, tile + 11 * TILE, sign, a + 11, b, length, b + length * TILE);
}

void tile_add_product(float *tile, float sign, const float *a, const float *b, int length) {
    bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    for (; length > 0; length -= PIECE, a += PIECE * TILE, b += PIECE * TILE)
        (has_avx2 ? add_product_avx2 : add_product_portable)(tile, sign, a, b, min_of(length, PIECE));
}

float dot_product(const float *a, const float *b, int count) {
    float sums[TILE] = {0}, sum = 0;
    int i = 0;
    for (; i + TILE <= count; i += TILE)
        for (int j = 0; j < TILE; j++) sums[j] += a[i + j] * b[i + j];
    for (; i < count; i++) sum += a[i] * b[i];
    for (int j = 0; j < TILE; j++) sum += sums[j];
    return sum;
}
