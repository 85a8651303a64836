#include "compiler/calibrate/generate.h"

#include "runtime/exec/cpu/sample.h"

// More sequences at once share each reading of the weights, but their state takes memory.
enum { LEAST_SEQUENCES = 4, MOST_STATE_BYTES = 1 << 30 };

// One that is being written. When its text ends, another opens in it.
typedef struct Sequence {
    int index;
    int32_t *tokens;
    int known; // of those
    int texts; // that it has opened
    bool has_failed;
} Sequence;

typedef struct Wave {
    const Corpus *corpus;
    Batch batch;
    Sequence *sequences;
    int position; // of the tokens that are being fed
} Wave;

static void open_text(const Corpus *corpus, Sequence *sequence) {
    enum { OPENINGS_APART = 55 }; // so that a sequence's later texts are not the first ones of others
    TokenList opening =
        corpus->openings.items[(sequence->index + OPENINGS_APART * sequence->texts++) % corpus->openings.count];
    for (size_t i = 0; i < opening.count && sequence->known < corpus->length; i++)
        sequence->tokens[sequence->known++] = opening.ids[i];
}

static void draw_tokens(Worker *worker, void *context) {
    const Wave *wave = context;
    const Corpus *corpus = wave->corpus;
    const Node *output = wave->batch.executor->program->graph->output;
    for (int i; (i = worker_claim(worker, wave->batch.sequences)) >= 0;) {
        Sequence *sequence = &wave->sequences[i];
        if (sequence->known > wave->position + 1) continue;
        Output plain = {{.seed = sequence->index, .temperature = 1, .top_p = 1}, .vocabulary = corpus->vocabulary};
        int token = sample_token(batch_value(&wave->batch, output) + (size_t)i * output->width, plain, wave->position,
                                 &(Draw){0}, NULL, &(Logprobs){0});
        sequence->has_failed = token < 0;
        sequence->tokens[sequence->known++] = token;
        for (size_t end = 0; end < corpus->end_tokens.count; end++)
            if (token == corpus->end_tokens.ids[end] && sequence->known == wave->position + 2)
                open_text(corpus, sequence);
    }
}

static void write_wave(const Corpus *corpus, const Executor *executor, Share own, int wave_index, int waves) {
    Host *host = executor->host;
    int count = own.end - own.begin;
    Wave wave = {corpus, batch_open(executor, count), .sequences = NEW_ARRAY(host->arena, Sequence, count)};
    for (int i = 0; i < count; i++) {
        int index = own.begin + i, start = index * corpus->length;
        wave.sequences[i] = (Sequence){index, corpus->tokens + start, .known = max_of(corpus->given - start, 0)};
        if (!wave.sequences[i].known) open_text(corpus, &wave.sequences[i]);
    }
    for (; wave.position + 1 < corpus->length; wave.position++) {
        batch_feed(&wave.batch, wave.sequences->tokens, wave.position, 1);
        batch_run(&wave.batch, 0, executor->launch_count);
        team_run(host->team, draw_tokens, &wave);
        for (int i = 0; i < count; i++)
            if (wave.sequences[i].has_failed) host_refuse_non_finite("the logits");
        countdown_update(&host->countdown, (wave_index + (double)wave.position / corpus->length) / waves);
    }
    batch_close(&wave.batch);
}

void corpus_generate(Corpus *corpus, const Executor *executor) {
    const Program *program = executor->program;
    uint64_t state_bytes = program->slot_bytes + 1;
    FOR_EACH (pool, program->pools) state_bytes += pool.page_bytes * divide_up(corpus->length, PAGE_TOKENS);
    int first = corpus->given / corpus->length, count = BATCHES * corpus->sequences - first;
    int waves = divide_up(count, min_of(max_of(MOST_STATE_BYTES / state_bytes, LEAST_SEQUENCES), MAX_SEQUENCES));
    for (int wave = 0; wave < waves; wave++) {
        Share own = share_of(wave, waves, count);
        write_wave(corpus, executor, (Share){first + own.begin, first + own.end}, wave, waves);
    }
    executor_drop_matrices(executor);
}
