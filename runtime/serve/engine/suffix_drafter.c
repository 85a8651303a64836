// Each earlier place that the text may be repeating votes for the token that came there. The places are the latest ones
// after the same few tokens, and those of the copy: the passage that the text was last seen to follow. So after an edit
// the copy is picked up again at once, even where a more recent place matches as well.
#include <math.h>
#include <stdlib.h>

#include "runtime/serve/engine/drafter.h"
#include "runtime/serve/engine/suffix_index.h"

enum {
    MAX_MATCH = 16,       // tokens that are compared
    COPY_MATCH = 6,       // from which a place becomes the copy
    SKIPPED_TOKENS = 8,   // of the copy, that an edit is expected to replace at most
    FOLLOWED_TOKENS = 64, // of those that came since the last guess
    SUBSTITUTIONS = 64,
    MAX_PLACES = SKIPPED_TOKENS + 1 + SUFFIX_PLACES,
};

// A vote's weight is 2 to the sum of these, against 1 for a token that no place has. They are the likeliest values for
// SmolLM2-1.7B's greedy answers to prompts for edits, code and prose, together with some real changes to source files.
static const float ANY_PLACE = -3, PER_DOUBLED_MATCH = 1.8f, IN_ANSWER = -1;
static const float IS_COPY = 2.2f, WAS_REPLACED = -2.3f, IS_REPLACEMENT = 5.8f;
static const float RESUMES_COPY = 0.9f, RESUMES_WITH_MATCH = 3.7f, PER_DOUBLED_EDIT = -1.05f;

// The last time that the copy had this token, the text had the one at `position`.
typedef struct Substitution {
    int32_t token;
    int position; // 0 for none
} Substitution;

typedef struct Copy {
    int source;                                // the position of its next token; 0 if there is no copy
    int edited;                                // tokens since the text left it
    Substitution substitutions[SUBSTITUTIONS]; // by the token's remainder
} Copy;

typedef struct History {
    SuffixIndex index;
    int count; // of the tokens that the copy has followed
    Copy copy;
} History;

// The text whose next token is guessed.
typedef struct Text {
    const int32_t *tokens;
    int count;
    const SuffixIndex *index; // may lack the last tokens
} Text;

// Places

typedef struct Place {
    int position;
    int match; // how many of the tokens before it are the text's last
} Place;

typedef struct PlaceList {
    int count;
    Place items[MAX_PLACES];
} PlaceList;

static void add_place(PlaceList *places, Text text, int position, int least_match) {
    if (!position || position >= text.count) return;
    for (int i = 0; i < places->count; i++)
        if (places->items[i].position == position) return;
    int match = 0, most = min_of(position, MAX_MATCH);
    while (match < most && text.tokens[position - 1 - match] == text.tokens[text.count - 1 - match]) match++;
    if (match >= least_match) places->items[places->count++] = (Place){position, match};
}

static bool is_followed(const Copy *copy) {
    return copy->source && !copy->edited;
}

static bool is_near(const Copy *copy, int position) {
    return copy->source && position >= copy->source && position < copy->source + SKIPPED_TOKENS;
}

// The position of what last took the place of the copy's next token, or 0.
static int replacement(const Copy *copy, Text text) {
    if (!is_followed(copy)) return 0;
    int32_t token = text.tokens[copy->source];
    Substitution last = copy->substitutions[token % SUBSTITUTIONS];
    return last.token == token ? last.position : 0;
}

// An edit may have been put before the copy's token, or in its place, or in that of several.
static PlaceList find_places(const Copy *copy, Text text) {
    PlaceList places = {0};
    add_place(&places, text, copy->source, 0);
    add_place(&places, text, replacement(copy, text), 0);
    for (int skipped = 1; copy->edited && skipped < SKIPPED_TOKENS; skipped++)
        add_place(&places, text, copy->source + skipped, skipped == 1 && copy->edited == 1 ? 0 : 1);
    int positions[SUFFIX_PLACES];
    suffix_index_find(text.index, text.tokens, text.count, positions);
    for (int i = 0; i < SUFFIX_PLACES; i++) add_place(&places, text, positions[i], 1);
    return places;
}

// The copy

// Of the places that had the token, the best near the copy; or else the best of all, if it is good enough.
static int next_source(const Copy *copy, Text text, int32_t token) {
    PlaceList places = find_places(copy, text);
    int best = 0, best_rank = COPY_MATCH - 1;
    for (const Place *place = places.items; place < places.items + places.count; place++) {
        int rank = place->match + 1 + (is_near(copy, place->position) ? MAX_MATCH + 1 : 0);
        if (text.tokens[place->position] == token && rank > best_rank) best = place->position + 1, best_rank = rank;
    }
    return best;
}

