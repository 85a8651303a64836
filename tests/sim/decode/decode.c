// Walks a kernel's statements, and hands each instruction to the family that knows it.
#include "tests/sim/decode/decode.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/sim/decode/decoder.h"
#include "tests/sim/ops/ops.h"

enum { MAX_CALL_DEPTH = 32 };

static Family *const families[] = {decode_move,     decode_access,     decode_float,     decode_integer,
                                   decode_compare,  decode_control,    decode_convert,   decode_matrix,
                                   decode_atomic,   decode_collective, decode_warpgroup, decode_bulk_copy,
                                   decode_mbarrier, decode_barrier};

void refuse(Decoder *decoder, const char *format, ...) {
    char message[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    SourceLine source = syntax_line(&decoder->kernel->module->syntax, decoder->line);
    fault(CUDA_ERROR_INVALID_PTX, "kernel %s, PTX line %d: %s\n    %.*s", decoder->kernel->function->name,
          decoder->line, message, source.length, source.text);
    longjmp(decoder->refusal, 1);
}

void refuse_form(Decoder *decoder) {
    refuse(decoder, "unknown instruction: this form of it is not simulated");
}

void require_arch(Decoder *decoder, int arch) {
    const char *target = decoder->kernel->module->syntax.target;
    if (arch_of(target) < arch) refuse(decoder, "the instruction needs sm_%d, and the module is for %s", arch, target);
}

// The end of `word` if `text` starts with all of it, else NULL.
static char *skip_word(char *text, const char *word) {
    for (; *word; text++, word++)
        if (*text != *word) return NULL;
    return *text == '.' || !*text ? text : NULL;
}

static bool cut(char *begin, const char *end) {
    if (end) memmove(begin, end, strlen(end) + 1);
    return end;
}

bool take_opcode(Decoder *decoder, const char *words) {
    return cut(decoder->spelling, skip_word(decoder->spelling, words));
}

bool take(Decoder *decoder, const char *modifier) {
    for (char *dot = decoder->spelling; *dot; dot++)
        if (*dot == '.' && cut(dot, skip_word(dot + 1, modifier))) return true;
    return false;
}

int take_first(Decoder *decoder, const char *const *modifiers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (take(decoder, modifiers[i])) return i;
    return -1;
}

const Operand *take_operand(Decoder *decoder) {
    const Operand *operand = decoder->operands;
    if (!operand) refuse(decoder, "too few operands");
    decoder->operands = operand->next;
    return operand;
}

static void split_opcode(Decoder *decoder, const char *opcode) {
    if (strlen(opcode) >= sizeof decoder->spelling) refuse(decoder, "unknown instruction");
    memset(decoder->types, 0, sizeof decoder->types);
    char *end = decoder->spelling;
    for (int type_count = 0; *opcode;) {
        size_t length = 1 + strcspn(opcode + 1, ".");
        Type type = *opcode == '.' && type_count < MAX_TYPES ? type_named(opcode + 1, length - 1) : NO_TYPE;
        if (type) decoder->types[type_count++] = type;
        else end = mempcpy(end, opcode, length);
        opcode += length;
    }
    *end = '\0';
}

static void drop_guard(Decoder *decoder) {
    decoder->guard = ALWAYS;
    decoder->guard_flip = 0;
}

static void decode_instruction(Decoder *decoder, const Statement *statement) {
    split_opcode(decoder, statement->name);
    decoder->operands = statement->operands;
    if (statement->guard) {
        decoder->guard = input_of(decoder, &(Operand){OPERAND_NAME, .name = statement->guard->name}, PRED);
        decoder->guard_flip = statement->guard->negated ? ALL_LANES : 0;
    }
    size_t family = 0;
    while (family < COUNT_OF(families) && !families[family](decoder)) family++;
    if (family == COUNT_OF(families)) refuse(decoder, "unknown instruction");
    if (*decoder->spelling) refuse(decoder, "unknown instruction: %s is not simulated here", decoder->spelling);
    if (decoder->operands) refuse(decoder, "too many operands");
    finish_outputs(decoder);
    drop_guard(decoder);
}

static void place_label(Decoder *decoder, u32 label) {
    decoder->labels.items[label] = decoder->kernel->ops.count;
}

static void decode_scope(Decoder *decoder, const Statement *body) {
    size_t outer_symbols = decoder->symbols.count;
    for (const Statement *statement = body; statement; statement = statement->next) {
        if (statement->kind == LABEL)
            declare(decoder, (Symbol){statement->name, LABEL_SYMBOL, .number = new_label(decoder)});
        if (statement->kind == BRANCH_TARGETS)
            declare(decoder, (Symbol){statement->name, TARGETS_SYMBOL, .targets = statement->operands});
    }
    for (const Statement *statement = body; statement; statement = statement->next) {
        decoder->line = statement->line;
        switch (statement->kind) {
        case INSTRUCTION: decode_instruction(decoder, statement); break;
        case LABEL: place_label(decoder, look_up(decoder, statement->name).number); break;
        case SCOPE: decode_scope(decoder, statement->body); break;
        case BRANCH_TARGETS: break;
        case DECLARATION:
            for (const Variable *variable = statement->variables; variable; variable = variable->next)
                declare_variable(decoder, variable);
        }
    }
    leave_scope(decoder, outer_symbols);
}

// The callee's names for its parameters become other names for the caller's variables.
static void bind_parameters(Decoder *decoder, const Variable *formal, const Operand *actual) {
    for (; formal && actual && actual->kind == OPERAND_NAME; formal = formal->next, actual = actual->next) {
        Symbol symbol = look_up(decoder, actual->name);
        symbol.name = formal->name;
        symbol.register_count = 0;
        declare(decoder, symbol);
    }
    if (formal || actual) refuse(decoder, "the call does not match the function's parameters");
}

void inline_call(Decoder *decoder, const Operand *results, const char *name, const Operand *arguments) {
    const Function *callee = decoder->kernel->module->syntax.functions;
    while (callee && (callee->is_entry || strcmp(callee->name, name) != 0)) callee = callee->next;
    if (!callee) refuse(decoder, "%s is not a function with a body in this module", name);
    if (++decoder->call_depth > MAX_CALL_DEPTH) refuse(decoder, "recursion is not simulated");

    u32 outer_return = decoder->return_label;
    size_t outer_symbols = decoder->symbols.count;
    decoder->return_label = new_label(decoder);
    decoder->guard_flip = ~decoder->guard_flip;
    emit(decoder, branch, 0, 0, NULL)->target = decoder->return_label; // for the lanes that do not call
    drop_guard(decoder);
    bind_parameters(decoder, callee->results, results);
    bind_parameters(decoder, callee->parameters, arguments);
    decode_scope(decoder, callee->body);
    place_label(decoder, decoder->return_label);
    leave_scope(decoder, outer_symbols);
    decoder->return_label = outer_return;
    decoder->call_depth--;
}

static void decode_body(Decoder *decoder) {
    Kernel *kernel = decoder->kernel;
    for (Special special = ALWAYS; special < SPECIAL_COUNT; special++) new_value(decoder, special ? U32 : PRED);
    const Extent *extent = kernel->parameters.items;
    for (const Variable *parameter = kernel->function->parameters; parameter; parameter = parameter->next, extent++)
        declare(decoder, (Symbol){parameter->name, MEMORY_SYMBOL, PARAMETER, .number = extent->begin});

    // Label 0 and op 0 are nobody's target, so that 0 can mean "not a branch".
    new_label(decoder);
    emit(decoder, do_nothing, 0, 0, NULL);
    decode_scope(decoder, kernel->function->body);
    emit(decoder, exit_lanes, 0, 0, NULL);

    for (Op *op = kernel->ops.items; op < kernel->ops.items + kernel->ops.count; op++)
        op->target = decoder->labels.items[op->target];
    decoder->line = kernel->function->line;
    place_dynamic_shared(decoder);
    assign_slots(decoder);
    kernel->decoded = true;
}

CUresult decode_kernel(Kernel *kernel) {
    if (kernel->decoded) return CUDA_SUCCESS;
    Decoder *decoder = allocate(sizeof *decoder);
    decoder->kernel = kernel;
    if (!setjmp(decoder->refusal)) decode_body(decoder);
    free(decoder->values.items);
    free(decoder->constants.items);
    free(decoder->labels.items);
    free(decoder->symbols.items);
    free(decoder->widenings.items);
    free(decoder->shared_names.items);
    free(decoder);
    return fault_status();
}
