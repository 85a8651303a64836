#include "compiler/driver/draft.h"

#include "compiler/driver/source.h"
#include "compiler/driver/vocabulary.h"
#include "runtime/exec/image.h"

Compilation *draft_start(const Compilation *owner) {
    Arena *arena = owner->arena;
    const BuildOptions *given = owner->options;
    const DraftSpec *wanted = &owner->spec->draft;
    if (!wanted->source && wanted->quant)
        fatal_at(wanted->quant_location, "%s needs a draft model; add %s",
                 wanted->quant_location.file ? "draft_quant" : "--draft-quant",
                 wanted->quant_location.file ? "'draft: SOURCE'" : "--draft SOURCE");
    if (!wanted->source) return NULL;
    if (given->library)
        fatal_at(wanted->location, "a library has no use for a draft model, since its caller feeds the tokens%s",
                 wanted->location.file ? "; add --draft none" : "");
    Spec *spec = source_read_spec(arena, wanted->source, wanted->location);
    if (spec->draft.source)
        fatal_at(spec->draft.location, "%s is a draft model, so it cannot have one of its own", wanted->source);
    // One rank runs it. cuBLAS may allocate in a step, which is not safe beside a pipeline's collectives.
    BuildOptions *options =
        NEW(arena, BuildOptions, wanted->source, given->output, .emit_folder = given->emit_folder, .gemm = "ingot",
            .parallel = "tensor=1", .precise = given->precise, .fuse = given->fuse, .synthetic = given->synthetic);
    return NEW(arena, Compilation, arena, options, spec, .prefixes = {"draft_", DRAFT_SECTIONS, "draft/"});
}

void draft_follow(Compilation *draft, const Compilation *owner) {
    Spec *spec = draft->spec;
    const DraftSpec *wanted = &owner->spec->draft;
    draft->targets = owner->targets, draft->tuning = owner->tuning;
    draft->effort = owner->effort, draft->workspace = owner->workspace;
    spec->left_out = owner->spec->left_out;
    spec->left_out.chat = spec->left_out.serve = true;
    spec->batch = owner->options->batch ? owner->options->batch : owner->spec->batch;
    spec->usual_context = owner->model.context;
    if (spec->context > spec->usual_context) spec->context = spec->usual_context;
    lora_spec_keep_merged(&spec->lora);
    if (wanted->quant)
        precision_apply_draft_quant(draft->arena, &spec->precision, wanted->quant, wanted->quant_location);
    else if (compilation_is_quantized(owner)) precision_default_draft_quant(draft->arena, &spec->precision);
}

static Vocabulary vocabulary_of(const Compilation *compilation) {
    return (Vocabulary){compilation->model.vocabulary, {compilation->tokenizer, compilation->tokenizer_size}};
}

void draft_check_vocabulary(const Compilation *draft, const Compilation *owner) {
    const char *problem = vocabulary_compare(owner->arena, vocabulary_of(owner), vocabulary_of(draft));
    if (problem)
        fatal_at(owner->spec->draft.location, "the vocabulary of the draft model %s does not fit: %s",
                 draft->options->source, problem);
}
