#include "runtime/serve/api/spellings.h"

#include "runtime/base/numbers.h"

static const char *const ignored[] = {
    // Bookkeeping, and hints about speed
    "client_metadata", "request_id", "store", "service_tier", "priority", "prediction", "prompt_cache_retention",
    "prompt_cache_options", "id_slot", "n_cache_reuse", "timings_per_token", "return_progress", "diagnostics",
    "storage_routing",
    // The settings of a sampler, or of a shift of the context, that cannot be turned on
    "mirostat_tau", "mirostat_eta", "dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers",
    "xtc_threshold", "dynatemp_exponent", "n_keep", "n_discard"};

// Each of these values means what leaving the field out does.
static json_t *neutral_values(void) {
    return json_loads("{"
                      // OpenAI
                      "\"modalities\": [\"text\"], \"verbosity\": \"medium\", \"suffix\": \"\", \"stop\": \"\", "
                      "\"logprobs\": false, \"echo\": false, \"background\": false, \"functions\": [], "
                      // vLLM
                      "\"skip_special_tokens\": true, \"spaces_between_special_tokens\": true, \"bad_words\": [], "
                      "\"include_stop_str_in_output\": false, \"use_beam_search\": false, \"length_penalty\": 1, "
                      "\"return_token_ids\": false, \"return_tokens_as_token_ids\": false, "
                      "\"include_reasoning\": true, "
                      // llama.cpp
                      "\"seed\": -1, \"typical_p\": 1, \"typ_p\": 1, \"tfs_z\": 1, \"top_n_sigma\": -1, "
                      "\"mirostat\": 0, \"dry_multiplier\": 0, \"xtc_probability\": 0, \"dynatemp_range\": 0, "
                      "\"min_keep\": 0, \"n_probs\": 0, \"post_sampling_probs\": false, \"grammar\": \"\", "
                      "\"reasoning_format\": \"auto\", \"lora\": []}",
                      0, NULL);
}

static bool drop_neutral_fields(json_t *body) {
    json_t *neutral = neutral_values(), *value;
    if (!neutral) return false;
    const char *name;
    json_object_foreach (neutral, name, value) {
        const json_t *given = json_object_get(body, name);
        bool are_numbers = json_is_number(given) && json_is_number(value);
        if (are_numbers ? json_number_value(given) == json_number_value(value) : json_equal(given, value))
            json_object_del(body, name);
    }
    json_decref(neutral);
    return true;
}

bool spellings_normalize(json_t *body, Renames *renames, Refusal *refusal) {
    for (size_t i = 0; i < COUNT_OF(ignored); i++) json_object_del(body, ignored[i]);
    return (drop_neutral_fields(body) || FAIL(&refusal->error, "out of memory")) &&
           field_rename(body, (Rename){"n_predict", "max_tokens"}, renames, refusal) &&
           field_rename(body, (Rename){"repeat_penalty", "repetition_penalty"}, renames, refusal) &&
           field_rename(body, (Rename){"n_cmpl", "n"}, renames, refusal);
}
