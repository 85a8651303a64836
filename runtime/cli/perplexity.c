// `perplexity` scores a text a window at a time. A window is a fresh sequence: the tokenizer's first tokens (BOS), if
// it adds any, and then the next of the text.
#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/numbers.h"
#include "runtime/cli/commands.h"
#include "runtime/text/token_reader.h"

enum { SECONDS_BETWEEN_LINES = 10 };

// Of the tokens' losses, in nats, by Welford's method.
typedef struct Losses {
    int64_t count;
    double mean, squared_deviations;
} Losses;

typedef struct Scorer {
    const Options *options;
    Adapter *adapter;
    int vocabulary, logits_width;
    TokenReader reader;
    int32_t *tokens;          // the window
    int window, added, count; // its capacity, the tokens before the text's, and all that it holds
    Session *session;
    float *logits;
    Losses losses;
    int64_t tokens_done, tokens_in_all; // of the text; the second is 0 for a pipe
    double reported_at;
    bool line_is_open;
} Scorer;

static void add_loss(Losses *losses, double loss) {
    double deviation = loss - losses->mean;
    losses->mean += deviation / (double)++losses->count;
    losses->squared_deviations += deviation * (loss - losses->mean);
}

static double loss_of(int32_t token, const float *logits, int vocabulary) {
    double largest = logits[0], sum = 0;
    for (int i = 1; i < vocabulary; i++) largest = logits[i] > largest ? logits[i] : largest;
    for (int i = 0; i < vocabulary; i++) sum += exp(logits[i] - largest);
    return log(sum) + (largest - logits[token]);
}

static bool read_window(Scorer *scorer, TokenReader *reader, Error *error) {
    size_t count;
    int32_t *ids = scorer->tokens + scorer->added;
    if (!token_reader_read(reader, ids, scorer->window - scorer->added, &count, error)) return false;
    for (size_t i = 0; i < count; i++)
        if (ids[i] >= scorer->vocabulary)
            return FAIL(error, "token id %d is out of range: the vocabulary has %d", ids[i], scorer->vocabulary);
    scorer->count = scorer->added + (int)count;
    return true;
}

// Reads a file once ahead, so that a fault near its end shows before hours of work, and progress has a goal.
static bool count_tokens(Scorer *scorer, Error *error) {
    TokenReader reader = scorer->reader;
    off_t start = ftello(reader.stream);
    if (start < 0) return true;
    bool ok;
    while ((ok = read_window(scorer, &reader, error)) && scorer->count > scorer->added)
        scorer->tokens_in_all += scorer->count - scorer->added;
    token_reader_free(&reader);
    return ok && (fseeko(reader.stream, start, SEEK_SET) == 0 ||
                  FAIL(error, "cannot read %s again: %s", reader.name, strerror(errno)));
}

// Each row's logits score the token after it, so the last token is not fed.
static bool score_window(Scorer *scorer, Error *error) {
    int sequence = session_start(scorer->session, scorer->adapter);
    int most = session_limits(scorer->session).step_tokens;
    for (int first = 0, fed = scorer->count - 1; first < fed; first += most) {
        int rows = min_of(most, fed - first);
        Feed feed = {sequence, scorer->tokens + first, rows, .outputs = rows};
        if (!session_step(scorer->session, &feed, 1, error) ||
            !session_copy_logits(scorer->session, scorer->logits, error))
            return false;
        for (int row = max_of(0, scorer->added - 1 - first); row < rows; row++) {
            if (!session_token(scorer->session, row, &(int32_t){0}, error)) return false; // its logits are not finite
            const float *logits = scorer->logits + (size_t)row * scorer->logits_width;
            add_loss(&scorer->losses, loss_of(feed.tokens[row + 1], logits, scorer->vocabulary));
        }
    }
    session_end(scorer->session, sequence);
    scorer->tokens_done += scorer->count - scorer->added;
    return true;
}

// A terminal has one line that changes. A log gets a line for the first window, and then one now and again.
static void report_progress(Scorer *scorer) {
    double now = clock_seconds();
    scorer->line_is_open = isatty(STDERR_FILENO);
    if (!scorer->line_is_open && scorer->reported_at && now - scorer->reported_at < SECONDS_BETWEEN_LINES) return;
    scorer->reported_at = now;
    char goal[32] = "";
    if (scorer->tokens_in_all) snprintf(goal, sizeof goal, " of %" PRId64, scorer->tokens_in_all);
    fprintf(stderr, "%s%s: %" PRId64 "%s tokens, perplexity %.4f so far%s", scorer->line_is_open ? "\r" : "",
            scorer->options->program, scorer->tokens_done, goal, exp(scorer->losses.mean),
            scorer->line_is_open ? "\033[K" : "\n");
}

