// What happens to a file of weights, at moments that a test of whole programs cannot choose.
#include "runtime/exec/weight_watch.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "runtime/base/team.h"
#include "tests/unit/check.h"

enum { BLOCKS = 3, MATRIX_BYTES = (BLOCKS - 1) * IMAGE_BLOCK_BYTES + IMAGE_ALIGNMENT };

typedef struct Sample {
    uint8_t matrices[MATRIX_BYTES];
    uint64_t checksums[BLOCKS];
    SectionEntry table[2];
    ImageTrailer trailer;
} Sample;

typedef struct Watched {
    MemoryFile file;
    Image image;
    WeightWatch *watch;
    FileStamp stamp;
    Error error;
} Watched;

static MemoryFile sample_file(void) {
    Sample *sample = calloc(1, sizeof *sample);
    memset(sample->matrices, 7, MATRIX_BYTES);
    for (int i = 0; i < BLOCKS; i++)
        sample->checksums[i] = XXH3_64bits(sample->matrices, i < BLOCKS - 1 ? IMAGE_BLOCK_BYTES : IMAGE_ALIGNMENT);
    sample->table[0] = (SectionEntry){SECTION_MATRICES, 0, MATRIX_BYTES, XXH3_64bits(sample->matrices, MATRIX_BYTES)};
    sample->table[1] = (SectionEntry){SECTION_MATRIX_BLOCKS, MATRIX_BYTES, sizeof sample->checksums,
                                      XXH3_64bits(sample->checksums, sizeof sample->checksums)};
    sample->trailer = (ImageTrailer){offsetof(Sample, table), XXH3_64bits(sample->table, sizeof sample->table), 2,
                                     IMAGE_VERSION, IMAGE_MAGIC};
    MemoryFile file = memory_file(sample, sizeof *sample);
    free(sample);
    return file;
}

static void open_watch(Watched *w) {
    assert_true(image_open(&w->image, w->file.path, &w->error));
    assert_non_null(w->watch = weight_watch_open(&w->image, &w->image, 2, &w->error));
    assert_true(weight_watch_begin(w->watch, &w->stamp, &w->error));
}

static void begin_step(Watched *w) {
    *w = (Watched){.file = sample_file()};
    open_watch(w);
    assert_true(weight_watch_check(w->watch, &w->error));
}

static void close_all(Watched *w) {
    weight_watch_close(w->watch);
    image_close(&w->image);
    close(w->file.descriptor);
}

static void put(const Watched *w, off_t offset, uint8_t byte) {
    assert_int_equal(pwrite(w->file.descriptor, &byte, 1, offset), 1);
}

static void assert_ended(Watched *w) {
    assert_false(weight_watch_end(w->watch, w->stamp, &w->error));
    assert_false(weight_watch_begin(w->watch, &w->stamp, &w->error));
    assert_contains(w->error.message, "changed under the running model");
    close_all(w);
}

TEST(both_ends_of_every_block_are_checked) {
    static const off_t places[] = {0, IMAGE_BLOCK_BYTES - 1, IMAGE_BLOCK_BYTES, 2 * IMAGE_BLOCK_BYTES,
                                   MATRIX_BYTES - 1};
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        Watched w = {.file = sample_file()};
        put(&w, places[i], 6);
        open_watch(&w);
        static uint8_t buffer[IMAGE_BLOCK_BYTES];
        for (int block = 0; block < BLOCKS; block++)
            assert_int_equal(weight_watch_read(w.watch, block, buffer, &w.error),
                             block != places[i] / IMAGE_BLOCK_BYTES);
        assert_false(weight_watch_check(w.watch, &w.error));
        assert_contains(w.error.message, "is damaged: section 'matrices'");
        close_all(&w);
    }
}

// Its one matrix begins with the second block and ends with it.
TEST(a_rank_checks_only_the_blocks_of_its_matrices) {
    Layout layout = {BF16, .columns = IMAGE_BLOCK_BYTES / PANEL_ROWS / 2};
    MatrixPlan matrix = {IMAGE_BLOCK_BYTES, .rows = PANEL_ROWS, .layout = layout};
    ModelPlan plan = {.matrix_count = 1, .matrices = &matrix};
    for (off_t block = 0; block < BLOCKS; block++) {
        Watched w = {.file = sample_file()};
        put(&w, block * IMAGE_BLOCK_BYTES, 6);
        open_watch(&w);
        weight_watch_narrow(w.watch, &plan);
        assert_int_equal(weight_watch_check(w.watch, &w.error), block != 1);
        close_all(&w);
    }
}

