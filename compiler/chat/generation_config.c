#include "compiler/chat/generation_config.h"

#include <math.h>
#include <stdlib.h>

#include "compiler/base/text.h"
#include "compiler/gguf/tokenizer.h"

typedef struct Reader {
    Arena *arena;
    Checkpoint *checkpoint;
    json_t *file; // generation_config.json, or what a GGUF file has of it; NULL if there is none
    const char *path;
    StringList keys_read;
    LIST(SequenceBias) biases;
} Reader;

// As in transformers, config.json counts only where there is no generation_config.json. NULL for null too.
static const json_t *setting(Reader *reader, const char *key) {
    const json_t *value = checkpoint_setting(reader->checkpoint, key);
    if (reader->file && !spec_override(reader->checkpoint->spec, key)) value = json_object_get(reader->file, key);
    PUSH(reader->arena, reader->keys_read, key);
    return json_is_null(value) ? NULL : value;
}

static _Noreturn void refuse(const Reader *reader, const char *key, const char *problem) {
    const Yaml *override = spec_override(reader->checkpoint->spec, key);
    if (override) fatal_at(override->location, "%s %s", key, problem);
    fatal("%s: %s %s", reader->path, key, problem);
}

static double number(Reader *reader, const char *key, double usual, double least, double most) {
    const json_t *given = setting(reader, key);
    if (given && !(json_is_number(given) && json_number_value(given) >= least && json_number_value(given) <= most))
        refuse(reader, key, arena_format(reader->arena, "must be a number from %.10g to %.10g", least, most));
    return given ? json_number_value(given) : usual;
}

// Some write -1 for none.
static int count(Reader *reader, const char *key) {
    return (int)fmax(number(reader, key, 0, -1, INT32_MAX), 0);
}

static const json_t *list(Reader *reader, const char *key) {
    const json_t *given = setting(reader, key);
    if (given && !json_is_array(given)) refuse(reader, key, "must be a list");
    return given;
}

// `given` is one id, a list of them, or nothing.
static bool add_ids(Arena *arena, TokenIds *ids, const json_t *given) {
    size_t size = json_is_array(given) ? json_array_size(given) : given && !json_is_null(given);
    for (size_t i = 0; i < size; i++) {
        const json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        double value = json_number_value(id);
        if (!json_is_number(id) || fabs(value) > INT32_MAX || value != floor(value)) return false;
        PUSH(arena, *ids, (int32_t)value);
    }
    return true;
}

static TokenIds read_end_tokens(Reader *reader) {
    static const char key[] = "eos_token_id", problem[] = "must be a token id or a list of them";
    TokenIds ids = {0};
    if (!add_ids(reader->arena, &ids, checkpoint_setting(reader->checkpoint, key)))
        fatal("%s: %s %s", reader->checkpoint->config_path, key, problem);
    if (!add_ids(reader->arena, &ids, json_object_get(reader->file, key))) refuse(reader, key, problem);
    PUSH(reader->arena, reader->keys_read, key);
    return ids;
}

static void read_sampling(Reader *reader, GenerationSettings *settings) {
    Sampling *sampling = &settings->sampling;
    const json_t *samples = setting(reader, "do_sample");
    if (samples && !json_is_boolean(samples)) refuse(reader, "do_sample", "must be true or false");
    *sampling = (Sampling){.temperature = (float)number(reader, "temperature", 1, 0, 1000),
                           .top_p = (float)fabs(number(reader, "top_p", 1, -1, 1)), // -1 for none
                           .top_k = count(reader, "top_k"),
                           .min_p = (float)number(reader, "min_p", 0, 0, 1)};
    settings->states_sampling =
        samples || sampling->temperature != 1 || sampling->top_p != 1 || sampling->top_k || sampling->min_p != 0;
    if (json_is_false(samples)) sampling->temperature = 0;
}

// Biases

