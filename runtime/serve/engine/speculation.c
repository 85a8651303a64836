#include "runtime/serve/engine/speculation.h"

#include <math.h>
#include <stdlib.h>

#include "runtime/serve/engine/acceptance.h"
#include "runtime/serve/engine/draft_lengths.h"
#include "runtime/serve/engine/step_costs.h"

#define FIRST_HIT_RATE 0.7f // that a drafter is trusted with at first, and when it is tried again
#define TRIAL_SHARE 0.01    // of all time, for trying again a drafter whose record is too poor
#define LEAST_GAIN 0.03     // over a step without drafts; less may be only the noise of its times
#define WAIT_SECONDS 1e-4   // that a GPU idles if the host waits for its tokens; reasoned, not measured

enum {
    CPU_FREE_ROWS = 4, // with AVX2
    TRIAL_GUESSES = 8,
    LEAST_HORIZON = 64, // tokens that an answer is expected to go on for, or as many as it has
    SPEED_STEPS = 16,   // that the speed is a mean of
};

typedef struct Trial {
    double seconds; // that have been saved up for the next
    int guesses;    // that are left of this one
} Trial;

struct Speculation {
    const Model *model;
    int draft_tokens;
    int most_rows; // of a step with drafts
    StepCosts costs;
    double tokens, time; // running means for a step, over those of one without drafts
    int drafter_count;
    Drafter *drafters[MAX_DRAFTERS];
    DrafterRecord usual[MAX_DRAFTERS];
    Trial trials[MAX_DRAFTERS];
    Acceptance acceptances[]; // by sequence
};

// On a GPU, rows beyond BATCH_ROWS would change the bits.
Speculation *speculation_open(const Model *model, SessionLimits limits, int draft_tokens) {
    Speculation *speculation = calloc(1, sizeof *speculation + limits.sequences * sizeof(Acceptance));
    if (!speculation) return NULL;
    int most_rows = min_of(min_of(limits.step_tokens, limits.outputs), BATCH_ROWS);
    *speculation = (Speculation){model,       draft_tokens,
                                 most_rows,   {.free_rows = model_is_on_gpu(model) ? BATCH_ROWS : CPU_FREE_ROWS},
                                 .tokens = 1, .time = 1};
    return speculation;
}

void speculation_close(Speculation *speculation) {
    for (int i = speculation ? speculation->drafter_count : 0; i-- > 0;)
        speculation->drafters[i]->close(speculation->drafters[i]);
    free(speculation);
}

bool speculation_add_drafter(Speculation *speculation, Drafter *drafter) {
    if (!drafter) return false;
    speculation->usual[speculation->drafter_count].hit_rate = FIRST_HIT_RATE;
    speculation->drafters[speculation->drafter_count++] = drafter;
    return true;
}

void speculation_add_time(Speculation *speculation, const Batch *batch, double seconds) {
    int rows = 0;
    for (int i = 0; i < batch->count; i++) rows += batch->feeds[i].count;
    if (!batch->only_decodes || rows > BATCH_ROWS) return;
    step_costs_add(&speculation->costs, rows, seconds);
    for (int i = 0; i < speculation->drafter_count; i++) speculation->trials[i].seconds += TRIAL_SHARE * seconds;
}

void speculation_forget(Speculation *speculation, const Generation *generation) {
    speculation->acceptances[generation->sequence] = (Acceptance){0};
    for (int i = 0; i < speculation->drafter_count; i++)
        speculation->drafters[i]->forget(speculation->drafters[i], generation);
}

// One batch's drafts

// All lists are by the batch's feeds.
typedef struct Drafting {
    Speculation *speculation;
    const Batch *batch;
    double tokens_per_second; // the price of time; 0 if drafts have a fixed length
    double row_seconds[BATCH_ROWS];
    RowPrices prices;
    double least_chance; // that could be worth a row
    int index;           // of the token that is being guessed
    double seconds;      // that the drafters have taken
    int most_tokens[BATCH_ROWS];
    DraftChances chances[BATCH_ROWS];
} Drafting;

// Some of the drafts, for a drafter.
typedef struct DraftList {
    int count;
    Draft drafts[BATCH_ROWS];
    int feeds[BATCH_ROWS];
} DraftList;

static bool is_fixed(const Speculation *speculation) {
    return speculation->draft_tokens != SPECULATE_AUTO;
}

static Acceptance *acceptance_of(const Drafting *drafting, int feed) {
    return &drafting->speculation->acceptances[drafting->batch->fed[feed]->sequence];
}