TEST(a_matrix_that_a_rank_includes_is_checked_and_then_watched) {
    Layout layout = {BF16, .columns = IMAGE_BLOCK_BYTES / PANEL_ROWS / 2};
    MatrixPlan damaged = {.rows = PANEL_ROWS, .layout = layout}, sound = damaged;
    sound.offset = IMAGE_BLOCK_BYTES;
    Watched w = {.file = sample_file()};
    put(&w, IMAGE_BLOCK_BYTES - 1, 6);
    open_watch(&w);
    weight_watch_narrow(w.watch, &(ModelPlan){.matrices = &sound});
    assert_false(weight_watch_include(w.watch, &damaged, &w.error));
    assert_contains(w.error.message, "is damaged: section 'matrices'");
    assert_true(weight_watch_include(w.watch, &sound, &w.error));
    assert_true(weight_watch_check(w.watch, &w.error));
    put(&w, IMAGE_BLOCK_BYTES, 6);
    assert_false(weight_watch_check(w.watch, &w.error));
    close_all(&w);
}

// The last access is moved out of the tick of the writes, in which the test's own may lie.
static void write_and_undo(const Watched *w) {
    put(w, 100, 6), put(w, 100, 7);
    assert_int_equal(futimens(w->file.descriptor, (struct timespec[]){{0}, {.tv_nsec = UTIME_OMIT}}), 0);
}

TEST(a_write_that_is_undone_counts_only_while_the_weights_are_read) {
    Watched w = {.file = sample_file()};
    open_watch(&w);
    write_and_undo(&w);
    assert_ended(&w);

    begin_step(&w);
    write_and_undo(&w);
    assert_true(weight_watch_begin(w.watch, &w.stamp, &w.error));
    write_and_undo(&w);
    assert_ended(&w);
}

TEST(a_touch_or_a_new_mode_within_a_step_does_no_harm) {
    Watched w;
    begin_step(&w);
    assert_int_equal(futimens(w.file.descriptor, NULL) | fchmod(w.file.descriptor, 0600), 0);
    assert_true(weight_watch_end(w.watch, w.stamp, &w.error));
    close_all(&w);
}

TEST(a_touch_hides_no_write) {
    Watched w;
    begin_step(&w);
    put(&w, MATRIX_BYTES - 1, 6);
    assert_int_equal(futimens(w.file.descriptor, NULL), 0);
    assert_ended(&w);
}

static void read_last_byte(Worker *worker, void *image) {
    (void)worker, (void)*(const volatile uint8_t *)(((Image *)image)->file.bytes + MATRIX_BYTES - 1);
}

TEST(threads_outlive_a_truncation_also_if_they_block_the_signal) {
    Watched w;
    begin_step(&w);
    mapping_guard_block_signal();
    Team *team = team_start(3, NULL, NULL, 0, &w.error);
    assert_int_equal(ftruncate(w.file.descriptor, 0), 0);
    team_run(team, read_last_byte, &w.image);
    team_stop(team);
    assert_true(mapping_guard_unblock_signal());
    assert_true(mapping_guard_has_faulted(w.image.guard));
    assert_ended(&w);
}

static sigjmp_buf after_fault;

static void leave_fault(int number) {
    siglongjmp(after_fault, number);
}

TEST(the_hosts_handler_gets_its_own_faults_and_its_place_back) {
    struct sigaction hosts = {.sa_handler = leave_fault}, last;
    sigaction(SIGBUS, &hosts, NULL);
    Watched w;
    begin_step(&w);
    MemoryFile other = memory_file("x", 1);
    MappedFile unguarded;
    assert_true(file_share(&unguarded, other.path, NULL, &w.error) && ftruncate(other.descriptor, 0) == 0);
    if (!sigsetjmp(after_fault, true)) fail_msg("read %d without a fault", *(const volatile uint8_t *)unguarded.bytes);
    assert_true(weight_watch_end(w.watch, w.stamp, &w.error));
    file_unmap(&unguarded);
    close(other.descriptor);
    close_all(&w);
    sigaction(SIGBUS, NULL, &last);
    assert_true(last.sa_handler == leave_fault);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_of_every_block_are_checked),
        cmocka_unit_test(a_rank_checks_only_the_blocks_of_its_matrices),
        cmocka_unit_test(a_matrix_that_a_rank_includes_is_checked_and_then_watched),
        cmocka_unit_test(a_write_that_is_undone_counts_only_while_the_weights_are_read),
        cmocka_unit_test(a_touch_or_a_new_mode_within_a_step_does_no_harm),
        cmocka_unit_test(a_touch_hides_no_write),
        cmocka_unit_test(threads_outlive_a_truncation_also_if_they_block_the_signal),
        cmocka_unit_test(the_hosts_handler_gets_its_own_faults_and_its_place_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
