#include "compiler/tune/trial.h"

#include <errno.h>
#include <math.h>
#include <unistd.h>

#include "compiler/driver/build.h"
#include "compiler/link/workspace.h"
#include "runtime/base/json.h"
#include "runtime/exec/image.h"
#include "templates/random.h"

enum {
    CHECKED_TOKENS = 300, // enough to split a context
    CHECKED_STEPS = 4,    // of those, decoded
    TIMED_PROMPT = 512,
    TIMED_STEPS = 32,
    GPU_DEPTH = 4096, // at which attention is worth tuning
    NPY_HEADER_BYTES = 128,
};

static const char *const phase_names[PHASE_COUNT] = {"prefill", "decode"};

static int checked_tokens(const Testbed *testbed) {
    return min_of(CHECKED_TOKENS, testbed->compilation->source.facts.context);
}

void testbed_prepare(Testbed *testbed) {
    Arena *arena = testbed->compilation->arena;
    Text tokens = text_new(arena);
    for (int i = 0; i < checked_tokens(testbed); i++)
        text_add(&tokens, "%llu\n", random_bits(0, i) % testbed->compilation->source.facts.vocabulary);
    write_whole_file(arena, workspace_path(arena, "tokens"), tokens.chars, tokens.length);
    if (testbed->compilation->options->synthetic) return;
    ImageWriter *writer = image_writer_open(arena, workspace_path(arena, "weights"), 0666);
    testbed->checksums = matrix_section_write(writer, testbed->compilation->source.store, arena);
    image_writer_finish(writer);
    image_writer_commit(writer);
}

static const char *phase_name(const Testbed *testbed, Phase phase) {
    return arena_format(testbed->compilation->arena, "%s-%s", testbed->on_gpu ? "cuda" : "cpu", phase_names[phase]);
}

Phase testbed_phase_of(const Testbed *testbed, const Tunable *tunable) {
    Phase phase = 0;
    while (phase < PHASE_COUNT && !text_equal(tunable->phase, phase_name(testbed, phase))) phase++;
    return phase;
}

void trial_forget_times(const Testbed *testbed, Trial *trial) {
    const Tuning *tuning = testbed->compilation->tuning;
    *trial = (Trial){trial->path, trial->code, .seconds = NEW_ARRAY(tuning->arena, double, tuning->tunables.count)};
    for (int i = 0; i < tuning->tunables.count; i++) trial->seconds[i] = INFINITY;
}

Trial trial_build(Testbed *testbed, const char *name) {
    Compilation *compilation = testbed->compilation;
    Arena *arena = compilation->arena;
    Trial trial = {workspace_path(arena, name), .code = testbed->on_gpu ? compilation->source.ranks.items->cuda
                                                                        : compilation->source.ranks.items->cpu};
    bool has_weights = !compilation->options->synthetic;
    ImageWriter *writer = image_writer_open(arena, trial.path, 0777);
    build_add_executable(compilation, testbed->workspace, writer);
    matrix_section_write_checksums(writer, &testbed->checksums, true);
    image_writer_finish(writer);
    image_writer_commit(writer);
    const char *link = arena_format(arena, "%s" WEIGHTS_ENDING, trial.path);
    if (has_weights && symlink("weights", link) != 0 && errno != EEXIST)
        fatal("cannot write %s: %s", link, strerror(errno));
    trial_forget_times(testbed, &trial);
    return trial;
}

// Sets `*last_line` to the end of what it printed, which is its result or its error.
static bool run(const Testbed *testbed, const Trial *trial, const char *const *words, const char **last_line) {
    Arena *arena = testbed->compilation->arena;
    StringList command = {0};
    PUSH(arena, command, trial->path);
    for (; *words; words++) PUSH(arena, command, *words);
    FOR_EACH (flag, testbed->device_flags) PUSH(arena, command, flag);
    const char *log_path = workspace_path(arena, "trial.log");
    pid_t process = workspace_start(command, arena, log_path);
    if (process < 0) fatal("cannot run %s: %s; TMPDIR chooses another folder", trial->path, strerror(errno));
    bool succeeded = workspace_wait(process);
    MappedFile log;
    Error error;
    if (!file_map(&log, log_path, &error)) fatal("%s", error.message);
    const char *text = arena_copy(arena, log.bytes, log.size ? log.size - 1 : 0), *line_end = strrchr(text, '\n');
    file_unmap(&log);
    *last_line = line_end ? line_end + 1 : text;
    return succeeded;
}

static const char *number(const Testbed *testbed, int value) {
    return arena_format(testbed->compilation->arena, "%d", value);
}

static const char *logits_path(const Testbed *testbed, const Trial *trial) {
    return arena_format(testbed->compilation->arena, "%s.npy", trial->path);
}