// False while a step without drafts has not been measured.
static bool set_prices(Drafting *drafting) {
    const Speculation *speculation = drafting->speculation;
    RowPrices *prices = &drafting->prices;
    int rows = drafting->batch->count;
    prices->most_rows = min_of(speculation->most_rows - rows, rows * MAX_TENTATIVE);
    if (is_fixed(speculation)) return true;
    double seconds = step_costs_seconds(&speculation->costs, rows);
    if (seconds == 0) return false;
    drafting->tokens_per_second = fmax(speculation->tokens / speculation->time, 1) * rows / seconds;
    prices->most_rows = step_costs_extra_seconds(&speculation->costs, rows, prices->most_rows, drafting->row_seconds);
    drafting->least_chance = 1;
    for (int extra = 1; extra <= prices->most_rows; extra++) {
        prices->tokens[extra] = drafting->row_seconds[extra] * drafting->tokens_per_second + LEAST_GAIN * rows;
        drafting->least_chance = fmin(drafting->least_chance, prices->tokens[extra] / extra / 2);
    }
    return true;
}

// False if the batch can have no drafts.
static bool begin_drafting(Drafting *drafting, Speculation *speculation, const Batch *batch) {
    *drafting = (Drafting){speculation, .batch = batch};
    if (!batch->only_decodes || batch->count >= speculation->most_rows || !set_prices(drafting)) return false;
    for (int i = 0; i < batch->count; i++) {
        const Generation *generation = batch->fed[i];
        if (!generation || generation->draft_overflowed) continue;
        drafting->most_tokens[i] = min_of(is_fixed(speculation) ? speculation->draft_tokens : MAX_TENTATIVE,
                                          generation_tokens_allowed(generation, speculation->model) - 1);
        acceptance_begin_draft(acceptance_of(drafting, i), generation, speculation->usual);
    }
    return true;
}

static bool is_growing(const Drafting *drafting, int feed) {
    const DraftChances *chances = &drafting->chances[feed];
    return chances->count == drafting->index && chances->count < drafting->most_tokens[feed] &&
           draft_chance(chances) > drafting->least_chance;
}

static Draft draft_of(const Drafting *drafting, int feed) {
    return (Draft){drafting->batch->fed[feed], drafting->index};
}

static void list_draft(DraftList *list, const Drafting *drafting, int feed) {
    list->drafts[list->count] = draft_of(drafting, feed);
    list->feeds[list->count++] = feed;
}

static DraftList growing_drafts(const Drafting *drafting) {
    DraftList list = {0};
    for (int i = 0; i < drafting->batch->count; i++)
        if (is_growing(drafting, i)) list_draft(&list, drafting, i);
    return list;
}

// Drafters that take time

// Of a call. Catching up is paid off over the tokens that are expected to come.
static double price_of(const Drafting *drafting, const DraftList *list, GuessCost cost) {
    int horizon = 1;
    for (const Draft *draft = list->drafts; draft < list->drafts + list->count; draft++)
        horizon = max_of(horizon, min_of(max_of(draft->generation->new_tokens, LEAST_HORIZON),
                                         generation_tokens_allowed(draft->generation, drafting->speculation->model)));
    return (cost.seconds + cost.catch_up_seconds / horizon) * drafting->tokens_per_second;
}

// The drafts whose next token the drafter is likely to know better than the others have, if that pays for its time.
static DraftList drafts_that_pay(const Drafting *drafting, int drafter, float least_hit_rate, GuessCost *cost) {
    const Drafter *own = drafting->speculation->drafters[drafter];
    DraftOutlook outlooks[BATCH_ROWS];
    DraftList list = {0};
    for (int i = 0; i < drafting->batch->count; i++) {
        DraftOutlook *outlook = &outlooks[i];
        *outlook = (DraftOutlook){.chances = drafting->chances[i]};
        if (!is_growing(drafting, i)) continue;
        const Acceptance *acceptance = acceptance_of(drafting, i);
        float hit_rate = fmaxf(acceptance->records[drafter].hit_rate, least_hit_rate);
        outlook->most_tokens = drafting->most_tokens[i];
        outlook->other_chance = acceptance_chosen(acceptance, drafting->index).chance;
        if (hit_rate > outlook->other_chance && own->can_guess(own, draft_of(drafting, i)))
            outlook->hit_rate = hit_rate, list_draft(&list, drafting, i);
    }
    if (!list.count) return list;
    *cost = own->cost(own, list.drafts, list.count);
    double price = price_of(drafting, &list, *cost);
    if (!draft_lengths_pay_for_guesses(outlooks, drafting->batch->count, &drafting->prices, price)) list.count = 0;
    return list;
}

// Returns whether one is under way.
static bool start_trial(Trial *trial, GuessCost cost) {
    double seconds = cost.catch_up_seconds + TRIAL_GUESSES * cost.seconds;
    if (!trial->guesses && trial->seconds >= seconds) *trial = (Trial){trial->seconds - seconds, TRIAL_GUESSES};
    return trial->guesses;
}

