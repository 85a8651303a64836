// Evaluates the expressions of the layer language.
#include <math.h>

#include "compiler/front/interpreter.h"
#include "compiler/ops/table.h"
#include "runtime/base/numbers.h"

// Bounds on a spec that recurses, loops or grows without end. Producing a list takes a step for all that it holds,
// which pays for whatever then walks it.
enum { MAX_DEPTH = 512, MAX_STEPS = 1 << 24, NAMES_PER_STEP = 32, MAX_ARENA_BYTES = 512 << 20 };

// One running layer type or global.
typedef struct Frame {
    Interpreter *interpreter;
    Arena *arena;
    ArgumentList locals; // later ones win
    const char *scope;
    const Location *caller;
} Frame;

static Value evaluate(Frame *frame, const Expr *expr);

static Location place(const Frame *frame, const Expr *expr) {
    return (Location){expr->location.file, expr->location.offset, frame->caller};
}

static Argument operand(Frame *frame, const Expr *expr, int index, const char *name) {
    const Expr *part = expr->operands.items[index];
    return (Argument){evaluate(frame, part), name, place(frame, part)};
}

const char *module_path(Arena *arena, const char *scope, const char *name) {
    if (*name == '/') return name + 1;
    return arena_format(arena, "%s%s%s", scope, *scope && *name ? "." : "", name);
}

// Names

static Global *find_global(const Interpreter *interpreter, const char *name) {
    for (int i = interpreter->globals.count; i-- > 0;)
        if (text_equal(interpreter->globals.items[i].name, name)) return &interpreter->globals.items[i];
    return NULL;
}

static Value value_of_global(Interpreter *interpreter, Global *global, Location used_at) {
    global->used = true;
    if (!global->pending) return global->value;
    if (global->being_evaluated) fatal_at(used_at, "'%s' is defined in terms of itself", global->name);
    global->being_evaluated = true;
    global->value = evaluate(&(Frame){interpreter, interpreter->arena, .scope = ""}, global->pending);
    global->pending = NULL;
    return global->value;
}

Argument evaluate_global(Interpreter *interpreter, const char *name) {
    Global *global = find_global(interpreter, name);
    Argument result = {.name = arena_format(interpreter->arena, "'%s'", name)};
    if (!global) return result;
    const Expr *body = global->pending;
    if (body) result.location = body->operands.items[body->operands.count - 1]->location;
    result.value = value_of_global(interpreter, global, result.location);
    return result;
}

static Value evaluate_name(Frame *frame, const Expr *expr) {
    frame->interpreter->steps += (frame->locals.count + frame->interpreter->globals.count) / NAMES_PER_STEP;
    for (int i = frame->locals.count; i-- > 0;)
        if (text_equal(frame->locals.items[i].name, expr->text)) return frame->locals.items[i].value;
    Global *global = find_global(frame->interpreter, expr->text);
    if (global) {
        Value value = value_of_global(frame->interpreter, global, place(frame, expr));
        bool is_schedule = text_equal(expr->text, "schedule"); // of one layer, which it has named already
        if (value.kind == VALUE_FUNCTION && !(is_schedule && value.mention)) value.mention = expr;
        return value;
    }
    StringList names = {0};
    FOR_EACH (local, frame->locals) PUSH(frame->arena, names, local.name);
    FOR_EACH (other, frame->interpreter->globals) PUSH(frame->arena, names, other.name);
    fatal_at(place(frame, expr), "unknown name '%s'%s", expr->text, text_suggest(frame->arena, expr->text, names));
}

static void assign(Frame *frame, const Expr *target, Argument given) {
    if (target->kind == EXPR_NAME) {
        if (given.value.kind == VALUE_NODE && !given.value.node->name) given.value.node->name = target->text;
        PUSH(frame->arena, frame->locals, {given.value, target->text, given.location});
        return;
    }
    if (target->kind != EXPR_LIST) fatal_at(place(frame, target), "only names can stand before '='");
    if (given.value.kind != VALUE_LIST || given.value.list.count != target->operands.count)
        argument_reject(frame->arena, given, arena_format(frame->arena, "a list of %d", target->operands.count));
    FOR_EACH (item, given.value.list)
        assign(frame, target->operands.items[item_index], (Argument){item, given.name, given.location});
}

// Calls

int parameter_named(const Function *function, const char *name) {
    for (int i = 1; i < function->signature->operands.count; i++)
        if (text_equal(function->signature->operands.items[i]->text, name)) return i - 1;
    return -1;
}

