// How many threads of a team should work while other programs want the same cores. The team shrinks when waiting for
// threads that are not running costs more than those add. Later it tries more again, ever more rarely while that fails.
// This is a function of the observations alone, and reads no clock.
#pragma once

#include <stdbool.h>

typedef struct TeamObservation {
    double now;
    int size;    // of the team, since the last observation
    double held; // seconds of that time that it waited for threads that were not running
    int late;    // how many threads it then waited for
    int wanted;  // threads, for the work that comes next
    int idle;    // processors that surely are; needed only if team_size_may_grow
} TeamObservation;

typedef struct TeamSize {
    int limit;        // the most threads that work
    int fallback;     // during a trial of more threads, the limit before it; otherwise 0
    int growth;       // the most threads that the next trial adds
    double due;       // when the trial has succeeded, or the next may begin
    double blind_due; // when it begins even if no processor is surely idle; what runs there may give way
    double pause;     // from the last failure to the next trial
    double excess;    // seconds that the team was held up beyond what it tolerates
    double observed;  // when
} TeamSize;

// The counts are of processors, before the team has started its threads.
TeamSize team_size_new(int threads, int surely_idle, int perhaps_idle, double now);

bool team_size_may_grow(const TeamSize *size, TeamObservation seen);

// The size for the next work. An observation may be left out if nothing was held.
int team_size_choose(TeamSize *size, TeamObservation seen);