// The drafts for which a drafter gets time, by its record or for a trial; often none.
static DraftList allot_time(Drafting *drafting, int drafter) {
    GuessCost cost = {0};
    DraftList list = drafts_that_pay(drafting, drafter, 0, &cost);
    if (!list.count && !drafting->index) {
        list = drafts_that_pay(drafting, drafter, FIRST_HIT_RATE, &cost);
        if (list.count && !start_trial(&drafting->speculation->trials[drafter], cost)) list.count = 0;
    }
    if (list.count) drafting->seconds += cost.seconds;
    return list;
}

// Guessing

static bool may_come(const Speculation *speculation, Draft draft, int32_t token) {
    if (token < 0 || token >= model_vocabulary(speculation->model, draft.generation->request->adapter)) return false;
    for (int i = 0; i < speculation->drafter_count; i++) {
        Drafter *drafter = speculation->drafters[i];
        if (drafter->rules_out && drafter->rules_out(drafter, draft, token)) return false;
    }
    return true;
}

static bool ask(Drafting *drafting, int drafter, const DraftList *list, Error *error) {
    Speculation *speculation = drafting->speculation;
    Guess guesses[BATCH_ROWS] = {0};
    if (!list->count) return true;
    if (!speculation->drafters[drafter]->guess(speculation->drafters[drafter], list->drafts, list->count, guesses,
                                               error))
        return false;
    speculation->trials[drafter].guesses -= speculation->trials[drafter].guesses > 0;
    for (int i = 0; i < list->count; i++)
        if (guesses[i].chance > 0 && may_come(speculation, list->drafts[i], guesses[i].token))
            acceptance_add_guess(acceptance_of(drafting, list->feeds[i]), drafting->index, drafter, guesses[i]);
    return true;
}

// Gives each growing draft its next token, if there is a guess. An end token needs no row.
static bool guess_tokens(Drafting *drafting, const DraftList *growing, Error *error) {
    const Speculation *speculation = drafting->speculation;
    for (int i = 0; i < speculation->drafter_count; i++) {
        bool is_weighed = speculation->drafters[i]->cost && !is_fixed(speculation);
        DraftList list = is_weighed ? allot_time(drafting, i) : *growing;
        if (!ask(drafting, i, &list, error)) return false;
    }
    for (const int *feed = growing->feeds; feed < growing->feeds + growing->count; feed++) {
        Generation *generation = drafting->batch->fed[*feed];
        Guess guess = acceptance_chosen(acceptance_of(drafting, *feed), drafting->index);
        if (guess.chance == 0 || generation_ends_at(generation, speculation->model, guess.token)) continue;
        generation->tokens[generation->count + drafting->index] = guess.token;
        draft_chances_add(&drafting->chances[*feed], guess.chance);
    }
    return true;
}

// Both are over those of a step without drafts.
static void expect(Speculation *speculation, double tokens, double time) {
    speculation->tokens += (tokens - speculation->tokens) / SPEED_STEPS;
    speculation->time += (time - speculation->time) / SPEED_STEPS;
}

bool speculation_draft(Speculation *speculation, Batch *batch, Error *error) {
    Drafting drafting;
    bool has_carried_tokens = !batch->feeds[0].tokens;
    if (has_carried_tokens || !begin_drafting(&drafting, speculation, batch)) return expect(speculation, 1, 1), true;
    for (DraftList growing; (growing = growing_drafts(&drafting)).count; drafting.index++)
        if (!guess_tokens(&drafting, &growing, error)) return false;
    DraftLengths chosen = draft_lengths_choose(drafting.chances, batch->count, &drafting.prices);
    for (int i = 0; i < batch->count; i++) batch_set_draft(batch, i, chosen.lengths[i]);
    if (is_fixed(speculation)) return true;
    double seconds = drafting.seconds + drafting.row_seconds[chosen.rows];
    expect(speculation, 1 + chosen.tokens / batch->count,
           1 + seconds / step_costs_seconds(&speculation->costs, batch->count));
    return true;
}

// A free drafter is asked for the token in flight. If it is right, it is taken to be as sure of the next.
bool speculation_is_worth_waiting(Speculation *speculation, const Batch *batch) {
    Drafting drafting;
    if (!begin_drafting(&drafting, speculation, batch)) return false;
    if (is_fixed(speculation)) return true;
    DraftList growing = growing_drafts(&drafting);
    for (int i = 0; i < speculation->drafter_count; i++)
        if (!speculation->drafters[i]->cost) ask(&drafting, i, &growing, &(Error){0});
        else if (allot_time(&drafting, i).count) return true;
    for (const int *feed = growing.feeds; feed < growing.feeds + growing.count; feed++) {
        float chance = acceptance_chosen(acceptance_of(&drafting, *feed), 0).chance;
        draft_chances_add(&drafting.chances[*feed], chance * chance);
    }
    return draft_lengths_choose(drafting.chances, batch->count, &drafting.prices).gain >
           WAIT_SECONDS * drafting.tokens_per_second;
}