const char *trial_write_logits(Testbed *testbed, const Trial *trial) {
    const char *words[] = {"logits",
                           "--tokens",
                           workspace_path(testbed->compilation->arena, "tokens"),
                           "--output",
                           logits_path(testbed, trial),
                           "--prefill",
                           number(testbed, max_of(1, checked_tokens(testbed) - CHECKED_STEPS)),
                           NULL};
    const char *last_line;
    return run(testbed, trial, words, &last_line) ? NULL : last_line;
}

static double row_error(const float *got, const float *want, size_t width) {
    double distance = 0, length = 0;
    for (size_t i = 0; i < width; i++) distance += pow(got[i] - want[i], 2), length += pow(want[i], 2);
    return distance == 0 ? 0 : sqrt(distance / length);
}

// The CPU's bits do not depend on its tiles. A GPU's sums change their order, and a rare row then meets another expert.
const char *trial_compare_logits(const Testbed *testbed, const Trial *trial, const Trial *reference) {
    const double tolerance = testbed->on_gpu ? 0.03 : 0;
    MappedFile got, want;
    Error error;
    if (!file_map(&got, logits_path(testbed, trial), &error) ||
        !file_map(&want, logits_path(testbed, reference), &error))
        fatal("%s", error.message);
    int rows = checked_tokens(testbed), wrong[PHASE_COUNT] = {0};
    size_t row_bytes = (want.size - NPY_HEADER_BYTES) / rows;
    bool is_whole = got.size == want.size;
    for (int row = 0; is_whole && row < rows; row++) {
        size_t offset = NPY_HEADER_BYTES + row * row_bytes;
        double distance = row_error((const float *)((const char *)got.bytes + offset),
                                    (const float *)((const char *)want.bytes + offset), row_bytes / sizeof(float));
        wrong[row < rows - CHECKED_STEPS ? PHASE_PREFILL : PHASE_DECODE] += distance > tolerance;
        is_whole = isfinite(distance);
    }
    file_unmap(&got);
    file_unmap(&want);
    bool routes = false;
    FOR_EACH (node, testbed->compilation->model.graph->nodes)
        routes |= testbed->on_gpu && node_members(node) && node_chooser(node);
    bool agrees = is_whole && wrong[PHASE_PREFILL] <= routes * rows / 10 && wrong[PHASE_DECODE] <= routes;
    return agrees ? NULL : "its logits differ from those of the heuristic's kernels";
}

static bool has_shape(const Trial *trial, const char *kernel_name, const char *shape) {
    FOR_EACH (emitted, trial->code->programs) {
        FOR_EACH (launch, emitted.launches) {
            if (!text_equal(trial->code->source->kernels.items[launch.emitted].name, kernel_name)) continue;
            return text_is_among(shape, launch.shapes);
        }
    }
    return false;
}

static void read_report(const Testbed *testbed, Trial *trial, const json_t *report) {
    const Tuning *tuning = testbed->compilation->tuning;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++) {
        const json_t *rate =
            json_object_get(report, arena_format(tuning->arena, "%s_tokens_per_s", phase_names[phase]));
        trial->tokens_per_s[phase] = fmax(trial->tokens_per_s[phase], json_number_value(rate));
    }
    FOR_EACH (tunable, tuning->tunables) {
        Phase phase = testbed_phase_of(testbed, tunable);
        if (phase == PHASE_COUNT) continue;
        const json_t *kernels =
            json_object_get(json_object_get(json_object_get(report, "profile"), phase_names[phase]), "kernels");
        double seconds = 0;
        for (size_t i = 0; i < json_array_size(kernels); i++) {
            const json_t *kernel = json_array_get(kernels, i);
            if (has_shape(trial, json_string_value(json_object_get(kernel, "name")), tunable->shape))
                seconds += json_number_value(json_object_get(kernel, "seconds"));
        }
        trial->seconds[tunable_index] = fmin(trial->seconds[tunable_index], seconds);
    }
}

const char *trial_time(Testbed *testbed, Trial *trial) {
    int context = testbed->compilation->source.facts.context, prompt = min_of(TIMED_PROMPT, context);
    const char *words[] = {"bench",
                           "--json",
                           "--profile",
                           "--prompt-tokens",
                           number(testbed, prompt),
                           "--new-tokens",
                           number(testbed, min_of(TIMED_STEPS, divide_up(context, 8))),
                           "--depth",
                           number(testbed, testbed->on_gpu ? min_of(GPU_DEPTH, context - prompt) : 0),
                           NULL};
    const char *last_line;
    if (!run(testbed, trial, words, &last_line)) return last_line;
    Error error;
    json_t *report = json_parse(last_line, strlen(last_line), "a benchmark's report", &error);
    if (!report) fatal("%s", error.message);
    testbed->device_name =
        arena_format(testbed->compilation->arena, "%s", json_string_value(json_object_get(report, "device")));
    read_report(testbed, trial, report);
    json_decref(report);
    return NULL;
}
