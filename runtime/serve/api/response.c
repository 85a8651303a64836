#include "runtime/serve/api/response.h"

#include "templates/random.h"

// A prompt counts once however many answers it has, and as cached as far as its first answer found it so.
TokenUsage response_usage(const Response *response) {
    TokenUsage usage = {0};
    for (int i = 0; i < response->count; i++) {
        const Generation *generation = &response->tasks[i].generation;
        usage.new_tokens += generation->new_tokens;
        if (generation->choice) continue;
        usage.prompt_tokens += (int)generation->request->prompt.count;
        usage.cached_tokens += generation->cached_tokens;
    }
    return usage;
}

DecodingCounts response_decoding(const Response *response) {
    DecodingCounts sum = {0};
    for (int i = 0; i < response->count; i++) {
        DecodingCounts counts = response->tasks[i].generation.decoding;
        sum.steps += counts.steps;
        sum.drafted_tokens += counts.drafted_tokens;
        sum.accepted_tokens += counts.accepted_tokens;
    }
    return sum;
}

json_t *response_id(const Response *response, const char *prefix, int number) {
    return json_sprintf("%s%016llx", prefix, random_bits(response->seed, number));
}

// Nine letters and digits, since some templates insist on that.
CallId response_call_id(const Response *response, int choice, int call) {
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    CallId id = {""};
    unsigned long long bits = random_bits(random_bits(~response->seed, choice), call);
    for (size_t i = 0; i < sizeof id.text - 1; i++, bits /= sizeof letters - 1)
        id.text[i] = letters[bits % (sizeof letters - 1)];
    return id;
}

void response_begin_event(Response *response, const char *name) {
    if (name) json_write_raw(&response->text, "event: "), json_write_raw(&response->text, name);
    json_write_raw(&response->text, name ? "\ndata: " : "data: ");
}

void response_end_event(Response *response) {
    json_write_raw(&response->text, "\n\n");
}
