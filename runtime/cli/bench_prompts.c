// `bench --prompt` answers real questions as `chat` does, --batch of them at a time. A batch's decoding is timed from
// when all of its answers have their first token, so it has no prefill, but all the work of drafting.
#include <inttypes.h>
#include <stdlib.h>

#include "runtime/base/clock.h"
#include "runtime/cli/fit.h"

typedef struct Answer {
    const char *path;
    ChatFormat *format;
    Request request;
    Generation generation;
    ByteBuffer text;    // with any reasoning
    double first_token; // by clock_seconds; 0 until then
} Answer;

typedef struct Totals {
    int64_t prompt_tokens, decoded_tokens;
    double prefill_seconds, decode_seconds;
} Totals;

static void report(Generation *generation, GenerationEvent event) {
    Answer *answer = generation->owner;
    if (!answer->first_token) answer->first_token = clock_seconds();
    if (event.piece.size) bytes_append(&answer->text, event.piece.text, event.piece.size);
}

static bool ask(Answer *answer, const Model *model, ByteView question, Error *error) {
    Request *request = &answer->request;
    json_t *messages = json_pack("[{ss ss%}]", "role", "user", "content", question.bytes, question.size);
    if (!messages) return FAIL(error, "the message is not UTF-8");
    size_t size;
    char *prompt =
        request_converse(request, model, (Conversation){messages, .add_generation_prompt = true}, &size, error);
    bool ok = prompt && request_check_prompt(request, model, error);
    request->opens_reasoning = ok && reply_opens_reasoning(answer->format, prompt, size);
    free(prompt);
    json_decref(messages);
    return ok;
}

static bool prepare(Answer *answer, const Model *model, const Options *options, int index, Error *error) {
    Adapter *adapter = cli_adapter(options, index);
    answer->path = options->prompt_files.items[index];
    if (!cli_require_tokenizer(model_tokenizer(model, adapter), error) ||
        !(answer->format = chat_format_open(model, adapter, options->chat_template, error)))
        return false;
    answer->request = (Request){.adapter = adapter,
                                .structured = &structured_output,
                                .format = answer->format,
                                .settings = options->generation,
                                .reports_tokens = true,
                                .logprobs = options->logprobs >= 0,
                                .top_logprobs = max_of(options->logprobs, 0)};
    answer->request.settings.max_new_tokens = options->new_tokens;
    answer->generation = (Generation){&answer->request, .report = report, .owner = answer};
    ByteBuffer question = {0};
    Error cause;
    bool ok = chat_read_question(answer->path, &question, error) &&
              (ask(answer, model, bytes_view(&question), &cause) || FAIL(error, "%s: %s", answer->path, cause.message));
    free(question.bytes);
    return ok;
}

// There is room for each answer whole, so none is preempted, and for no snapshot, so no prefix is reused.
static Scheduler *open_scheduler(Model *model, const Options *options, const Answer *answers, Error *error) {
    int batch = min_of(options->batch, options->prompt_files.count), longest = 0;
    for (int i = 0; i < options->prompt_files.count; i++) longest = max_of(longest, answers[i].request.prompt.count);
    int tokens = min_of((int64_t)longest + options->new_tokens, model->context);
    int64_t all_tokens = batch * (round_up(tokens, PAGE_TOKENS) + PAGE_TOKENS);
    SchedulerLimits limits = {batch, tokens, min_of(all_tokens, 1 << 30),
                              .step_tokens = fit_step_tokens(model, options), .draft_tokens = options->draft_tokens};
    return fit_open_scheduler(model, options, limits, limits, 0, error);
}

// When the last of them had its first token; 0 if one has none yet.
static double end_of_prefill(const Answer *answers, int count) {
    double last = 0;
    for (int i = 0; i < count; i++) {
        if (!answers[i].first_token) return 0;
        if (answers[i].first_token > last) last = answers[i].first_token;
    }
    return last;
}

