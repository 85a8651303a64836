// What the instruction families in ops/ use to read an instruction and emit its ops.
#pragma once

#include <setjmp.h>

#include "tests/sim/module.h"

// A register, literal or intermediate result, before it has a slot. The first ones are the Specials.
typedef u32 Value;

typedef struct ValueInfo {
    Type type;
    bool is_constant, is_temporary;
    bool keeps_slot;        // for the whole kernel, as a wgmma's operands do
    bool is_dynamic_shared; // a constant that still lacks the address of dynamic shared memory
    u64 bits;               // of a constant
} ValueInfo;

typedef enum SymbolKind { REGISTER_SYMBOL, MEMORY_SYMBOL, LABEL_SYMBOL, TARGETS_SYMBOL } SymbolKind;

typedef struct Symbol {
    const char *name;
    SymbolKind kind;
    Space space;            // of memory
    u32 register_count;     // N of name<N>
    u64 number;             // a Value, an address or a label
    const Operand *targets; // of .branchtargets
    u32 shadowed;           // the next symbol in its bucket, plus one
} Symbol;

// The ops that finish an output of another width than its register.
typedef struct Widening {
    Value target, source;
    Type type;
} Widening;

enum { SYMBOL_BUCKETS = 1024, MAX_TYPES = 4 };

typedef struct Decoder {
    Kernel *kernel;
    ARRAY(ValueInfo) values;
    ARRAY(Value) constants;
    ARRAY(u32) labels;     // op indices
    ARRAY(Symbol) symbols; // a stack of scopes
    u32 buckets[SYMBOL_BUCKETS];
    ARRAY(const Variable *) shared_names; // of the kernel's shared_variables
    u32 return_label;                     // of the function being inlined; 0 in the kernel's own body
    int call_depth;
    jmp_buf refusal;

    // The instruction being decoded.
    int line;
    char spelling[96]; // the opcode, less its types and the modifiers that have been taken
    Type types[MAX_TYPES];
    const Operand *operands; // those not yet taken
    Value guard;
    Mask guard_flip;
    ARRAY(Widening) widenings;
} Decoder;

// A family decodes the instruction and returns true, or finds that it is not one of its own. Modifiers and operands
// that it leaves untaken are refused.
typedef bool Family(Decoder *decoder);
Family decode_integer, decode_float, decode_compare, decode_convert, decode_move, decode_access, decode_atomic,
    decode_collective, decode_matrix, decode_warpgroup, decode_bulk_copy, decode_mbarrier, decode_barrier,
    decode_control;

// ---- decode.c

_Noreturn void refuse(Decoder *decoder, const char *format, ...) PRINTF_LIKE(2);
_Noreturn void refuse_form(Decoder *decoder); // of a known mnemonic
void require_arch(Decoder *decoder, int arch);

// If the spelling starts with `words`, such as "mul.lo", takes them.
bool take_opcode(Decoder *decoder, const char *words);
// Takes one modifier from anywhere in the spelling.
bool take(Decoder *decoder, const char *modifier);
// Takes the first of the modifiers that is present, and returns its index, or -1.
int take_first(Decoder *decoder, const char *const *modifiers, size_t count);
#define TAKE_ONE_OF(decoder, ...)                                                                                      \
    take_first(decoder, (const char *const[]){__VA_ARGS__}, COUNT_OF(((const char *const[]){__VA_ARGS__})))

const Operand *take_operand(Decoder *decoder);

// Decodes the body of a device function in place of a call to it.
void inline_call(Decoder *decoder, const Operand *results, const char *name, const Operand *arguments);

// ---- names.c

void declare(Decoder *decoder, Symbol symbol);
void declare_variable(Decoder *decoder, const Variable *variable);
void leave_scope(Decoder *decoder, size_t symbol_count);
// A register of a range comes back with its own Value.
Symbol look_up(Decoder *decoder, const char *name);
// Stands for the address of dynamic shared memory, which is known only when all static variables have been met.
#define DYNAMIC_SHARED_PLACEHOLDER UINT64_MAX
void place_dynamic_shared(Decoder *decoder);

u32 new_label(Decoder *decoder);
u32 label_named(Decoder *decoder, const Operand *operand);

// ---- values.c

Value new_value(Decoder *decoder, Type type);
Value temporary(Decoder *decoder, Type type);
Value constant(Decoder *decoder, Type type, u64 bits);
// 0 for a predicate, otherwise 4 or 8.
u32 lane_bytes_of(Type type);

// The operand as a value of `type`. Registers may be wider than the type, as ld, st and cvt allow.
Value input_of(Decoder *decoder, const Operand *operand, Type type);
Value output_of(Decoder *decoder, const Operand *operand, Type type);
Value take_input(Decoder *decoder, Type type);
Value take_output(Decoder *decoder, Type type);

// Fill `values` from the next operand: a vector of `count`, or a scalar if `count` is 1.
void take_inputs(Decoder *decoder, Type type, Value *values, int count);
void take_outputs(Decoder *decoder, Type type, Value *values, int count);
// Takes `d` or `d|p`. The predicate is a temporary if there is none.
Value take_output_pair(Decoder *decoder, Type type, Value *predicate);

typedef struct Address {
    Space space; // a function's parameters are LOCAL, whatever the instruction says
    Value base;  // 32 bits wide for SHARED, otherwise 64
    s64 offset_bytes;
} Address;

Address take_address(Decoder *decoder, Space space);

// The op is valid until the next is emitted.
Op *emit(Decoder *decoder, Handler *handler, int output_count, int operand_count, const Value *operands);
#define EMIT(decoder, handler, output_count, ...)                                                                      \
    emit(decoder, handler, output_count, COUNT_OF(((const Value[]){__VA_ARGS__})), (const Value[]){__VA_ARGS__})

// Emits an op whose output is a new temporary, and returns that.
Value compute(Decoder *decoder, Handler *handler, Type type, int input_count, const Value *inputs);
#define COMPUTE(decoder, handler, type, ...)                                                                           \
    compute(decoder, handler, type, COUNT_OF(((const Value[]){__VA_ARGS__})), (const Value[]){__VA_ARGS__})

Op *last_op(Decoder *decoder);

// Copies `source` to `target`, or redirects the last op's output if that is the temporary `source`.
void assign(Decoder *decoder, Value target, Value source);

// An integer of 8 or 16 bits, extended to 32 as its type says. Wider ones come back as they are.
Value extended(Decoder *decoder, Value value, Type type);
// An integer extended to 64 bits.
Value widened(Decoder *decoder, Value value, Type type);
void finish_outputs(Decoder *decoder);

// ---- slots.c

// Gives each value a place in the register file, and rewrites the ops' operands.
void assign_slots(Decoder *decoder);
