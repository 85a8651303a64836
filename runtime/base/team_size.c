#include "runtime/base/team_size.h"

#include <math.h>

#include "runtime/base/numbers.h"

// A scheduler's turns take 1 to 4 ms. A trial spans several, and fails at the first that it loses.
static const double TRIAL_SECONDS = 0.02, TRIAL_EXCESS = 0.001, MOST_EXCESS = 0.004;

// A failed trial costs about one turn, so they come to cost half a percent.
static const double FIRST_PAUSE = 0.02, LONGEST_PAUSE = 1;
enum { BACK_OFF = 4 };

static const double SECONDS_BETWEEN_IDLE_COUNTS = 0.002;

static double longer_pause(double pause) {
    return fmin(LONGEST_PAUSE, fmax(FIRST_PAUSE, BACK_OFF * pause));
}

// Threads that may have no processor begin on trial.
TeamSize team_size_new(int threads, int surely_idle, int perhaps_idle, double now) {
    TeamSize size = {(int)min_of(threads, 1 + perhaps_idle), .growth = threads, .due = now,
                     .blind_due = now + longer_pause(FIRST_PAUSE)};
    if (size.limit > 1 + surely_idle)
        size.fallback = (int)max_of(1 + surely_idle, size.limit / 2), size.due = now + TRIAL_SECONDS;
    return size;
}

// One of n threads adds at most 1/n of the speed, and less as memory becomes the limit. So the team tolerates being
// held up for half that part of the time. Outside a trial it lets a lone delay pass, since its cause is over.
static bool is_held_up(TeamSize *size, TeamObservation seen) {
    double tolerated = 0.5 / seen.size, unhindered = fmax(0, seen.now - size->observed - seen.held);
    double earlier = fmax(0, size->excess - tolerated * unhindered);
    size->excess = earlier + (1 - tolerated) * seen.held;
    size->observed = seen.now;
    if (seen.held == 0) return false;
    return size->fallback ? size->excess > TRIAL_EXCESS : earlier > 0 && size->excess > MOST_EXCESS;
}

// By half at most, so that two teams that hold each other up are left with half of the cores each.
static void shrink(TeamSize *size, TeamObservation seen) {
    int limit = size->fallback ? size->fallback : seen.size - (int)max_of(1, min_of(seen.late, seen.size / 2));
    double pause = longer_pause(size->fallback ? size->pause : 0);
    *size = (TeamSize){limit, .growth = 1,         .due = seen.now + pause, seen.now + longer_pause(pause),
                       pause, .observed = seen.now};
}

static void consider_trial(TeamSize *size, TeamObservation seen) {
    if (!seen.idle && seen.now < size->blind_due) {
        size->due = seen.now + SECONDS_BETWEEN_IDLE_COUNTS;
        return;
    }
    size->fallback = size->limit;
    size->limit = (int)min_of(seen.wanted, size->limit + (seen.idle ? min_of(seen.idle, size->growth) : size->growth));
    size->due = seen.now + TRIAL_SECONDS, size->excess = 0;
}

// The next may follow at once, and adds twice as many.
static void pass_trial(TeamSize *size) {
    size->growth = 2 * (size->limit - size->fallback);
    size->fallback = 0, size->pause = 0, size->blind_due = 0;
}

bool team_size_may_grow(const TeamSize *size, TeamObservation seen) {
    return size->limit < seen.wanted && seen.now >= size->due;
}

int team_size_choose(TeamSize *size, TeamObservation seen) {
    if (seen.size == 1 || seen.size > size->limit) seen.held = 0; // the second has yet to shrink
    if (size->fallback && seen.now - seen.held >= size->due) pass_trial(size);
    if (is_held_up(size, seen)) shrink(size, seen);
    else if (!size->fallback && team_size_may_grow(size, seen)) consider_trial(size, seen);
    return (int)min_of(size->limit, seen.wanted);
}