static _Noreturn void reject_extra(Arena *arena, const Function *function, Argument extra) {
    StringList names = {0};
    for (int i = 1; i < function->signature->operands.count; i++)
        PUSH(arena, names, function->signature->operands.items[i]->text);
    if (extra.name)
        fatal_at(extra.location, "%s has no parameter '%s'%s", function->name, extra.name,
                 text_suggest(arena, extra.name, names));
    fatal_at(extra.location, "too many arguments for %s(%s)", function->name, text_join(arena, names, ", "));
}

// Makes the parameters the callee's locals, and returns the arguments that are left over.
static ArgumentList bind(Frame *callee, const Function *function, ArgumentList given, Location location) {
    Arena *arena = callee->arena;
    int count = function->signature->operands.count - 1, position = 0;
    const Argument **chosen = NEW_ARRAY(arena, const Argument *, count);
    ArgumentList rest = {0};
    FOR_EACH (argument, given) {
        int index = argument.name ? parameter_named(function, argument.name) : position++;
        if (index < 0 || index >= count) {
            if (!function->takes_more) reject_extra(arena, function, argument);
            PUSH(arena, rest, argument);
        } else if (chosen[index]) {
            fatal_at(argument.location, "%s is given '%s' twice", function->name,
                     function->signature->operands.items[index + 1]->text);
        } else {
            chosen[index] = &given.items[argument_index];
        }
    }
    for (int i = 0; i < count; i++) {
        const Expr *parameter = function->signature->operands.items[i + 1];
        if (!chosen[i] && parameter->kind != EXPR_KEYWORD)
            fatal_at(location, "%s needs a value for '%s'", function->name, parameter->text);
        Value value = chosen[i] ? chosen[i]->value : evaluate(callee, parameter->operands.items[0]);
        PUSH(arena, callee->locals, {value, parameter->text, chosen[i] ? chosen[i]->location : location});
    }
    return rest;
}

Value evaluate_call(Interpreter *interpreter, const Function *function, ArgumentList given, Location location,
                    const char *scope) {
    Arena *arena = interpreter->arena;
    Frame callee = {interpreter, arena, .scope = scope, .caller = arena_copy(arena, &location, sizeof location)};
    ArgumentList rest = bind(&callee, function, given, location);
    if (function->built_in)
        return function->built_in(&(Call){interpreter, arena, function, location, scope, callee.locals.items, rest});
    FOR_EACH (parameter, callee.locals)
        if (text_equal(parameter.name, "module"))
            callee.scope = module_path(arena, scope, argument_path(arena, parameter));
    return evaluate(&callee, function->body);
}

static Value evaluate_call_of(Frame *frame, const Expr *expr) {
    Argument callee = operand(frame, expr, 0, "what is called");
    if (callee.value.kind != VALUE_FUNCTION) argument_reject(frame->arena, callee, "a function");
    ArgumentList given = {0};
    for (int i = 1; i < expr->operands.count; i++) {
        const Expr *argument = expr->operands.items[i];
        PUSH(frame->arena, given,
             argument->kind == EXPR_KEYWORD
                 ? (Argument){evaluate(frame, argument->operands.items[0]), argument->text, place(frame, argument)}
                 : operand(frame, expr, i, NULL));
    }
    return evaluate_call(frame->interpreter, callee.value.function, given, place(frame, expr), frame->scope);
}

// Lists and members

static Value evaluate_list(Frame *frame, const Expr *expr) {
    Value list = {VALUE_LIST, .list = {0}};
    FOR_EACH (item, expr->operands) value_append(frame->arena, &list, evaluate(frame, item));
    return list;
}

static Value evaluate_comprehension(Frame *frame, const Expr *expr) {
    ValueList items = argument_list(frame->arena, operand(frame, expr, 1, "what follows 'in'"));
    Value list = {VALUE_LIST, .list = {0}};
    FOR_EACH (item, items) {
        PUSH(frame->arena, frame->locals, {item, expr->text, place(frame, expr)});
        if (expr->operands.count < 3 || argument_boolean(frame->arena, operand(frame, expr, 2, "a condition")))
            value_append(frame->arena, &list, evaluate(frame, expr->operands.items[0]));
        frame->locals.count--;
    }
    return list;
}

