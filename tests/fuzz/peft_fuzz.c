// The input is an adapter_config.json and, after a form feed, a JSON object with the shape of each tensor. Every update
// of an adapter that is accepted must be finite.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/bytes.h"
#include "runtime/base/numbers.h"
#include "runtime/exec/lora/peft.h"

enum { MAX_DATA_BYTES = 1 << 16 };

// A safetensors file with these shapes, so that a changed shape still reaches the reader of adapters.
static ByteBuffer tensors_of(ByteView shapes_text) {
    json_t *shapes = json_loadb((const char *)shapes_text.bytes, shapes_text.size, 0, NULL), *header = json_object(),
           *shape;
    const char *name;
    json_int_t end = 0;
    json_object_foreach (shapes, name, shape) {
        json_int_t size = sizeof(float);
        for (size_t i = 0; i < json_array_size(shape); i++)
            size = min_of(size * (json_integer_value(json_array_get(shape, i)) & 0xffffffff), MAX_DATA_BYTES);
        json_object_set_new(header, name,
                            json_pack("{sssOs[II]}", "dtype", "F32", "shape", shape, "data_offsets", end, end + size));
        end += size;
    }
    uint64_t header_size = json_dumpb(header, NULL, 0, 0);
    ByteBuffer file = {0};
    bytes_append(&file, &header_size, sizeof header_size);
    json_dumpb(header, bytes_extend(&file, header_size), header_size, 0);
    if (end) memset(bytes_extend(&file, end), 0x40, end);
    json_decref(header);
    json_decref(shapes);
    return file;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const uint8_t *feed = memchr(bytes, '\f', size);
    size_t config_size = feed ? (size_t)(feed - bytes) : size;
    ByteBuffer tensors = tensors_of(bytes_between((ByteView){bytes, size}, config_size + (feed != NULL), size));
    static const char *const towers[] = {"model.visual.*", NULL};
    Peft peft;
    if (peft_parse(&peft, (MappedFile){bytes, config_size}, (MappedFile){tensors.bytes, tensors.size}, towers,
                   &(Error){0}))
        for (const PeftModule *module = peft.modules; module < peft.modules + peft.module_count; module++)
            for (int64_t i = 0; i < (int64_t)module->rows * module->rank; i++)
                if (!isfinite(module->up[i])) abort();
    peft_close(&peft);
    free(tensors.bytes);
    return 0;
}
