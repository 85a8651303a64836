#include "compiler/base/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "runtime/base/clock.h"
#include "runtime/base/numbers.h"

enum { BAR_COLUMNS = 20, NAME_COLUMNS = 32 };

#define ERASE_TO_END "\033[K"

SizeText progress_format_size(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB", "EB"};
    size_t unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++) bytes /= 1000;
    SizeText size;
    snprintf(size.text, sizeof size.text, "%.*f %s", unit > 0, bytes, units[unit]);
    return size;
}

static int terminal_columns(void) {
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

static void show(Progress *progress) {
    progress->shown_s = clock_seconds();
    double share = progress->total_bytes > 0 ? (double)progress->done_bytes / progress->total_bytes : 0;
    SizeText done = progress_format_size(progress->done_bytes);
    SizeText rate = progress_format_size(progress->received_bytes / (progress->shown_s - progress->started_s + 1e-6));
    if (!progress->on_terminal) {
        fprintf(stderr, "%s: %.0f%%, %s, %s/s\n", progress->name, 100 * share, done.text, rate.text);
        return;
    }
    char bar[BAR_COLUMNS + 1] = "", line[160];
    memset(bar, '#', min_of(share * BAR_COLUMNS, BAR_COLUMNS));
    snprintf(line, sizeof line, "%-*.*s [%-*s] %3.0f%% %8s %8s/s", NAME_COLUMNS, NAME_COLUMNS, progress->name,
             BAR_COLUMNS, bar, 100 * share, done.text, rate.text);
    fprintf(stderr, "\r%.*s", terminal_columns(), line); // a line that wrapped could not be redrawn
}

void progress_start(Progress *progress, const char *doing, const char *name, int64_t done_bytes, int64_t total_bytes) {
    double now = clock_seconds();
    *progress = (Progress){.name = name,
                           .total_bytes = total_bytes,
                           .done_bytes = done_bytes,
                           .started_s = now,
                           .shown_s = now,
                           .on_terminal = isatty(STDERR_FILENO)};
    SizeText total = total_bytes < 0 ? (SizeText){"size unknown"} : progress_format_size(total_bytes);
    if (done_bytes)
        fprintf(stderr, "resuming %s at %s of %s\n", name, progress_format_size(done_bytes).text, total.text);
    else if (!progress->on_terminal) fprintf(stderr, "%s %s (%s)\n", doing, name, total.text);
    if (progress->on_terminal) show(progress);
}

void progress_update(Progress *progress, int64_t done_bytes) {
    progress->received_bytes += max_of(done_bytes - progress->done_bytes, 0);
    progress->done_bytes = done_bytes;
    if (clock_seconds() - progress->shown_s >= (progress->on_terminal ? 0.1 : 10)) show(progress);
}

void progress_finish(Progress *progress) {
    if (!progress->on_terminal) return;
    show(progress);
    fputc('\n', stderr);
}

void progress_show_steps(const char *doing, int done, int total, double seconds, const char *under_way) {
    if (!isatty(STDERR_FILENO)) return;
    char bar[BAR_COLUMNS + 1] = "", line[160];
    memset(bar, '#', done * BAR_COLUMNS / total);
    snprintf(line, sizeof line, "%s [%-*s] %d/%d %3.0f s  %s", doing, BAR_COLUMNS, bar, done, total, seconds,
             under_way);
    fprintf(stderr, "\r%.*s" ERASE_TO_END, terminal_columns() - 1, line);
}

void progress_erase(void) {
    if (isatty(STDERR_FILENO)) fputs("\r" ERASE_TO_END, stderr);
}

// Time left

Countdown countdown_start(const char *doing, double work) {
    return (Countdown){doing, .work = work, .started_s = clock_seconds()};
}

static double share_done(const Countdown *countdown, double share_of_stage) {
    return (countdown->work_before + share_of_stage * countdown->stage_work) / countdown->work;
}

static void show_countdown(Countdown *countdown, double share) {
    enum { MOST_SHOWN_SECONDS = 90 };
    const double least_share = 0.02; // from which the rest can be guessed
    countdown->shown_s = clock_seconds(), countdown->shown_share = share;
    char bar[BAR_COLUMNS + 1] = "", left[48] = "", line[160];
    if (share >= least_share) {
        double seconds = (countdown->shown_s - countdown->started_s) * (1 - share) / share + 0.5;
        bool in_minutes = seconds > MOST_SHOWN_SECONDS;
        snprintf(left, sizeof left, ", about %.0f %s left", in_minutes ? seconds / 60 : seconds,
                 in_minutes ? "min" : "s");
    }
    if (!isatty(STDERR_FILENO)) {
        fprintf(stderr, "%s: %.0f%%%s: %s\n", countdown->doing, 100 * share, left, countdown->stage);
        return;
    }
    memset(bar, '#', min_of(share * BAR_COLUMNS, BAR_COLUMNS));
    snprintf(line, sizeof line, "%s [%-*s] %3.0f%%%s: %s", countdown->doing, BAR_COLUMNS, bar, 100 * share, left,
             countdown->stage);
    fprintf(stderr, "\r%.*s" ERASE_TO_END, terminal_columns() - 1, line);
}

void countdown_begin_stage(Countdown *countdown, const char *stage, double work) {
    countdown->work_before += countdown->stage_work;
    countdown->stage = stage, countdown->stage_work = work;
    show_countdown(countdown, share_done(countdown, 0));
}

void countdown_update(Countdown *countdown, double share_of_stage) {
    double share = share_done(countdown, share_of_stage), seconds = clock_seconds() - countdown->shown_s;
    if (isatty(STDERR_FILENO) ? seconds >= 0.5 : seconds >= 10 && share - countdown->shown_share >= 0.05)
        show_countdown(countdown, share);
}