// A member of null is null, so that `config.a.b ?? c` works when there is no `a`.
static Value member_of(Frame *frame, Argument owner, const char *key) {
    Arena *arena = frame->arena;
    if (owner.value.kind != VALUE_OBJECT && owner.value.kind != VALUE_NULL) argument_reject(arena, owner, "a mapping");
    const json_t *object = owner.value.kind == VALUE_OBJECT ? owner.value.object : NULL;
    Checkpoint *checkpoint = frame->interpreter->checkpoint;
    if (!owner.value.origin) return owner.value;
    Origin origin = {module_path(arena, owner.value.origin->key, key), .override = owner.value.origin->override};
    if (checkpoint->gguf) origin.gguf_key = checkpoint_gguf_key(checkpoint, origin.key);
    if (object == checkpoint->config) origin.override = spec_override(checkpoint->spec, key);
    if (object == checkpoint->config || object == checkpoint->stored_config || *owner.value.origin->key)
        checkpoint_mark_read(checkpoint, origin.key);
    return value_of_json(arena, json_object_get(object, key), origin);
}

// The key that spells a number, such as "07" for 7.
static const char *key_for_number(Arena *arena, const json_t *object, int number) {
    enum { MOST_DIGITS = 6 };
    for (int digits = MOST_DIGITS;; digits--) {
        const char *key = arena_format(arena, "%0*d", digits, number);
        if (digits == 1 || json_object_get(object, key)) return key;
    }
}

static Value evaluate_index(Frame *frame, const Expr *expr) {
    Arena *arena = frame->arena;
    Argument owner = operand(frame, expr, 0, "what is indexed"), index = operand(frame, expr, 1, "an index");
    if (index.value.kind == VALUE_STRING) return member_of(frame, owner, index.value.text);
    int i = argument_integer(arena, index, 0, MAX_LIST);
    if (owner.value.kind == VALUE_OBJECT) return member_of(frame, owner, key_for_number(arena, owner.value.object, i));
    if (i >= argument_list(arena, owner).count)
        argument_reject(arena, owner, arena_format(arena, "a list of at least %d", i + 1));
    return owner.value.list.items[i];
}

static Value repeat(Arena *arena, Value repeated, Argument times) {
    ValueList once = repeated.kind == VALUE_LIST ? repeated.list : (ValueList){&repeated, 1, 1};
    Value list = {VALUE_LIST, .list = {0}};
    if (repeated.origin) list.origin = value_computed(arena, 0, repeated, (Value){0}).origin;
    int count = argument_integer(arena, times, 0, MAX_LIST / max_of(repeated.size, 1));
    for (int i = 0; i < count * once.count; i++) value_append(arena, &list, once.items[i % once.count]);
    return list;
}

static bool contains(ValueList list, Value wanted) {
    FOR_EACH (item, list)
        if (value_equal(item, wanted)) return true;
    return false;
}

// Operators

static Value apply_to_numbers(Arena *arena, const char *symbol, Argument left, Argument right, Location location) {
    double a = argument_number(arena, left), b = argument_number(arena, right);
    if (*symbol == '<') return value_of_boolean(symbol[1] ? a <= b : a < b);
    if (*symbol == '>') return value_of_boolean(symbol[1] ? a >= b : a > b);
    if (*symbol != '*') argument_divisor(arena, right);
    double number = *symbol == '*' ? pow(a, b) : *symbol == '/' ? floor(a / b) : a - b * floor(a / b);
    Argument result = {value_computed(arena, number, left.value, right.value), "the result", location};
    if (!isfinite(number)) argument_reject(arena, result, "a finite number");
    return result.value;
}

