// `driver FILE` prints a GGUF file's metadata and tensors as JSON. `driver FILE TENSOR` writes that tensor as floats.
#include <stdio.h>

#include "compiler/base/text.h"
#include "compiler/weights/gguf_blocks.h"

static void describe(const Gguf *gguf) {
    json_t *tensors = json_object();
    for (const Tensor *tensor = gguf->tensors; tensor < gguf->tensors + gguf->count; tensor++)
        json_object_set_new(
            tensors, tensor->name,
            json_pack("[ssI]", tensor->type, shape_describe(tensor->shape).text, (json_int_t)tensor->size));
    json_t *all = json_pack("{sOso}", "metadata", gguf->metadata, "tensors", tensors);
    json_dumpf(all, stdout, 0);
    json_decref(all);
}

static void widen(const Tensor *tensor) {
    Arena arena = {0};
    size_t count = 1;
    for (int i = 0; i < tensor->shape.rank; i++) count *= tensor->shape.sizes[i];
    float *values = NEW_ARRAY(&arena, float, count);
    gguf_blocks_widen(&arena, (Location){0}, tensor, values);
    fwrite(values, sizeof *values, count, stdout);
    arena_free(&arena);
}

int main(int argc, char **argv) {
    Gguf gguf;
    Error error;
    if (!gguf_open(&gguf, argv[1], &error)) fatal("%s", error.message);
    if (argc == 2) describe(&gguf);
    for (size_t i = 0; argc > 2 && i < gguf.count; i++)
        if (text_equal(gguf.tensors[i].name, argv[2])) widen(&gguf.tensors[i]);
    gguf_close(&gguf);
    return 0;
}