// Takes the token after the text.
static void follow(Copy *copy, Text text) {
    int32_t token = text.tokens[text.count];
    if (is_followed(copy)) {
        int32_t expected = text.tokens[copy->source];
        Substitution *last = &copy->substitutions[expected % SUBSTITUTIONS];
        if (expected != token || last->token == token)
            *last = (Substitution){expected, expected == token ? 0 : text.count};
        if (expected == token) {
            copy->source++;
            return;
        }
    }
    int source = next_source(copy, text, token);
    if (source) copy->source = source, copy->edited = 0;
    else if (copy->source) copy->edited++;
}

// False if there is no memory.
static bool catch_up(History *history, const Generation *generation) {
    if (!suffix_index_reserve(&history->index, generation->count)) return false;
    int start = max_of(generation->request->prompt.count, generation->count - FOLLOWED_TOKENS);
    if (history->count < start) history->count = start, history->copy.source = history->copy.edited = 0;
    for (;; history->count++) {
        suffix_index_add(&history->index, generation->tokens, history->count);
        if (history->count == generation->count) return true;
        follow(&history->copy, (Text){generation->tokens, history->count, &history->index});
    }
}

// Votes

static float weight_of(Place place, const Copy *copy, int replaced_at, int prompt) {
    float sum = ANY_PLACE + PER_DOUBLED_MATCH * log2f(1 + (float)place.match);
    if (place.position >= prompt) sum += IN_ANSWER;
    if (place.position == replaced_at) sum += IS_REPLACEMENT;
    if (place.position == copy->source && !copy->edited) sum += IS_COPY + (replaced_at ? WAS_REPLACED : 0);
    if (copy->edited && is_near(copy, place.position))
        sum += (place.match ? RESUMES_WITH_MATCH : RESUMES_COPY) + PER_DOUBLED_EDIT * log2f((float)copy->edited);
    return exp2f(sum);
}

static Guess vote(const Copy *copy, Text text, int prompt) {
    PlaceList places = find_places(copy, text);
    float votes[MAX_PLACES] = {0}, total = 1; // by the first place with the token
    int best = 0, replaced_at = replacement(copy, text);
    for (int i = 0; i < places.count; i++) {
        int first = 0;
        while (text.tokens[places.items[first].position] != text.tokens[places.items[i].position]) first++;
        float weight = weight_of(places.items[i], copy, replaced_at, prompt);
        votes[first] += weight, total += weight;
        if (votes[first] > votes[best]) best = first;
    }
    return places.count ? (Guess){text.tokens[places.items[best].position], votes[best] / total} : (Guess){0};
}

static Guess guess_after(const History *history, Draft draft) {
    const Generation *generation = draft.generation;
    Copy copy = history->copy;
    Text text = {generation->tokens, generation->count, &history->index};
    for (; text.count < generation->count + draft.count; text.count++) follow(&copy, text);
    return vote(&copy, text, (int)generation->request->prompt.count);
}

// The drafter

typedef struct SuffixDrafter {
    Drafter drafter;
    History *histories[MAX_SEQUENCES]; // NULL before the first guess
} SuffixDrafter;

static bool guess(Drafter *drafter, const Draft *drafts, int count, Guess *guesses, Error *error) {
    (void)error;
    for (int i = 0; i < count; i++) {
        History **history = &((SuffixDrafter *)drafter)->histories[drafts[i].generation->sequence];
        if (!*history) *history = calloc(1, sizeof **history);
        if (*history && catch_up(*history, drafts[i].generation)) guesses[i] = guess_after(*history, drafts[i]);
    }
    return true;
}

static void free_history(History **history) {
    if (*history) suffix_index_free(&(*history)->index);
    free(*history);
    *history = NULL;
}

static void forget(Drafter *drafter, const Generation *generation) {
    free_history(&((SuffixDrafter *)drafter)->histories[generation->sequence]);
}

static void close_drafter(Drafter *drafter) {
    for (int i = 0; i < MAX_SEQUENCES; i++) free_history(&((SuffixDrafter *)drafter)->histories[i]);
    free(drafter);
}

Drafter *suffix_drafter_open(void) {
    SuffixDrafter *suffix = calloc(1, sizeof *suffix);
    if (!suffix) return NULL;
    suffix->drafter = (Drafter){.guess = guess, .forget = forget, .close = close_drafter};
    return &suffix->drafter;
}
