// `verify` finds out whether this copy of the model is whole, and whether the chosen device computes it.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/cli/commands.h"
#include "templates/random.h"

enum { PREFILLED = 12, TOKENS = 16 };

#define PROMPT "Once upon a time there lived a king who had three daughters, and the youngest of them was so fair that"

// The logits of a model, or of its draft, for the start of one text.
typedef struct Logits {
    const ModelPlan *plan;
    int rows, vocabulary;
    float *values; // [rows][logits_width]
} Logits;

enum { OF_MODEL, OF_DRAFT, MODEL_COUNT };

static void choose_tokens(const Model *model, int32_t *tokens, int count) {
    const Tokenizer *tokenizer = (model->owner ? model->owner : model)->tokenizer;
    TokenList text = {0};
    if (tokenizer) tokenizer_encode(tokenizer, PROMPT, strlen(PROMPT), true, &text, &(Error){0});
    for (int i = 0; i < count; i++)
        tokens[i] =
            (int32_t)(((size_t)i < text.count ? (uint64_t)text.ids[i] : random_bits(0, i)) % model->plan->vocabulary);
    free(text.ids);
}

// Through both prefill and decoding. The caller frees the values.
static bool compute(Model *model, Adapter *adapter, Logits *logits, Error *error) {
    int count = min_of(TOKENS, model->plan->context);
    size_t width = model->plan->logits_width;
    *logits = (Logits){model->plan, count, model_vocabulary(model, adapter), malloc(count * width * sizeof(float))};
    if (!logits->values) return FAIL(error, "out of memory");
    int32_t tokens[TOKENS];
    choose_tokens(model, tokens, count);
    Session *session = model_make_ready(model, adapter, error)
                           ? session_open(model, (SessionLimits){1, count, .outputs = count}, error)
                           : NULL;
    bool ok = session != NULL;
    for (int done = 0, sequence = ok ? session_start(session, adapter) : 0; ok && done < count;) {
        int more = done ? 1 : min_of(count, PREFILLED);
        ok = session_step(session, &(Feed){sequence, tokens + done, more, .outputs = more}, 1, error) &&
             session_copy_logits(session, logits->values + done * width, error);
        done += more;
    }
    session_close(session);
    return ok;
}

static bool compute_all(Model *model, Adapter *adapter, Logits logits[MODEL_COUNT], Error *error) {
    return compute(model, adapter, &logits[OF_MODEL], error) &&
           (!model->draft || compute(model->draft, NULL, &logits[OF_DRAFT], error));
}

static bool load_any_draft(Model *model, Error *error) {
    return !model->plan->draft || model_load_draft(model, error);
}

// A GPU is compared with the CPU, and the CPU with its portable kernels. MPI's ranks hold one model at a time, so the
// first is unloaded.
static bool open_reference(Model *reference, Model *model, Adapter *adapter, Options *options, Error *error) {
    options->device.kind = DEVICE_CPU;
    if (!model_is_on_gpu(model)) options->device.instruction_set = "portable";
    if (adapter && !model->plan->lora->library->unload(model, adapter, error)) return false;
    model_unload(model);
    if (!model_open(reference, model->plan, OWN_PATH, error)) return false;
    reference->transport = model->transport;
    return model_open_tokenizer(reference, error) && cli_open_adapters(reference, options, error) &&
           model_load(reference, options->device, error) && load_any_draft(reference, error);
}

// |got - want| / |want|, or infinity if either is not finite.
static double row_error(const float *got, const float *want, int width) {
    double difference = 0, size = 1e-30;
    for (int i = 0; i < width; i++) difference += pow(got[i] - want[i], 2), size += pow(want[i], 2);
    return isfinite(difference / size) ? sqrt(difference / size) : INFINITY;
}

// Rounding may send a token to another expert, so a few rows may be far off. A wrong kernel spoils all of its phase.
static bool judge_rows(const Model *model, Logits got, Logits want, int begin, int end, Error *error) {
    const ModelPlan *plan = got.plan;
    double limit = strcmp(plan->activations, "fp8") == 0 || strcmp(plan->kv_cache, "fp8") == 0 ? 0.25 : 0.1, worst = 0;
    int beyond = 0;
    for (size_t row = begin; row < (size_t)end; row++) {
        double off =
            row_error(got.values + row * plan->logits_width, want.values + row * plan->logits_width, got.vocabulary);
        worst = fmax(worst, off), beyond += off > limit;
    }
    const char *phase = begin ? "decoding" : "prefill", *whose = plan == model->plan ? "" : "the draft model's ";
    if (begin < end)
        printf("%s%s: %d of %d rows of logits are within %g; the worst is off by %.2g\n", whose, phase,
               end - begin - beyond, end - begin, limit, worst);
    return (isfinite(worst) && 4 * beyond <= end - begin) ||
           FAIL(error, "%s%s on %s does not agree with the reference", whose, phase, model->device_name);
}

static bool judge(const Model *model, Logits got, Logits want, Error *error) {
    int prefilled = min_of(got.rows, PREFILLED);
    return judge_rows(model, got, want, 0, prefilled, error) &&
           judge_rows(model, got, want, prefilled, got.rows, error);
}

bool command_verify(Model *model, const Options *options, Error *error) {
    if (!image_verify_others(&model->image, SECTION_MATRICES, error) || !cli_load_model(model, options, error) ||
        !load_any_draft(model, error))
        return false;
    printf("checksums: all %u sections match\n", model->image.section_count + model->external.section_count);
    Logits got[MODEL_COUNT] = {0}, want[MODEL_COUNT] = {0};
    Model reference = {0};
    Options its_options = *options;
    its_options.adapters = NULL;
    bool ok = compute_all(model, cli_adapter(options, 0), got, error) &&
              open_reference(&reference, model, cli_adapter(options, 0), &its_options, error) &&
              compute_all(&reference, cli_adapter(&its_options, 0), want, error);
    if (ok) printf("reference: %s\n", reference.device_name);
    for (int i = 0; i < MODEL_COUNT; i++) {
        ok = ok && (!got[i].values || judge(model, got[i], want[i], error));
        free(got[i].values), free(want[i].values);
    }
    cli_close_adapters(&reference, &its_options);
    model_close_tokenizer(&reference);
    model_close(&reference);
    return ok;
}