static bool score_text(Scorer *scorer, Model *model, Error *error) {
    const char *name = scorer->reader.name;
    if (!count_tokens(scorer, error) || !read_window(scorer, &scorer->reader, error)) return false;
    if (scorer->count == scorer->added) return FAIL(error, "%s is empty: there is no text to score", name);
    if (scorer->count == scorer->added + 1 && token_reader_is_done(&scorer->reader))
        return FAIL(error, "%s has only one token, and a perplexity takes at least two", name);

    int fed = scorer->count - 1; // no later window is longer
    SessionLimits limits = {1, fed, .outputs = min_of(fed, scorer->options->step_tokens)};
    scorer->session = cli_open_session(model, scorer->options, limits, error);
    if (!scorer->session) return false;
    scorer->logits = malloc(sizeof(float) * limits.outputs * scorer->logits_width);
    if (!scorer->logits) return FAIL(error, "out of memory");
    while (scorer->count > scorer->added) {
        if (!score_window(scorer, error) || !read_window(scorer, &scorer->reader, error)) return false;
        report_progress(scorer);
    }
    return true;
}

static void print_json_number(const char *key, double value) {
    printf(isfinite(value) ? ", \"%s\": %.10g" : ", \"%s\": null", key, value);
}

// To first order, the standard error of exp(mean) is that of the mean times exp(mean). One loss has none.
static void print_result(const Scorer *scorer, const Model *model) {
    Losses losses = scorer->losses;
    double count = (double)losses.count, perplexity = exp(losses.mean);
    double standard_error = count > 1 ? perplexity * sqrt(losses.squared_deviations / (count - 1) / count) : NAN;
    if (!scorer->options->json) {
        printf("perplexity      %.4f\n", perplexity);
        printf(isnan(standard_error) ? "standard error  unknown\n" : "standard error  %.4f\n", standard_error);
        printf("tokens          %" PRId64 "\n", losses.count);
        return;
    }
    printf("{\"device\": ");
    cli_print_json_string(model->device_name);
    printf(", \"window\": %d, \"tokens\": %" PRId64, scorer->window, losses.count);
    print_json_number("loss", losses.mean);
    print_json_number("perplexity", perplexity);
    print_json_number("standard_error", standard_error);
    puts("}");
}

static bool make_window(Scorer *scorer, const Model *model, Error *error) {
    int context = model->plan->context;
    const int32_t *added = tokenizer_first_tokens(model_tokenizer(model, scorer->adapter), &scorer->added);
    scorer->window = scorer->options->window;
    if (scorer->window > context)
        return FAIL(error, "the window has %d tokens, but the context is %d; --context sets it when the model is built",
                    scorer->window, context);
    if (scorer->window <= max_of(scorer->added, 1))
        return FAIL(error, "a window of %d leaves no room for a token to score", scorer->window);
    scorer->tokens = malloc(scorer->window * sizeof *scorer->tokens);
    if (!scorer->tokens) return FAIL(error, "out of memory");
    memcpy(scorer->tokens, added, scorer->added * sizeof *added);
    return true;
}

bool command_perplexity(Model *model, const Options *options, Error *error) {
    Adapter *adapter = cli_adapter(options, 0);
    if (!cli_require_tokenizer(model_tokenizer(model, adapter), error)) return false;
    const char *path = options->words.items[0];
    FILE *stream = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
    if (!stream) return FAIL(error, "cannot open %s: %s", path, strerror(errno));
    Scorer scorer = {
        options, adapter, model_vocabulary(model, adapter), model->plan->logits_width,
        .reader = {model_tokenizer(model, adapter), stream, .name = stream == stdin ? "standard input" : path}};
    bool ok = make_window(&scorer, model, error) && score_text(&scorer, model, error);
    if (scorer.line_is_open) fputc('\n', stderr);
    if (ok) print_result(&scorer, model);
    session_close(scorer.session);
    token_reader_free(&scorer.reader);
    free(scorer.logits);
    free(scorer.tokens);
    if (stream != stdin) fclose(stream);
    return ok;
}