static bool time_batch(Scheduler *scheduler, Answer *answers, int count, Totals *totals, Error *error) {
    double start = clock_seconds(), middle;
    for (int i = 0; i < count; i++) scheduler_add(scheduler, &answers[i].generation);
    while (!(middle = end_of_prefill(answers, count))) scheduler_step(scheduler, error);
    for (int i = 0; i < count; i++) totals->decoded_tokens -= answers[i].generation.new_tokens;
    while (!scheduler_is_idle(scheduler)) scheduler_step(scheduler, error); // a failure reaches the generations
    totals->prefill_seconds += middle - start;
    totals->decode_seconds += clock_seconds() - middle;
    for (const Answer *answer = answers; answer < answers + count; answer++) {
        if (answer->generation.finish == FINISH_FAILED) return *error = answer->generation.error, false;
        if (answer->text.failed) return FAIL(error, "out of memory");
        totals->prompt_tokens += (int64_t)answer->request.prompt.count;
        totals->decoded_tokens += answer->generation.new_tokens;
    }
    return true;
}

static double ratio(double part, double whole) {
    return whole > 0 ? part / whole : 0;
}

static void print_table(Totals totals, DecodingCounts counts) {
    printf("prefill  %10.1f tokens/s\ndecode   %10.1f tokens/s\n", ratio(totals.prompt_tokens, totals.prefill_seconds),
           ratio(totals.decoded_tokens, totals.decode_seconds));
    printf("step     %10.2f tokens\naccepted %10.1f %% of %" PRIu64 " drafted tokens\n", tokens_per_step(counts),
           100 * ratio(counts.accepted_tokens, counts.drafted_tokens), counts.drafted_tokens);
}

static void print_json_counts(DecodingCounts counts) {
    printf(", \"steps\": %" PRIu64 ", \"drafted_tokens\": %" PRIu64 ", \"accepted_tokens\": %" PRIu64
           ", \"tokens_per_step\": %.6g",
           counts.steps, counts.drafted_tokens, counts.accepted_tokens, tokens_per_step(counts));
}

static void print_json(const Model *model, const Options *options, const Answer *answers, Totals totals,
                       DecodingCounts counts) {
    printf("{\"device\": ");
    cli_print_json_string(model->device_name);
    printf(
        ", \"batch\": %d, \"prefill_tokens_per_s\": %.6g, \"decode_tokens_per_s\": %.6g, \"decoded_tokens\": %" PRId64
        ", \"decode_seconds\": %.6g",
        options->batch, ratio(totals.prompt_tokens, totals.prefill_seconds),
        ratio(totals.decoded_tokens, totals.decode_seconds), totals.decoded_tokens, totals.decode_seconds);
    print_json_counts(counts);
    printf(", \"answers\": [");
    for (int i = 0; i < options->prompt_files.count; i++) {
        const Answer *answer = &answers[i];
        printf("%s{\"prompt_tokens\": %zu, \"new_tokens\": %d", i ? ", " : "", answer->request.prompt.count,
               answer->generation.new_tokens);
        print_json_counts(answer->generation.decoding);
        printf(", \"text\": ");
        cli_print_json_bytes(bytes_view(&answer->text));
        putchar('}');
    }
    puts("]}");
}

static bool run_bench(Model *model, const Options *options, Answer *answers, Error *error) {
    int count = options->prompt_files.count;
    for (int i = 0; i < count; i++)
        if (!prepare(&answers[i], model, options, i, error)) return false;
    if (!cli_load_model(model, options, error)) return false;
    for (int i = 0; i < count; i++)
        if (!model_make_ready(model, answers[i].request.adapter, error)) return false;
    Scheduler *scheduler = open_scheduler(model, options, answers, error);
    Totals totals = {0};
    bool ok = scheduler != NULL;
    for (int first = 0; ok && first < count; first += options->batch)
        ok = time_batch(scheduler, answers + first, min_of(options->batch, count - first), &totals, error);
    if (ok && options->json) print_json(model, options, answers, totals, scheduler_counts(scheduler).decoding);
    else if (ok) print_table(totals, scheduler_counts(scheduler).decoding);
    scheduler_close(scheduler);
    return ok;
}

bool command_bench_prompts(Model *model, const Options *options, Error *error) {
    Answer *answers = calloc(options->prompt_files.count, sizeof *answers);
    if (!answers) return FAIL(error, "out of memory");
    bool ok = run_bench(model, options, answers, error);
    for (Answer *answer = answers; answer < answers + options->prompt_files.count; answer++) {
        if (answer->format) chat_format_close(answer->format);
        free(answer->request.prompt.ids);
        free(answer->text.bytes);
    }
    free(answers);
    return ok;
}
