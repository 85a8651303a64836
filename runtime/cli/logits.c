// `logits` writes the logits of every token of one or more sequences. Up to --batch of them share each step, and one
// that ends hands its slot to the next.
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/numbers.h"
#include "runtime/base/staged_file.h"
#include "runtime/base/text_file.h"
#include "runtime/cli/commands.h"

#define SPACES " \t\n\r\v\f"

typedef struct Job {
    int32_t *tokens;
    int count, done;
    Adapter *adapter;
    int vocabulary;
    int sequence; // while its file is open
    StagedFile file;
} Job;

typedef struct Batch {
    const Options *options;
    Model *model;
    Job *jobs;
    int count, started, finished;
    int sequences; // at once
    Session *session;
    float *logits;
} Batch;

static bool parse_tokens(Job *job, const char *text, size_t size, const ModelPlan *plan, Error *error) {
    if (memchr(text, 0, size)) return FAIL(error, "expected token ids as UTF-8 text, but found a zero byte");
    job->tokens = malloc((size / 2 + 1) * sizeof *job->tokens);
    if (!job->tokens) return FAIL(error, "out of memory");
    for (text += strspn(text, SPACES); *text; text += strspn(text, SPACES)) {
        char *end;
        long long id = strtoll(text, &end, 10);
        int length = strcspn(text, SPACES), shown = min_of(length, 40);
        if (end != text + length) return FAIL(error, "'%.*s' is not a token id", shown, text);
        if (id < 0 || id >= job->vocabulary)
            return FAIL(error, "token id %.*s is out of range: the vocabulary has %d", shown, text, job->vocabulary);
        job->tokens[job->count++] = (int32_t)id;
        text = end;
    }
    if (!job->count) return FAIL(error, "there are no token ids");
    return job->count <= plan->context ||
           FAIL(error, "there are %d tokens, but the context is %d", job->count, plan->context);
}

static bool read_tokens(Job *job, const char *path, const ModelPlan *plan, Error *error) {
    TextFile file;
    if (!text_file_open_stream(&file, strcmp(path, "-") == 0 ? NULL : path, error)) return false;
    bool ok = parse_tokens(job, (const char *)file.text.bytes, file.text.size, plan, error);
    if (!ok) error_prefix(error, "%s", path);
    text_file_close(&file);
    return ok;
}

// Starts a float32 matrix as a .npy file of version 1.
static bool open_npy(StagedFile *file, const char *path, int rows, int columns, Error *error) {
    enum { HEADER_BYTES = 128, PREAMBLE_BYTES = 10, LENGTH = HEADER_BYTES - PREAMBLE_BYTES };
    char fields[LENGTH], header[HEADER_BYTES + 1];
    snprintf(fields, sizeof fields, "{'descr': '<f4', 'fortran_order': False, 'shape': (%d, %d), }", rows, columns);
    snprintf(header, sizeof header, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, LENGTH, 0, LENGTH - 1, fields);
    return staged_file_open(file, path, 0666, error) && staged_file_write(file, header, HEADER_BYTES, error);
}

static bool admit(Batch *batch, Error *error) {
    for (; batch->started < batch->count; batch->started++) {
        Job *job = &batch->jobs[batch->started];
        if (batch->started - batch->finished == batch->sequences || !model_has_slot_for(batch->model, job->adapter))
            break;
        if (!model_make_ready(batch->model, job->adapter, error)) return false;
        job->sequence = session_start(batch->session, job->adapter);
        if (!open_npy(&job->file, batch->options->output_files.items[batch->started], job->count, job->vocabulary,
                      error))
            return false;
    }
    return true;
}

