// The syntax tree of a PTX module. Opcodes stay as text here: decode/ gives them meaning.
#pragma once

#include "tests/sim/support.h"

// clang-format off
typedef enum Type {
    NO_TYPE, PRED,
    B8, B16, B32, B64, U8, U16, U32, U64, S8, S16, S32, S64,
    E4M3, E4M3X2, // only products and cvt take these, so they count as neither integers nor floats
    F16, BF16, F16X2, BF16X2, TF32, F32, F64,
    TYPE_COUNT
} Type;
// clang-format on

typedef enum Space { GENERIC, GLOBAL, CONSTANT, SHARED, LOCAL, PARAMETER, REGISTER } Space;

// NO_TYPE unless the `length` characters at `name` spell a type, without its dot.
Type type_named(const char *name, size_t length);
u32 type_bytes(Type type);

static inline bool type_is_signed(Type type) {
    return type >= S8 && type <= S64;
}

static inline bool type_is_integer(Type type) {
    return type >= B8 && type <= S64;
}

static inline bool type_is_float(Type type) {
    return type >= F16;
}

typedef enum OperandKind {
    OPERAND_NAME,    // name + number, or !name
    OPERAND_INTEGER, // number
    OPERAND_F32,     // number holds the bits
    OPERAND_F64,     // number holds the bits
    OPERAND_ADDRESS, // [name + number] or [name + number, {items}]; name may be NULL
    OPERAND_VECTOR,  // {items}
    OPERAND_LIST,    // (items)
    OPERAND_PAIR,    // item|item
} OperandKind;

typedef struct Operand {
    OperandKind kind;
    bool negated;
    const char *name;
    u64 number;
    struct Operand *items, *next;
} Operand;

// The bits of a literal as a value of `type`.
u64 literal_bits(const Operand *literal, Type type);

typedef struct Variable {
    const char *name;
    Space space;
    Type type;
    u32 alignment;        // 0: the type's own
    u32 register_count;   // N of name<N>
    u64 elements;         // 1 for a scalar, 0 for name[]
    Operand *initializer; // a list of elements
    struct Variable *next;
} Variable;

u64 variable_bytes(const Variable *variable);
u32 variable_alignment(const Variable *variable);

typedef enum StatementKind { INSTRUCTION, LABEL, BRANCH_TARGETS, DECLARATION, SCOPE } StatementKind;

typedef struct Statement {
    StatementKind kind;
    int line;
    const char *name; // an opcode with its modifiers, or a label
    Operand *guard, *operands;
    Variable *variables;
    struct Statement *body, *next;
} Statement;

typedef struct Function {
    const char *name;
    int line;
    bool is_entry;
    Variable *results, *parameters;
    u32 max_threads;       // .maxntid, multiplied out; 0: none
    u32 min_blocks;        // .minnctapersm; 0: none
    u32 required_block[3]; // .reqntid; zeros: none
    Statement *body;
    struct Function *next;
} Function;

typedef struct Syntax {
    Arena arena; // owns everything below
    const char *text;
    int version; // 10 * major + minor
    const char *target;
    Variable *variables;
    Function *functions; // those with a body
    int error_line;      // of a failed parse
    char error[160];
} Syntax;

// Fills a zeroed `syntax`, whose arena the caller releases whatever the result.
bool syntax_parse(Syntax *syntax, const char *text);

typedef struct SourceLine {
    int length;
    const char *text;
} SourceLine;

// Without its indentation. This scans the module, so it is for messages only.
SourceLine syntax_line(const Syntax *syntax, int line);