static Value evaluate_binary(Frame *frame, const Expr *expr) {
    Arena *arena = frame->arena;
    const char *symbol = expr->text;
    Argument a = operand(frame, expr, 0, "the left side");
    bool left_decides = text_equal(symbol, "??")   ? a.value.kind != VALUE_NULL
                        : text_equal(symbol, "or") ? value_is_truthy(a.value)
                                                   : text_equal(symbol, "and") && !value_is_truthy(a.value);
    if (left_decides) return a.value;
    Argument b = operand(frame, expr, 1, "the right side");
    if (text_equal(symbol, "??") || text_equal(symbol, "or") || text_equal(symbol, "and")) return b.value;
    if (text_equal(symbol, "==")) return value_of_boolean(value_equal(a.value, b.value));
    if (text_equal(symbol, "!=")) return value_of_boolean(!value_equal(a.value, b.value));
    if (text_equal(symbol, "in") && b.value.kind == VALUE_OBJECT)
        return value_of_boolean(json_object_get(b.value.object, argument_string(arena, a)) != NULL);
    if (text_equal(symbol, "in")) return value_of_boolean(contains(argument_list(arena, b), a.value));

    bool repeats = (a.value.kind == VALUE_LIST || a.value.kind == VALUE_FUNCTION) && b.value.kind != VALUE_NODE;
    if (text_equal(symbol, "*") && repeats) return repeat(arena, a.value, b);
    for (const OpDef *const *op = operations; *op; op++)
        if ((*op)->symbol && text_equal((*op)->symbol, symbol))
            return builtins_pointwise(frame->interpreter, *op, (Argument[]){a, b}, place(frame, expr));
    return apply_to_numbers(arena, symbol, a, b, place(frame, expr));
}

static Value evaluate_unary(Frame *frame, const Expr *expr) {
    Argument argument = operand(frame, expr, 0, "the operand");
    if (text_equal(expr->text, "not")) return value_of_boolean(!argument_boolean(frame->arena, argument));
    Argument factors[] = {argument, {.value = value_of_number(-1)}};
    return builtins_pointwise(frame->interpreter, &op_multiply, factors, place(frame, expr));
}

static Value evaluate_block(Frame *frame, const Expr *expr) {
    Value result = {0};
    FOR_EACH (line, expr->operands) {
        bool last = line_index == expr->operands.count - 1, assigns = line->kind == EXPR_ASSIGNMENT;
        if (last && assigns) fatal_at(place(frame, line), "the last line is the result, so it takes no '='");
        if (!last && !assigns) fatal_at(place(frame, line), "nothing uses this value; only the last line is a result");
        result = evaluate(frame, line);
    }
    return result;
}

static Value evaluate_by_kind(Frame *frame, const Expr *expr) {
    switch (expr->kind) {
    case EXPR_NUMBER: return value_of_number(expr->number);
    case EXPR_STRING: return (Value){VALUE_STRING, .text = expr->text};
    case EXPR_NAME: return evaluate_name(frame, expr);
    case EXPR_LIST: return evaluate_list(frame, expr);
    case EXPR_COMPREHENSION: return evaluate_comprehension(frame, expr);
    case EXPR_MEMBER: return member_of(frame, operand(frame, expr, 0, "what precedes '.'"), expr->text);
    case EXPR_INDEX: return evaluate_index(frame, expr);
    case EXPR_CALL: return evaluate_call_of(frame, expr);
    case EXPR_UNARY: return evaluate_unary(frame, expr);
    case EXPR_BINARY: return evaluate_binary(frame, expr);
    case EXPR_BLOCK: return evaluate_block(frame, expr);
    case EXPR_CONDITIONAL: {
        bool holds = argument_boolean(frame->arena, operand(frame, expr, 1, "a condition"));
        return evaluate(frame, expr->operands.items[holds ? 0 : 2]);
    }
    case EXPR_ASSIGNMENT: assign(frame, expr->operands.items[0], operand(frame, expr, 1, "what follows '='")); break;
    case EXPR_KEYWORD: break; // only in calls, which take it apart
    }
    return (Value){0};
}

// Memory may grow with the model, for each expert's biases and order of columns. Synthetic weights have no files to
// tell its size, and since a spec can claim any, theirs counts only so far.
static uint64_t memory_limit(const Interpreter *interpreter) {
    const uint64_t most_synthetic = 32ULL << 30;
    uint64_t synthetic = interpreter->parameters < most_synthetic ? interpreter->parameters : most_synthetic;
    return MAX_ARENA_BYTES + (interpreter->checkpoint->synthetic ? synthetic : interpreter->checkpoint_bytes) / 16;
}

static Value evaluate(Frame *frame, const Expr *expr) {
    Interpreter *interpreter = frame->interpreter;
    if (++interpreter->depth > MAX_DEPTH)
        fatal_at(place(frame, expr), "calls nest too deep; does a layer call itself?");
    Value value = evaluate_by_kind(frame, expr);
    interpreter->steps += 1 + value.size;
    if (interpreter->steps > MAX_STEPS || frame->arena->bytes > memory_limit(interpreter))
        fatal_at(place(frame, expr), "the spec takes too many steps or too much memory to evaluate");
    interpreter->depth--;
    return value;
}
