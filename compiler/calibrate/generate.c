#include "compiler/calibrate/generate.h"

#include "runtime/exec/cpu/sample.h"

// More sequences at once share each reading of the weights, but their state takes memory.
enum { LEAST_SEQUENCES = 4, MOST_STATE_BYTES = 1 << 30 };

// A sequence that is being written. When its text ends, another opens in it.
typedef struct Draft {
    int index;
    int32_t *tokens;
    int known; // of those
    int texts; // that it has opened
    bool has_failed;
} Draft;

typedef struct Wave {
    const Corpus *corpus;
    Batch batch;
    Draft *drafts;
    int position; // of the tokens that are being fed
} Wave;

static void open_text(const Corpus *corpus, Draft *draft) {
    enum { OPENINGS_APART = 55 }; // so that a sequence's later texts are not the first ones of others
    TokenList opening =
        corpus->openings.items[(draft->index + OPENINGS_APART * draft->texts++) % corpus->openings.count];
    for (size_t i = 0; i < opening.count && draft->known < corpus->length; i++)
        draft->tokens[draft->known++] = opening.ids[i];
}

static void draw_tokens(Worker *worker, void *context) {
    const Wave *wave = context;
    const Corpus *corpus = wave->corpus;
    const Node *output = wave->batch.executor->program->graph->output;
    for (int i; (i = worker_claim(worker, wave->batch.sequences)) >= 0;) {
        Draft *draft = &wave->drafts[i];
        if (draft->known > wave->position + 1) continue;
        Output plain = {{.seed = draft->index, .temperature = 1, .top_p = 1}, .vocabulary = corpus->vocabulary};
        int token = sample_token(batch_value(&wave->batch, output) + (size_t)i * output->width, plain, wave->position,
                                 &(Draw){0}, NULL, &(Logprobs){0});
        draft->has_failed = token < 0;
        draft->tokens[draft->known++] = token;
        for (size_t end = 0; end < corpus->end_tokens.count; end++)
            if (token == corpus->end_tokens.ids[end] && draft->known == wave->position + 2) open_text(corpus, draft);
    }
}

static void write_wave(const Corpus *corpus, const Executor *executor, Share sequences, int wave_index, int waves) {
    Host *host = executor->host;
    int count = sequences.end - sequences.begin;
    Wave wave = {corpus, batch_open(executor, count), .drafts = NEW_ARRAY(host->arena, Draft, count)};
    for (int i = 0; i < count; i++) {
        int index = sequences.begin + i, start = index * corpus->length;
        wave.drafts[i] = (Draft){index, corpus->tokens + start, .known = max_of(corpus->given - start, 0)};
        if (!wave.drafts[i].known) open_text(corpus, &wave.drafts[i]);
    }
    for (; wave.position + 1 < corpus->length; wave.position++) {
        batch_feed(&wave.batch, wave.drafts->tokens, wave.position, 1);
        batch_run(&wave.batch, 0, executor->launch_count);
        team_run(host->team, draw_tokens, &wave);
        for (int i = 0; i < count; i++)
            if (wave.drafts[i].has_failed) host_refuse_non_finite("the logits");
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
