#include "runtime/exec/image.h"

#include <stdlib.h>
#include <xxhash.h>

#include "compiler/link/image_writer.h"
#include "compiler/link/workspace.h"
#include "tests/unit/check.h"

// An image without the padding, which readers do not need.
typedef struct Sample {
    char code[8], first[8], second[8];
    SectionEntry table[2];
    ImageTrailer trailer;
} Sample;

static void seal(Sample *image) {
    image->trailer = (ImageTrailer){offsetof(Sample, table), XXH3_64bits(image->table, sizeof image->table), 2,
                                    IMAGE_VERSION, IMAGE_MAGIC};
}

static Sample sample(void) {
    Sample image = {"code", "one", "two", .table = {{"first", 8, 8, 0}, {"a name that fills it all", 16, 8, 0}}};
    image.table[0].checksum = XXH3_64bits(image.first, 8);
    image.table[1].checksum = XXH3_64bits(image.second, 8);
    seal(&image);
    return image;
}

static bool open_bytes(Image *image, const void *bytes, size_t size, Error *error) {
    MemoryFile file = memory_file(bytes, size);
    bool opened = image_open(image, file.path, error);
    close(file.descriptor);
    return opened;
}

static bool reads_whole(const Sample *bytes, size_t size, Error *error) {
    Image image;
    bool ok = open_bytes(&image, bytes, size, error) && image_read(&image, "first", &(Section){0}, error) &&
              image_read(&image, "a name that fills it all", &(Section){0}, error);
    image_close(&image);
    return ok;
}

TEST(finds_sections) {
    Sample bytes = sample();
    Image image;
    Error error;
    assert_true(reads_whole(&bytes, sizeof bytes, &error));
    assert_true(open_bytes(&image, &bytes, sizeof bytes, &error));
    assert_string_equal((const char *)image_find(&image, "first").bytes, "one");
    assert_null(image_find(&image, "firs").bytes);
    assert_false(image_read(&image, "third", &(Section){0}, &error));
    assert_contains(error.message, "no section 'third'");
    image_close(&image);
}

TEST(refuses_every_cut) {
    Sample bytes = sample();
    for (size_t size = 0; size < sizeof bytes; size++) {
        Error error;
        assert_false(reads_whole(&bytes, size, &error));
        assert_contains(error.message, "stripped or cut off");
    }
}

TEST(notices_every_flipped_bit_after_the_code) {
    for (size_t bit = 8 * offsetof(Sample, first); bit < 8 * sizeof(Sample); bit++) {
        Sample bytes = sample();
        ((uint8_t *)&bytes)[bit / 8] ^= 1 << bit % 8;
        assert_false(reads_whole(&bytes, sizeof bytes, &(Error){0}));
    }
}

TEST(refuses_a_section_outside_the_file) {
    static const uint64_t places[][2] = {{8, sizeof(Sample)}, {UINT64_MAX, 2}, {8, UINT64_MAX}};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        Sample bytes = sample();
        bytes.table[1].offset = places[i][0], bytes.table[1].size = places[i][1];
        seal(&bytes);
        Error error;
        assert_false(open_bytes(&(Image){0}, &bytes, sizeof bytes, &error));
        assert_contains(error.message, "table of sections");
    }
}

TEST(a_section_that_was_read_outlasts_its_file) {
    Sample bytes = sample();
    MemoryFile file = memory_file(&bytes, sizeof bytes);
    Image image;
    Section first = {0};
    Error error;
    assert_true(image_open(&image, file.path, &error) && image_read(&image, "first", &first, &error));
    assert_int_equal(ftruncate(file.descriptor, 0), 0);
    assert_string_equal((const char *)first.bytes, "one");
    assert_ptr_equal(image_find(&image, "first").bytes, first.bytes);
    assert_false(image_read(&image, "a name that fills it all", &(Section){0}, &error));
    assert_contains(error.message, "cut off");
    image_close(&image);
    close(file.descriptor);
}

// Compressed sections

enum { NOISE_BYTES = 1 << 18 };

typedef struct Compressed {
    Image image;
    const void *first, *second;
} Compressed;

