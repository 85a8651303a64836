#include "runtime/exec/cpu/weights.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "runtime/base/team.h"
#include "templates/layout.h"
#include "templates/random.h"

void *pages_map(uint64_t bytes, Error *error) {
    void *pages = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return error_set(error, "cannot allocate %.1f MB: %s", bytes / 1e6, strerror(errno)), NULL;
    madvise(pages, bytes, MADV_HUGEPAGE);
    return pages;
}

void pages_unmap(void *pages, uint64_t bytes) {
    if (pages) munmap(pages, bytes + 1);
}

// The bits of a synthetic weight, which needs no rounding.
static uint16_t half_bits(Format format, float value) {
    if (format == F16) value *= 0x1p-112f; // to f16's exponent, subnormals included
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return format == BF16 ? bits >> 16 : (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}

typedef struct SyntheticWeights {
    const ModelPlan *plan;
    char *matrices;
} SyntheticWeights;

static void draw_floats(Layout layout, int matrix, Share panels, uint16_t *packed) {
    uint16_t of_byte[256];
    for (int byte = 0; byte < 256; byte++)
        of_byte[byte] = half_bits(layout.format, synthetic_weight(byte, 0, synthetic_scale(layout.columns)));
    for (int row = panels.begin * PANEL_ROWS; row < panels.end * PANEL_ROWS; row++) {
        for (int column = 0; column < layout.columns; column += 8) {
            unsigned long long octet = synthetic_octet(matrix, row, column / 8);
            for (int i = 0; i < 8; i++, octet >>= 8)
                packed[layout.format == BF16 ? packed_index(row, column + i, layout.columns, 2)
                                             : packed_index(row, column + i, layout.columns, 1)] = of_byte[octet & 255];
        }
    }
}

static void draw_codes(Layout layout, int matrix, Share panels, uint32_t *packed) {
    int64_t words = panel_bytes(layout) / sizeof *packed;
    float scale = synthetic_scale(layout.columns);
    for (int panel = panels.begin; panel < panels.end; panel++)
        for (int i = 0; i < words; i++) packed[panel * words + i] = synthetic_word(layout, scale, matrix, panel, i);
}

static void draw(Worker *worker, void *context) {
    const SyntheticWeights *weights = context;
    for (int index = 0; index < weights->plan->matrix_count; index++) {
        MatrixPlan matrix = weights->plan->matrices[index];
        if (matrix.is_view) continue;
        Share panels = worker_share(worker, matrix.rows / PANEL_ROWS);
        void *packed = weights->matrices + matrix.offset;
        if (format_is_quantized(matrix.layout.format)) draw_codes(matrix.layout, matrix.seed, panels, packed);
        else draw_floats(matrix.layout, matrix.seed, panels, packed);
    }
}

bool weights_draw(const ModelPlan *plan, void *matrices, int threads, Error *error) {
    Team *team = team_start(threads, NULL, matrices, 0, error);
    if (!team) return false;
    team_run(team, draw, &(SyntheticWeights){plan, matrices});
    team_stop(team);
    return true;
}