static bool advance(Batch *batch, Error *error) {
    Feed feeds[MAX_SEQUENCES];
    Job *fed[MAX_SEQUENCES];
    int count = 0, rows = 0, most = session_limits(batch->session).step_tokens;
    for (Job *job = batch->jobs; job < batch->jobs + batch->started && rows < most; job++) {
        if (job->done == job->count) continue;
        int prefill_left = min_of(batch->options->prefill, job->count) - job->done;
        int size = min_of(most - rows, prefill_left > 0 ? min_of(prefill_left, batch->options->chunk) : 1);
        fed[count] = job;
        feeds[count++] = (Feed){job->sequence, job->tokens + job->done, size, .outputs = size};
        rows += size;
    }
    if (!session_step(batch->session, feeds, count, error) ||
        !session_copy_logits(batch->session, batch->logits, error))
        return false;
    for (int row = 0; row < rows; row++)
        if (!session_token(batch->session, row, &(int32_t){0}, error)) return false; // its logits are not finite
    const float *logits = batch->logits;
    for (int i = 0; i < count; i++) {
        for (int row = 0; row < feeds[i].count; row++, logits += batch->model->plan->logits_width)
            if (!staged_file_write(&fed[i]->file, logits, fed[i]->vocabulary * sizeof *logits, error)) return false;
        fed[i]->done += feeds[i].count;
        if (fed[i]->done < fed[i]->count) continue;
        session_end(batch->session, fed[i]->sequence);
        batch->finished++;
        if (!staged_file_commit(&fed[i]->file, error)) return false;
    }
    return true;
}

static bool run_batch(Batch *batch, Model *model, Error *error) {
    const Options *options = batch->options;
    SessionLimits limits = {.sequences = min_of(batch->count, options->batch)};
    batch->sequences = limits.sequences;
    for (int i = 0; i < batch->count; i++) {
        batch->jobs[i].adapter = cli_adapter(options, i);
        batch->jobs[i].vocabulary = model_vocabulary(model, batch->jobs[i].adapter);
        if (!read_tokens(&batch->jobs[i], options->token_files.items[i], model->plan, error)) return false;
        limits.tokens = max_of(limits.tokens, batch->jobs[i].count);
        limits.outputs = min_of(options->step_tokens, limits.outputs + batch->jobs[i].count);
    }
    batch->session = cli_open_session(model, options, limits, error);
    if (!batch->session) return false;
    batch->logits = malloc(sizeof(float) * max_of(limits.outputs, 1) * model->plan->logits_width);
    if (!batch->logits) return FAIL(error, "out of memory");
    while (batch->finished < batch->count)
        if (!admit(batch, error) || !advance(batch, error)) return false;
    return true;
}

static bool is_among(const char *path, const char *folder, const char *patterns) {
    char pattern[2 * PATH_MAX + 64], *end = pattern;
    for (const char *c = folder; *c && c < folder + PATH_MAX; c++) end += sprintf(end, *c == '/' ? "%c" : "\\%c", *c);
    snprintf(end, pattern + sizeof pattern - end, "%s", patterns);
    glob_t found = {0};
    bool is = false;
    if (glob(pattern, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; i < found.gl_pathc; i++) is |= file_is_same(path, found.gl_pathv[i]);
    globfree(&found);
    return is;
}

// The executable, its weights, or a file of an adapter's folder.
static bool is_part_of_model(const Options *options, const char *path) {
    char own[PATH_MAX];
    bool is = realpath(OWN_PATH, own) && is_among(path, own, "{," WEIGHTS_ENDING "}");
    for (int i = 0; i < options->adapter_names.count; i++)
        is |= is_among(path, options->adapter_names.items[i], "/{,*/}*.{json,safetensors,jinja}");
    return is;
}

bool logits_check_files(const Options *options, Error *error) {
    Words inputs = options->token_files, outputs = options->output_files;
    if (!inputs.count || inputs.count != outputs.count)
        return FAIL(error, "logits needs --tokens IN and --output OUT.npy, as many of one as of the other");
    for (int i = 0; i < outputs.count; i++) {
        const char *output = outputs.items[i];
        bool is_input = is_part_of_model(options, output);
        for (int j = 0; j < inputs.count; j++) {
            is_input |= file_is_same(output, inputs.items[j]);
            if (j < i && strcmp(output, outputs.items[j]) == 0)
                return FAIL(error, "--output %s is given twice", output);
        }
        if (is_input) return FAIL(error, "--output %s would replace a file that this command reads", output);
    }
    return true;
}

bool command_logits(Model *model, const Options *options, Error *error) {
    int count = options->token_files.count;
    Batch batch = {options, model, calloc(count, sizeof(Job)), .count = count};
    if (!batch.jobs) return FAIL(error, "out of memory");
    bool ok = run_batch(&batch, model, error);
    for (int i = 0; i < count; i++) {
        staged_file_discard(&batch.jobs[i].file);
        free(batch.jobs[i].tokens);
    }
    session_close(batch.session);
    free(batch.logits);
    free(batch.jobs);
    return ok;
}
