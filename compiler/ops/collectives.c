// What ranks exchange (runtime/exec/parallel_plan.h). The passes that divide a graph record these.
#include "compiler/ops/definition.h"

static CollectivePlan plan_all_reduce(const Node *node, int rank) {
    return (CollectivePlan){COLLECTIVE_ALL_REDUCE, node->width, rank};
}

static CollectivePlan plan_transfer(const Node *node, int rank) {
    return (CollectivePlan){node->op == &op_send ? COLLECTIVE_SEND : COLLECTIVE_RECEIVE, node->width,
                            rank + ATTRIBUTES(Peer, node)->distance};
}

#define TAKES_A_BUFFER                                                                                                 \
    .inputs = {INPUT(x, FLOAT)}, .shape = shape_same, .reads = reads_row, .needs = "a collective moves a whole buffer"

const OpDef op_all_reduce = {"all_reduce", TAKES_A_BUFFER, .collective = plan_all_reduce};

const OpDef op_send = {"send", TAKES_A_BUFFER, ATTRIBUTES_OF(Peer, ATTRIBUTE(Peer, distance)),
                       .collective = plan_transfer};

const OpDef op_receive = {"receive", ATTRIBUTES_OF(Peer, ATTRIBUTE(Peer, distance)), .shape = shape_given,
                          .collective = plan_transfer};