static void add_bias(Reader *reader, const char *key, const json_t *tokens, float bias, bool first_only) {
    TokenIds ids = {0};
    if (!add_ids(reader->arena, &ids, tokens) || !ids.count) refuse(reader, key, "must hold token ids");
    PUSH(reader->arena, reader->biases, {ids.items, ids.count, bias, first_only});
}

static void read_bans(Reader *reader, const char *key, bool first_only) {
    const json_t *entries = list(reader, key);
    for (size_t i = 0; i < json_array_size(entries); i++)
        add_bias(reader, key, json_array_get(entries, i), BANNING_BIAS, first_only);
}

static void read_biases(Reader *reader, TokenIds end_tokens) {
    read_bans(reader, "bad_words_ids", false);
    FOR_EACH (word, reader->biases)
        FOR_EACH (end, end_tokens) // transformers never takes an end token for a bad word
            if (word.count == 1 && *word.tokens == end) reader->biases.items[word_index].bias = 0;
    read_bans(reader, "suppress_tokens", false);
    read_bans(reader, "begin_suppress_tokens", true);
    const json_t *pairs = list(reader, "sequence_bias");
    for (size_t i = 0; i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i), *bias = json_array_get(pair, 1);
        if (!json_is_number(bias)) refuse(reader, "sequence_bias", "must be a list of [[token ids], bias]");
        add_bias(reader, "sequence_bias", json_array_get(pair, 0),
                 (float)fmax(fmin(json_number_value(bias), -BANNING_BIAS), BANNING_BIAS), false);
    }
}

// Lengths

// A limit on new tokens takes the place of the one on all.
static void read_lengths(Reader *reader, GenerationSettings *settings) {
    enum { UNSET_MAX_LENGTH = 20 }; // transformers' default, which it used to save
    int min_length = count(reader, "min_length"), max_length = count(reader, "max_length");
    settings->min_new_tokens = count(reader, "min_new_tokens");
    settings->max_new_tokens = count(reader, "max_new_tokens");
    settings->min_length = settings->min_new_tokens ? 0 : min_length;
    const json_t *context = json_object_get(reader->checkpoint->stored_config, "max_position_embeddings");
    bool repeats_context = context && max_length >= json_number_value(context); // which a spec may have stretched
    settings->max_length = max_length == UNSET_MAX_LENGTH || repeats_context ? 0 : max_length;
}

static void read_stops(Reader *reader, GenerationSettings *settings) {
    const json_t *given = setting(reader, "stop_strings");
    size_t size = json_is_array(given) ? json_array_size(given) : given != NULL;
    for (size_t i = 0; i < size; i++) {
        const char *stop = json_string_value(json_is_array(given) ? json_array_get(given, i) : given);
        if (size > MAX_STOPS || !stop || !*stop || strlen(stop) > MAX_STOP_BYTES)
            refuse(reader, "stop_strings",
                   arena_format(reader->arena, "must be at most %d strings, each of 1 to %d bytes", MAX_STOPS,
                                MAX_STOP_BYTES));
        settings->stops[settings->stop_count++] =
            (StopString){arena_copy(reader->arena, stop, strlen(stop)), strlen(stop)};
    }
}

// What is not applied

// These change the text, unless they are null, empty or at the value here. NAN is for none.
static const struct {
    const char *key;
    double neutral;
    bool only_when_sampling;
} unsupported[] = {
    {"num_beams", 1, false},
    {"typical_p", 1, true},
    {"epsilon_cutoff", 0, true},
    {"eta_cutoff", 0, true},
    {"top_h", NAN, true},
    {"penalty_alpha", 0, false},
    {"guidance_scale", 1, false},
    {"dola_layers", NAN, false},
    {"constraints", NAN, false},
    {"force_words_ids", NAN, false},
    {"forced_bos_token_id", NAN, false},
    {"forced_eos_token_id", NAN, false},
    {"forced_decoder_ids", NAN, false},
    {"force_bos_token_to_be_generated", 0, false},
    {"exponential_decay_length_penalty", NAN, false},
    {"encoder_repetition_penalty", 1, false},
    {"encoder_no_repeat_ngram_size", 0, false},
    {"token_healing", 0, false},
    {"watermarking_config", NAN, false},
    {"max_time", NAN, false},
};

