// Gives an executable the command `script DEVICE THREADS`, which makes the calls of runtime/exec/session.h that
// standard input lists, and writes each step's logits to standard output as floats. The script numbers its sequences.
//
//     start S     fork S FROM     back S COUNT     end S     feed S OUTPUTS TENTATIVE TOKEN...     step
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/exec/session.h"

enum { SEQUENCES = 4, TOKENS = 256, STEP_TOKENS = 64, OUTPUTS = SEQUENCES * SHORT_SPAN_ROWS };

typedef struct Driver {
    Model model;
    Session *session;
    float *logits;
    int sequences[SEQUENCES];
    Feed feeds[SEQUENCES]; // of the next step
    int32_t tokens[STEP_TOKENS];
    int feed_count, token_count, output_count;
} Driver;

int real_main(int argc, char **argv) __asm__("__real_main");
int driver_main(int argc, char **argv) __asm__("__wrap_main");

static int next_number(char **line) {
    return (int)strtol(*line, line, 10);
}

static void add_feed(Driver *driver, int sequence, char *line) {
    Feed *feed = &driver->feeds[driver->feed_count++];
    *feed = (Feed){sequence, driver->tokens + driver->token_count, .outputs = next_number(&line)};
    feed->tentative = next_number(&line);
    for (; *line == ' '; feed->count++) driver->tokens[driver->token_count++] = next_number(&line);
    driver->output_count += feed->outputs;
}

static bool step(Driver *driver, Error *error) {
    int feeds = driver->feed_count, outputs = driver->output_count;
    driver->feed_count = driver->token_count = driver->output_count = 0;
    if (!session_step(driver->session, driver->feeds, feeds, error)) return false;
    if (outputs && !session_copy_logits(driver->session, driver->logits, error)) return false;
    fwrite(driver->logits, sizeof(float) * model_plan.logits_width, outputs, stdout);
    return true;
}

static bool fork_whole(Session *session, int sequence, int *fork, Error *error) {
    return session_fork(session, sequence, session_fork_length(session, sequence, INT32_MAX), fork, error) &&
           (*fork >= 0 || FAIL(error, "there is no room for a fork"));
}

static bool obey(Driver *driver, char *line, Error *error) {
    const char *verb = strsep(&line, " \n");
    if (strcmp(verb, "step") == 0) return step(driver, error);
    Session *session = driver->session;
    int *sequence = &driver->sequences[next_number(&line)];
    if (strcmp(verb, "fork") == 0) return fork_whole(session, driver->sequences[next_number(&line)], sequence, error);
    if (strcmp(verb, "start") == 0) *sequence = session_start(session, NULL);
    else if (strcmp(verb, "feed") == 0) add_feed(driver, *sequence, line);
    else if (strcmp(verb, "back") == 0) session_take_back(session, *sequence, next_number(&line));
    else if (strcmp(verb, "end") == 0) session_end(session, *sequence);
    else return FAIL(error, "unknown verb '%s'", verb);
    return true;
}

int driver_main(int argc, char **argv) {
    if (argc != 4 || strcmp(argv[1], "script") != 0) return real_main(argc, argv);
    Driver driver = {.logits = malloc(sizeof(float) * OUTPUTS * model_plan.logits_width)};
    DeviceChoice choice = {.threads = next_number(&argv[3])};
    SessionLimits limits = {SEQUENCES, TOKENS, OUTPUTS, .step_tokens = STEP_TOKENS};
    Error error;
    bool ok = device_choice_parse(&choice, argv[2], &error) &&
              model_open(&driver.model, &model_plan, "/proc/self/exe", &error) &&
              model_load(&driver.model, choice, &error) &&
              (driver.session = session_open(&driver.model, limits, &error));
    for (char line[4096]; ok && fgets(line, sizeof line, stdin);) ok = obey(&driver, line, &error);
    if (!ok) fprintf(stderr, "%s\n", error.message);
    session_close(driver.session);
    model_close(&driver.model);
    free(driver.logits);
    return !ok;
}
