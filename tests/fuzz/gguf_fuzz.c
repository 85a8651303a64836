// The input is a GGUF file. Its tensors must lie within it, and their blocks must keep their values when packed.
#include "compiler/weights/code_row.h"
#include "compiler/weights/gguf_blocks.h"
#include "tests/fuzz/refusal.h"
#include "tests/fuzz/scratch.h"

// On the heap, where ASan sees the end.
static void *exactly(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory) abort();
    return memory;
}

static void check_blocks(Arena *arena, const void *input) {
    Tensor tensor = *(const Tensor *)input;
    tensor.bytes = memcpy(exactly(tensor.size), tensor.bytes, tensor.size);
    Weight weight = {.rows = 1, .columns = (int)tensor.shape.sizes[tensor.shape.rank - 1]};
    for (int i = 0; i < tensor.shape.rank - 1; i++) weight.rows *= (int)tensor.shape.sizes[i];
    float *values = exactly(sizeof *values * weight.rows * weight.columns);
    gguf_blocks_widen(arena, (Location){0}, &tensor, values);
    gguf_blocks_open(arena, (Location){0}, &tensor, 1, &weight);

    void *room = exactly(code_row_bytes(weight.columns));
    CodeRow codes = code_row_in(room, weight.columns);
    for (int row = 0; row < weight.rows; row++) {
        weight.codes->read_row(&weight, row, codes);
        if (code_row_find_non_finite(&weight, codes) >= 0) continue;
        uint8_t *panel = exactly(panel_bytes(weight.layout));
        code_row_pack(&weight, codes, row % PANEL_ROWS, panel);
        for (int i = 0; i < weight.columns; i++)
            if (read_weight(weight.layout, panel, row % PANEL_ROWS, i, false) != values[row * weight.columns + i])
                abort();
        free(panel);
    }
    free(room);
    free(values);
    free((void *)tensor.bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Scratch scratch = scratch_write("model.gguf", bytes, size);
    Gguf gguf;
    bool opened = gguf_open(&gguf, scratch.path, &(Error){0});
    scratch_remove(&scratch);
    if (!opened) return 0;
    for (const Tensor *tensor = gguf.tensors; tensor < gguf.tensors + gguf.count; tensor++) {
        size_t offset = tensor->bytes - gguf.parts->file.bytes;
        if (offset > size || tensor->size > size - offset) abort();
        if (tensor->size && gguf_blocks_can_read(tensor) && !survives(check_blocks, tensor)) abort();
    }
    gguf_close(&gguf);
    return 0;
}
