#include "compiler/front/parameters.h"

#include "compiler/ir/core.h"
#include "runtime/base/numbers.h"

static void count(Interpreter *interpreter, const char *storage, uint64_t parameters) {
    if (json_object_get(interpreter->counted, storage)) return;
    json_object_set_new_nocheck(interpreter->counted, storage, json_true());
    interpreter->parameters += parameters;
}

void parameters_add_matrix(const Call *call, Weight *weight, WeightRequest request) {
    count(call->interpreter, weight->storage,
          (uint64_t)weight->rows * weight->columns * max_of(weight->members.count, 1));
    lora_add_matrix(call->interpreter->lora, weight, request);
}

const Weight *parameters_matrix(const Call *call, WeightRequest request) {
    request.location = call->location;
    Weight *weight = weight_reader_open(call->interpreter->weights, request);
    parameters_add_matrix(call, weight, request);
    return weight;
}

Node *parameters_vector(const Call *call, VectorRequest request, float typical) {
    Interpreter *interpreter = call->interpreter;
    const Weight *biased = request.biased;
    int taps = max_of(request.taps, 1), width = biased ? biased->model_rows : request.length;
    Shape shape = request.taps ? (Shape){3, {request.length, 1, taps}} : (Shape){1, {request.length}};
    if (request.rows) shape = (Shape){2, {request.rows, request.length / request.rows}};
    float *stored = checkpoint_floats(interpreter->checkpoint, call->location, request.name, shape, typical,
                                      request.taps ? 0.8f : 0.25f);
    count(interpreter, checkpoint_first_name(interpreter->checkpoint, request.name), (uint64_t)request.length * taps);
    int module = request.rows ? -1 : lora_add_vector(interpreter->lora, request, &stored);

    float *values = NEW_ARRAY(call->arena, float, width *taps); // [taps][width]
    for (int i = 0; i < width * taps; i++)
        values[i] = stored[(biased ? stored_row(biased->order, biased->rows, i) : i % width) * taps + i / width];
    Vector vector = {{values, width * taps}, .module = max_of(module, 0)};
    return builtins_record(
        interpreter, call->location,
        (Node){module < 0 ? &op_constant : &op_vector, .width = width, .attributes = &vector, .name = request.name});
}

void parameters_fix(Interpreter *interpreter, Node *node) {
    FOR_EACH (input, node->inputs) parameters_fix(interpreter, input);
    if (node->op != &op_vector) return;
    ModulePlan *module = &interpreter->lora->modules.items[ATTRIBUTES(Vector, node)->module];
    module->saved = false, module->fixed = true;
    node->op = &op_constant, ATTRIBUTES(Vector, node)->module = 0;
}