// Whether `name` decompresses to these bytes.
static bool decompresses_to(const Image *image, const char *name, const void *bytes, size_t size, Error *error) {
    size_t plain_size;
    void *plain = image_decompress(image, name, &plain_size, error);
    bool same = plain && plain_size == size && memcmp(plain, bytes, size) == 0;
    free(plain);
    return same;
}

// "first" is noise, and "second" nearly the same.
static int write_compressed(void **state) {
    static uint64_t noise[2][NOISE_BYTES / sizeof(uint64_t)];
    for (size_t i = 0; i < COUNT_OF(noise[0]); i++) noise[0][i] = noise[1][i] = XXH3_64bits(&i, sizeof i);
    noise[1][1000] = 0;
    PlainSection first = {"first", noise[0], NOISE_BYTES};
    static Arena arena; // the workspace uses it until the process ends
    workspace_open(&arena);
    const char *path = workspace_path(&arena, "image");
    ImageWriter *writer = image_writer_open(&arena, path, 0600);
    image_writer_add_compressed(writer, first, (PlainSection){0});
    image_writer_add_compressed(writer, (PlainSection){"second", noise[1], NOISE_BYTES}, first);
    image_writer_add_compressed(writer, (PlainSection){"short", "a", 1}, (PlainSection){0});
    image_writer_finish(writer);
    image_writer_commit(writer);
    static Compressed compressed = {.first = noise[0], .second = noise[1]};
    *state = &compressed;
    return !image_open(&compressed.image, path, &(Error){0});
}

static int close_compressed(void **state) {
    image_close(&((Compressed *)*state)->image);
    return 0;
}

static void sections_decompress_and_a_near_copy_takes_no_room(void **state) {
    const Compressed *compressed = *state;
    const Image *image = &compressed->image;
    Error error;
    assert_true(decompresses_to(image, "first", compressed->first, NOISE_BYTES, &error));
    assert_true(decompresses_to(image, "second", compressed->second, NOISE_BYTES, &error));
    assert_true(decompresses_to(image, "short", "a", 1, &error));
    assert_in_range(image_find(image, "second").size, 1, NOISE_BYTES / 100);
}

// The header is changed in the image's own copy, whose checksum has passed.
static void refuses_a_header_that_is_wrong(void **state) {
    static const LzmaHeader headers[] = {
        {0, LZMA_METHOD, "first"},
        {NOISE_BYTES - 1, LZMA_METHOD, "first"},
        {NOISE_BYTES + 1, LZMA_METHOD, "first"},
        {UINT64_MAX, LZMA_METHOD, "first"},
        {NOISE_BYTES, "other", "first"},
        {NOISE_BYTES, LZMA_METHOD, ""},
        {NOISE_BYTES, LZMA_METHOD, "short"},
        {NOISE_BYTES, LZMA_METHOD, "second"},
        {NOISE_BYTES, LZMA_METHOD, "third"},
        {NOISE_BYTES, LZMA_METHOD, "a name that fills it all"},
    };
    const Image *image = &((Compressed *)*state)->image;
    Section second;
    Error error;
    assert_true(image_read(image, "second", &second, &error));
    LzmaHeader right = *(const LzmaHeader *)second.bytes;
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        memcpy((void *)second.bytes, &headers[i], sizeof *headers);
        assert_null(image_decompress(image, "second", &(size_t){0}, &error));
        assert_contains(error.message, strcmp(headers[i].dictionary, "third") ? "damaged" : "no section 'third'");
    }
    memcpy((void *)second.bytes, &right, sizeof right);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(finds_sections),
        cmocka_unit_test(refuses_every_cut),
        cmocka_unit_test(notices_every_flipped_bit_after_the_code),
        cmocka_unit_test(refuses_a_section_outside_the_file),
        cmocka_unit_test(a_section_that_was_read_outlasts_its_file),
        cmocka_unit_test(sections_decompress_and_a_near_copy_takes_no_room),
        cmocka_unit_test(refuses_a_header_that_is_wrong),
    };
    return cmocka_run_group_tests(tests, write_compressed, close_compressed);
}
