// The row of a weight for the token or for its position, and the rows for the hashes of its n-grams.
#include "compiler/ops/definition.h"
#include "templates/ngrams.h"

// Columns of the weight's row `index`, for the token whose Row is `row`.
static const char *look_up(Scope *scope, const Node *node, const char *row, const char *index, const char *column) {
    KernelWriter *writer = scope->writer;
    const Weight *weight = node->weight;
    const char *matrix = writer_matrix(writer, node), *places = writer_column_order(writer, node, "a->");
    const char *base = scope_declare(scope, "embedding",
                                     FORMAT("load_embedding(a->%s, %s%s, %s, %s, %s, n)", matrix,
                                            writer_is_for_gpu(writer) ? "Layout" : "(Layout)",
                                            layout_literal(writer->arena, weight->layout), places, index, column));
    if (!weight_is_adaptable(weight)) return base;
    return scope_declare(scope, "adapted",
                         FORMAT("adapt_embedding(%s, %s.adapter, *a->%s, %d, %s, %s, n)", base, row,
                                writer_site(writer, node), (int)round_up(weight->columns, COLUMN_UNIT), index, column));
}

static const char *embed_token(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    const char *row = FORMAT("a->%s->rows[row]", writer_step(writer));
    const char *index = FORMAT("%s.%s", row, ATTRIBUTES(Embedding, node)->by_position ? "position" : "token");
    const char *own = look_up(scope, node, row, index, scope->column);
    if (!ATTRIBUTES(Embedding, node)->replaceable) return own;
    const char *given = writer_argument(writer, "const float", "given", (Address){REGION_EMBEDDINGS, 0});
    return scope_declare(
        scope, "embedded",
        FORMAT("%s.is_embedded ? load(a->%s + row * %d + %s, n) : %s", row, given, node->width, scope->column, own));
}

const OpDef op_embedding = {
    "embedding",
    ATTRIBUTES_OF(Embedding, ATTRIBUTE(Embedding, by_position), ATTRIBUTE(Embedding, replaceable)),
    .shape = shape_given,
    .compute = embed_token,
};

// One row for each hash, side by side. The inputs are those of ngram_row (templates/ngrams.h).

enum { RECENT, NUMBERS };

static Access reads_recent(const Node *node, int input) {
    (void)input;
    return (Access){ACCESS_ROW, .run = node->weight->columns};
}

static OpCost cost_of_ngrams(const Node *node) {
    return (OpCost){.table_bytes = sizeof(float) * width_of(node, NUMBERS)};
}

static const char *embed_ngrams(Scope *scope, const Node *node) {
    KernelWriter *writer = scope->writer;
    const Ngrams *ngrams = node->attributes;
    StringList recent = {0};
    for (int i = 0; i < ngrams->longest; i++) {
        Load at = {"row", FORMAT("%d", i), true};
        PUSH(writer->arena, recent, FORMAT("first_lane(%s)", write_load(writer, node_input(node, RECENT), at)));
    }
    int columns = node->weight->columns, number = scope->names.count + 1;
    text_add(&scope->body, "    const Ngrams ngrams_%d = {%d, %d, %d};\n", number, ngrams->longest, ngrams->heads,
             ngrams->boundary);
    text_add(&scope->body, "    const float recent_%d[] = {%s};\n", number, text_join(writer->arena, recent, ", "));
    text_add(&scope->body, "    int index_%d = ngram_row(ngrams_%d, (const long long *)a->%s, recent_%d, %s / %d);\n",
             number, number, writer_value(writer, node_input(node, NUMBERS)), number, scope->column, columns);
    const char *row =
        FORMAT("(*token_at(a->%s, %s, row))", writer_step(writer), node->stage == STAGE_HEAD ? "true" : "false");
    return look_up(scope, node, row, FORMAT("index_%d", number), FORMAT("%s %% %d", scope->column, columns));
}

const OpDef op_ngram_embedding = {
    "ngram_embedding",
    .inputs = {INPUT(recent, ANY), INPUT(numbers, TABLE)},
    ATTRIBUTES_OF(Ngrams, ATTRIBUTE(Ngrams, longest), ATTRIBUTE(Ngrams, heads), ATTRIBUTE(Ngrams, boundary)),
    .shape = shape_given,
    .reads = reads_recent,
    .needs = "a hash needs all tokens of its n-gram",
    .cost = cost_of_ngrams,
    .compute = embed_ngrams,
};