// These matter only to a beam search, to speed, or to what transformers' generate() returns beside the tokens.
// clang-format off
static const char *const harmless[] = {
    "length_penalty", "early_stopping", "num_beam_groups", "diversity_penalty", "renormalize_logits", "low_memory",
    "use_cache", "cache_implementation", "cache_config", "max_cache_len", "compile_config", "disable_compile",
    "continuous_batching_config", "prefill_chunk_size", "attn_implementation", "use_mtp", "speculation_type",
    "is_assistant", "num_assistant_tokens", "num_assistant_tokens_schedule", "assistant_confidence_threshold",
    "assistant_early_exit", "assistant_ensemble_weight", "assistant_lookbehind", "target_lookbehind",
    "prompt_lookup_num_tokens", "max_matching_ngram_size", "num_return_sequences", "output_attentions",
    "output_hidden_states", "output_scores", "output_logits", "return_dict_in_generate", "return_legacy_cache",
    "remove_invalid_values", "bos_token_id", "pad_token_id", "decoder_start_token_id", "transformers_version",
    "trust_remote_code", "_from_model_config", "_commit_hash",
};
// clang-format on

static void check_the_rest(Reader *reader, bool samples) {
    for (size_t i = 0; i < COUNT_OF(unsupported); i++) {
        const char *key = unsupported[i].key;
        const json_t *given = setting(reader, key);
        double value = json_is_number(given) ? json_number_value(given) : json_is_false(given) ? 0 : NAN;
        if (given && (samples || !unsupported[i].only_when_sampling) && value != unsupported[i].neutral &&
            !(json_is_array(given) && !json_array_size(given)))
            refuse(
                reader, key,
                arena_format(reader->arena, "is not supported; 'config: {%s: null}' in a spec builds without it", key));
    }
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        PUSH(reader->arena, reader->keys_read, harmless[i]);
        if (!spec_override(reader->checkpoint->spec, harmless[i])) checkpoint_setting(reader->checkpoint, harmless[i]);
    }
    const char *key;
    json_t *value;
    json_object_foreach (reader->file, key, value)
        if (!json_is_null(value) && !text_is_among(key, reader->keys_read))
            note("warning: %s: '%s' is no setting that ingot knows, and has no effect", reader->path,
                 text_only(reader->arena, key, "-. "));
}

GenerationConfig generation_config_read(Checkpoint *checkpoint) {
    Arena *arena = checkpoint->arena;
    const char *path = checkpoint->folder ? arena_format(arena, "%s/generation_config.json", checkpoint->folder) : NULL;
    Reader reader = {arena, checkpoint, .path = checkpoint->config_path};
    if (checkpoint->gguf) reader.file = gguf_generation_config(checkpoint->gguf, checkpoint->spec->chat.pre_tokenizer);
    else if (path && file_exists(path)) reader.file = checkpoint_read_object(reader.path = path);
    GenerationConfig config = {.end_tokens = read_end_tokens(&reader)};
    GenerationSettings *settings = &config.defaults;
    read_sampling(&reader, settings);
    settings->repetition_penalty = (float)number(&reader, "repetition_penalty", 1, 0.01, 100);
    settings->presence_penalty = (float)number(&reader, "presence_penalty", 0, -2, 2);
    settings->frequency_penalty = (float)number(&reader, "frequency_penalty", 0, -2, 2);
    settings->no_repeat_ngram_size = count(&reader, "no_repeat_ngram_size");
    read_biases(&reader, config.end_tokens);
    settings->biases = reader.biases.items, settings->bias_count = reader.biases.count;
    read_lengths(&reader, settings);
    read_stops(&reader, settings);
    check_the_rest(&reader, settings->states_sampling && settings->sampling.temperature > 0);
    json_decref(reader.file);
    return config;
}
