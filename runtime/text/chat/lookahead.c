// It works on bytes: it forecasts the text that comes next, and has the tokenizer split that.
#include "runtime/text/chat/lookahead.h"

#include <ctype.h>
#include <stdlib.h>

#include "runtime/text/chat/reply_recognizer.h"
#include "runtime/text/grammar/token_trie.h"
#include "runtime/text/text_stream.h"

enum { MAX_FORECAST_BYTES = 32, MAX_FORECAST_STEPS = 4000 }; // the second as a Stepper counts them

// A reply may be read as markers and calls, or as the grammar's content. It is read both ways until one fails.
typedef struct Place {
    bool has_reply;
    ReplyPosition reply;
    StateId content; // or NO_STATE
    Spacing spacing;
    Character unfinished; // its UTF-8 so far
} Place;

struct Lookahead {
    ReplyRules rules; // without a grammar for content if there can be none
    ReplyRecognizer reply;
    Recognizer content;
    int count; // of the tokens before `place`
    Place place;
    TokenList split;
};

Lookahead *lookahead_new(ReplyRules rules) {
    Lookahead *lookahead = calloc(1, sizeof *lookahead);
    if (!lookahead) return NULL;
    Place *place = &lookahead->place;
    bool is_ready = reply_recognizer_init(&lookahead->reply, &place->reply, &rules);
    if (rules.tools && rules.tools->requires_call) rules.content = NULL;
    lookahead->rules = rules;
    place->has_reply = rules.format;
    place->content = rules.content ? 0 : NO_STATE;
    if (is_ready && (!rules.content || recognizer_init(&lookahead->content, rules.content, &(Error){0})))
        return lookahead;
    lookahead_free(lookahead);
    return NULL;
}

void lookahead_free(Lookahead *lookahead) {
    if (!lookahead) return;
    reply_recognizer_free(&lookahead->reply);
    recognizer_free(&lookahead->content);
    free(lookahead->split.ids);
    free(lookahead);
}

// Following

static bool is_allowed(const Place *place) {
    return place->has_reply || place->content != NO_STATE;
}

static void step_reply(Lookahead *lookahead, Place *place, uint8_t byte) {
    ReplyPosition *at = &place->reply;
    const State *json = reply_json_state(at);
    if (json) spacing_learn(&place->spacing, json, byte);
    place->has_reply = reply_step(&lookahead->reply, at, byte);
    if (!place->has_reply || at->held.size || (at->in_call && at->is_bare)) return;
    const Grammar *content = at->in_call || at->has_call ? NULL : lookahead->rules.content;
    place->content = content ? recognizer_start(&lookahead->content, content) : NO_STATE;
    if (at->in_call && !place->spacing.openings[1]) place->spacing.openings[1] = GAP_NONE; // as templates write calls
}

static bool step(Lookahead *lookahead, Place *place, uint8_t byte) {
    if (place->content != NO_STATE) {
        spacing_learn(&place->spacing, state_at(&lookahead->content.states, place->content), byte);
        place->content = recognizer_step(&lookahead->content, place->content, byte);
    }
    if (place->has_reply) step_reply(lookahead, place, byte);
    if (!character_push(&place->unfinished, byte, true).count) place->unfinished.size = 0;
    return is_allowed(place);
}

static void take_token(Lookahead *lookahead, Place *place, int32_t token) {
    ByteView text = reply_text_of(&lookahead->rules, token);
    for (size_t i = 0; i < text.size; i++) step(lookahead, place, text.bytes[i]);
}

static void trim(Lookahead *lookahead) {
    Place *place = &lookahead->place;
    if (place->has_reply) reply_trim(&place->reply);
    if (place->content != NO_STATE) recognizer_trim(&lookahead->content, &place->content);
}

static Place place_after(Lookahead *lookahead, GuessedReply reply) {
    for (trim(lookahead); lookahead->count < reply.count; trim(lookahead))
        take_token(lookahead, &lookahead->place, reply.tokens[lookahead->count++]);
    Place place = lookahead->place;
    for (int i = 0; i < reply.guessed; i++) take_token(lookahead, &place, reply.tokens[reply.count + i]);
    return place;
}

