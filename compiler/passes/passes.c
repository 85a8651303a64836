#include "compiler/passes/passes.h"

#include "runtime/base/numbers.h"

typedef enum Condition { ALWAYS, IF_FUSING, IF_PIPELINED, IF_SHARDED } Condition;

static const struct {
    const char *name;
    Condition condition;
    void (*run)(Graph *graph);                                       // on each
    GraphList (*run_all)(GraphList graphs, Parallelism parallelism); // or else
} passes[] = {
    {"build", ALWAYS, .run = graph_prune},
    {"fold", ALWAYS, .run = pass_fold},      // before split, which then only has to slice constants
    {"split", IF_FUSING, .run = pass_split}, // before share, since it copies nodes
    {"share", ALWAYS, .run = pass_share},    // before merge, which knows one input by its node
    {"stage", ALWAYS,
     .run = pass_stage}, // before the graph is divided, and before products, which must not span stages
    {"pipeline", IF_PIPELINED, .run_all = pass_pipeline}, // before shard, so that stages pass on whole values
    {"shard", IF_SHARDED, .run_all = pass_shard},
    {"products", ALWAYS, .run = pass_matmuls}, // from here on nodes stay as they are
    {"merge", IF_FUSING, .run_all = pass_merge},
};

static const char *dump(GraphList graphs) {
    Text text = text_new(graphs.items[0]->arena);
    FOR_EACH (graph, graphs) {
        if (graphs.count > 1) text_add(&text, "%s# rank %d\n\n", graph_index ? "\n" : "", graph->rank);
        graph_dump(graph, &text);
    }
    return text.chars;
}

GraphList passes_run(Graph *graph, Parallelism parallelism, bool fuse, StageSink *sink, void *context) {
    bool holds[] = {true, fuse, parallelism.pipeline > 1, group_ranks(parallelism) > 1};
    GraphList graphs = {0};
    PUSH(graph->arena, graphs, graph);
    graph->layer_count = graph->layers.count;
    int number = 0;
    for (size_t i = 0; i < COUNT_OF(passes); i++) {
        if (!holds[passes[i].condition]) continue;
        if (passes[i].run_all) graphs = passes[i].run_all(graphs, parallelism);
        FOR_EACH (each, graphs) {
            if (passes[i].run) passes[i].run(each);
            graph_verify(each, passes[i].name);
        }
        if (sink) sink(context, arena_format(graph->arena, "%02d-%s.ir", number++, passes[i].name), dump(graphs));
    }
    return graphs;
}
