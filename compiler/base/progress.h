// A long task's progress on standard error: a bar on a terminal, and otherwise lines at least ten seconds apart.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct Progress {
    const char *name;
    int64_t total_bytes; // -1 if unknown
    int64_t done_bytes;
    int64_t received_bytes; // since `started_s`; less than `done_bytes` after resuming
    double started_s, shown_s;
    bool on_terminal;
} Progress;

// `doing` is such as "downloading".
void progress_start(Progress *progress, const char *doing, const char *name, int64_t done_bytes, int64_t total_bytes);
void progress_update(Progress *progress, int64_t done_bytes);

// Ends the bar's line, so that a message can follow.
void progress_finish(Progress *progress);

// For work that comes in steps and not in bytes: redraws one line, and only on a terminal.
void progress_show_steps(const char *doing, int done, int total, double seconds, const char *under_way);
void progress_erase(void);

// For a long task in stages, whose work is estimated beforehand in any one unit. It shows the time that is left.
// A log gets a line for each stage and, at most, for each twentieth of the work.
typedef struct Countdown {
    const char *doing, *stage;
    double work, work_before, stage_work; // in all, before this stage, and in it
    double started_s, shown_s, shown_share;
} Countdown;

Countdown countdown_start(const char *doing, double work);
void countdown_begin_stage(Countdown *countdown, const char *stage, double work);
void countdown_update(Countdown *countdown, double share_of_stage);

typedef struct SizeText {
    char text[16];
} SizeText;

// "861 B", "269.1 MB"
SizeText progress_format_size(double bytes);