bool lookahead_rules_out(Lookahead *lookahead, GuessedReply reply, int32_t token) {
    Place place = place_after(lookahead, reply);
    take_token(lookahead, &place, token);
    return !is_allowed(&place) && is_allowed(&lookahead->place);
}

// Forecasting

typedef struct Text {
    int size;
    uint8_t bytes[MAX_FORECAST_BYTES];
    float chances[MAX_FORECAST_BYTES]; // each if the bytes before it are right
} Text;

static Forecast forecast_byte(Lookahead *lookahead, const Place *place) {
    if (place->content != NO_STATE && !(place->has_reply && place->reply.markers.in_reasoning))
        return forecast_json(&lookahead->content.states, place->content, &place->spacing);
    return place->has_reply ? reply_forecast(&lookahead->reply, &place->reply, &place->spacing) : (Forecast){0};
}

static Text forecast_text(Lookahead *lookahead, Place place) {
    Text text = {0};
    for (size_t size = 0, work = 0; size < MAX_FORECAST_BYTES && work < MAX_FORECAST_STEPS;) {
        const Recognizer *recognizer =
            place.has_reply && place.reply.recognizer ? place.reply.recognizer : &lookahead->content;
        size_t before = recognizer->stepper.steps;
        Forecast next = forecast_byte(lookahead, &place);
        if (!(next.chance > 0) || !step(lookahead, &place, next.byte)) break;
        work += recognizer->stepper.steps - before;
        text.bytes[size] = next.byte, text.chances[size++] = next.chance;
        if (!place.unfinished.size) text.size = size;
    }
    return text;
}

// A tokenizer may treat the start of a text specially, so the text follows a character that joins nothing. It also
// needs the start of a character that the reply has left unfinished. Returns -1 if no token starts with the text.
static int32_t first_token(Lookahead *lookahead, const Character *unfinished, const Text *text) {
    const Tokenizer *tokenizer = lookahead->rules.trie->tokenizer;
    char whole[1 + MAX_UTF8_BYTES + MAX_FORECAST_BYTES] = {isdigit(*text->bytes) ? '\n' : '0'};
    int before = 1 + unfinished->size;
    memcpy(whole + 1, unfinished->bytes, unfinished->size);
    memcpy(whole + before, text->bytes, text->size);
    TokenList *split = &lookahead->split;
    split->count = 0;
    if (!tokenizer_encode(tokenizer, whole, before + text->size, false, split, &(Error){0})) return -1;
    int passed = 0;
    for (size_t i = 0; i < split->count && passed <= before; i++) {
        if (passed == before) return split->ids[i];
        ByteView piece = text_of_token(tokenizer, split->ids[i]);
        const uint8_t *start = passed ? piece.bytes : memchr(piece.bytes, *whole, piece.size);
        if (start) passed += (int)(piece.bytes + piece.size - start);
    }
    return -1;
}

// That a token ends after so many bytes. Words seldom join what is not a word, but punctuation and white space do.
static float chance_of_boundary(const Text *text, int size) {
    bool ends_word = isalnum(text->bytes[size - 1]);
    if (size == text->size) return ends_word ? 0.5f : 0.9f;
    return ends_word || !isalnum(text->bytes[size]) ? text->chances[size] : 1;
}

float lookahead_guess(Lookahead *lookahead, GuessedReply reply, int32_t *token) {
    Place place = place_after(lookahead, reply);
    Text text = forecast_text(lookahead, place);
    int32_t first = text.size ? first_token(lookahead, &place.unfinished, &text) : -1;
    ByteView piece = first < 0 ? BYTES_OF("") : reply_text_of(&lookahead->rules, first);
    if (!piece.size || !bytes_start_with((ByteView){text.bytes, text.size}, piece)) return 0;
    bool is_word = piece.size > 1 && isalpha(*piece.bytes); // a model that wanted another may spell it in pieces
    float chance = (is_word ? 0.8f : 0.97f) * chance_of_boundary(&text, piece.size);
    for (size_t i = 0; i < piece.size; i++) chance *= text.chances[i];
    *token = first;
    return chance;
}
