// A file of its own, so that a model, which reads only its own image, does not link zlib.
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "runtime/exec/image.h"

enum { MOST_INFLATION = 1032, ZLIB_FIRST_BYTE = 0x78 };

void *image_inflate(const Image *image, const char *name, size_t *size, Error *error) {
    Section section;
    uint64_t stated;
    if (!image_read(image, name, &section, error)) return NULL;
    if (section.size <= sizeof stated || section.bytes[sizeof stated] != ZLIB_FIRST_BYTE)
        return image_decompress(image, name, size, error);
    memcpy(&stated, section.bytes, sizeof stated);
    uLongf inflated = stated;
    void *bytes = stated && stated / MOST_INFLATION <= section.size ? malloc(stated) : NULL;
    if (bytes && uncompress(bytes, &inflated, section.bytes + sizeof stated, section.size - sizeof stated) == Z_OK &&
        inflated == stated)
        return *size = stated, bytes;
    free(bytes);
    return error_set(error, "cannot inflate section '%s': it is damaged, or memory has run out", name), NULL;
}
