/* The grammar of PTX, as far as compilers write it. A location is a line number. */
%require "3.6"
%define api.pure full
%define api.prefix {ptx_}
%define api.location.type {int}
%define parse.error detailed
%locations
%param {void *scanner}
%parse-param {Syntax *syntax}
%expect 0

%code requires {
#include "tests/sim/ptx/syntax.h"
}

%code {
#include <stdio.h>

int ptx_lex(PTX_STYPE *value, int *line, void *scanner);

static void ptx_error(const int *line, void *scanner, Syntax *syntax, const char *message) {
    (void)scanner;
    syntax->error_line = *line;
    snprintf(syntax->error, sizeof syntax->error, "%s", message);
}

#define YYLLOC_DEFAULT(line, parts, count) ((line) = YYRHSLOC(parts, (count) ? 1 : 0))

#define NEW(Node, ...) ((Node *)memcpy(arena_take(&syntax->arena, sizeof(Node)), &(Node){__VA_ARGS__}, sizeof(Node)))
#define START(list, node) ((list).first = (list).last = (node))
#define EXTEND(list, node) ((list).last = *((list).first ? &(list).last->next : &(list).first) = (node))

static u64 bits_of_f64(f64 value) {
    u64 bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static u64 length_of(const Operand *list) {
    u64 length = 0;
    for (; list; list = list->next) length++;
    return length;
}

// Gives `variable` what its declaration says of every name in it.
static Variable *declared(Variable *variable, const Variable *storage) {
    variable->space = storage->space;
    variable->type = storage->type;
    variable->alignment = storage->alignment;
    return variable;
}
}

%union {
    const char *name;
    u64 number;
    f64 decimal;
    Type type;
    Space space;
    struct { u32 of[3]; } extent;
    Operand *operand;
    Variable *variable;
    Statement *statement;
    Function *function;
    struct { Operand *first, *last; } operands;
    struct { Variable *first, *last; } variables;
    struct { Statement *first, *last; } statements;
}

%token VERSION ".version" TARGET ".target" ADDRESS_SIZE ".address_size" ENTRY ".entry" FUNC ".func"
%token ALIGN ".align" POINTER ".ptr" TARGETS ".branchtargets" MAX_THREADS ".maxntid" REQUIRED_THREADS ".reqntid"
%token MIN_BLOCKS ".minnctapersm" MAX_REGISTERS ".maxnreg" UNKNOWN "unknown directive or character"
%token <name> WORD "name"
%token <number> INTEGER "integer" FLOAT_BITS "f32 literal" DOUBLE_BITS "f64 literal"
%token <decimal> DECIMAL "decimal"
%token <type> TYPE "type"
%token <space> SPACE "state space"

%type <number> integer offset alignment dimensions
%type <extent> extent
%type <operand> operand scalar guard element
%type <operands> operands any_operands elements initializer
%type <variable> storage declarator parameter parameters
%type <variables> declaration parameter_list
%type <statement> statement
%type <statements> statements
%type <function> signature

%%

module:
    ".version" DECIMAL ".target" WORD target_options ".address_size" INTEGER definitions {
        syntax->version = (int)($2 * 10 + 0.5);
        syntax->target = $4;
        if ($7 != 64) {
            ptx_error(&@7, scanner, syntax, "addresses must have 64 bits");
            YYABORT;
        }
    }

target_options: %empty | target_options ',' WORD

definitions:
    %empty
  | definitions declaration ';'              { $2.last->next = syntax->variables; syntax->variables = $2.first; }
  | definitions signature ';'
  | definitions signature '{' statements '}' {
        $2->body = $4.first;
        $2->next = syntax->functions;
        syntax->functions = $2;
    }

signature:
    ".entry" WORD parameters           { $$ = NEW(Function, $2, @2, .is_entry = true, .parameters = $3); }
  | ".func" parameters WORD parameters { $$ = NEW(Function, $3, @3, .results = $2, .parameters = $4); }
  | signature ".maxntid" extent        { $$->max_threads = $3.of[0] * $3.of[1] * $3.of[2]; }
  | signature ".reqntid" extent        { memcpy($$->required_block, $3.of, sizeof $3.of); }
  | signature ".minnctapersm" INTEGER  { $$->min_blocks = $3; }
  | signature ".maxnreg" INTEGER

extent:
    INTEGER                         { $$.of[0] = $1; $$.of[1] = $$.of[2] = 1; }
  | INTEGER ',' INTEGER             { $$.of[0] = $1; $$.of[1] = $3; $$.of[2] = 1; }
  | INTEGER ',' INTEGER ',' INTEGER { $$.of[0] = $1; $$.of[1] = $3; $$.of[2] = $5; }

parameters:
    %empty                 { $$ = NULL; }
  | '(' ')'                { $$ = NULL; }
  | '(' parameter_list ')' { $$ = $2.first; }

parameter_list:
    parameter                    { START($$, $1); }
  | parameter_list ',' parameter { EXTEND($$, $3); }

parameter: storage pointee declarator { $$ = declared($3, $1); }

pointee: %empty | ".ptr" alignment | ".ptr" SPACE alignment

declaration:
    storage declarator         { START($$, declared($2, $1)); }
  | declaration ',' declarator { EXTEND($$, declared($3, $1.first)); }

storage: SPACE alignment TYPE { $$ = NEW(Variable, .space = $1, .alignment = $2, .type = $3); }

alignment:
    %empty           { $$ = 0; }
  | ".align" INTEGER { $$ = $2; }

declarator:
    WORD '<' INTEGER '>'            { $$ = NEW(Variable, $1, .register_count = $3, .elements = 1); }
  | WORD dimensions                 { $$ = NEW(Variable, $1, .elements = $2); }
  | WORD dimensions '=' initializer {
        $$ = NEW(Variable, $1, .elements = $2 ? $2 : length_of($4.first), .initializer = $4.first);
    }

dimensions:
    %empty                     { $$ = 1; }
  | dimensions '[' ']'         { $$ = 0; }
  | dimensions '[' INTEGER ']' { $$ = $1 * $3; }

initializer:
    element          { START($$, $1); }
  | '{' elements '}' { $$ = $2; }

elements:
    element              { START($$, $1); }
  | elements ',' element { EXTEND($$, $3); }

element:
    scalar
  | WORD '(' WORD ')' offset { $$ = NEW(Operand, OPERAND_NAME, .name = $3, .number = $5); } /* generic(name) */

statements:
    %empty               { START($$, NULL); }
  | statements statement { EXTEND($$, $2); }

statement:
    WORD any_operands ';'       { $$ = NEW(Statement, INSTRUCTION, @1, $1, .operands = $2.first); }
  | guard WORD any_operands ';' { $$ = NEW(Statement, INSTRUCTION, @2, $2, .guard = $1, .operands = $3.first); }
  | WORD ':'                    { $$ = NEW(Statement, LABEL, @1, .name = $1); }
  | WORD ':' ".branchtargets" operands ';' { $$ = NEW(Statement, BRANCH_TARGETS, @1, $1, .operands = $4.first); }
  | declaration ';'             { $$ = NEW(Statement, DECLARATION, @1, .variables = $1.first); }
  | '{' statements '}'          { $$ = NEW(Statement, SCOPE, @1, .body = $2.first); }

guard:
    '@' WORD     { $$ = NEW(Operand, OPERAND_NAME, .name = $2); }
  | '@' '!' WORD { $$ = NEW(Operand, OPERAND_NAME, .name = $3, .negated = true); }

any_operands:
    %empty { START($$, NULL); }
  | operands

operands:
    operand              { START($$, $1); }
  | operands ',' operand { EXTEND($$, $3); }

operand:
    scalar
  | scalar '|' scalar    { $1->next = $3; $$ = NEW(Operand, OPERAND_PAIR, .items = $1); }
  | '[' WORD offset ']'  { $$ = NEW(Operand, OPERAND_ADDRESS, .name = $2, .number = $3); }
  | '[' integer ']'      { $$ = NEW(Operand, OPERAND_ADDRESS, .number = $2); }
  | '[' WORD offset ',' '{' operands '}' ']' {
        $$ = NEW(Operand, OPERAND_ADDRESS, .name = $2, .number = $3, .items = $6.first);
    }
  | '{' operands '}'     { $$ = NEW(Operand, OPERAND_VECTOR, .items = $2.first); }
  | '(' any_operands ')' { $$ = NEW(Operand, OPERAND_LIST, .items = $2.first); }

scalar:
    WORD offset { $$ = NEW(Operand, OPERAND_NAME, .name = $1, .number = $2); }
  | '!' WORD    { $$ = NEW(Operand, OPERAND_NAME, .name = $2, .negated = true); }
  | integer     { $$ = NEW(Operand, OPERAND_INTEGER, .number = $1); }
  | FLOAT_BITS  { $$ = NEW(Operand, OPERAND_F32, .number = $1); }
  | DOUBLE_BITS { $$ = NEW(Operand, OPERAND_F64, .number = $1); }
  | DECIMAL     { $$ = NEW(Operand, OPERAND_F64, .number = bits_of_f64($1)); }
  | '-' DECIMAL { $$ = NEW(Operand, OPERAND_F64, .number = bits_of_f64(-$2)); }

offset:
    %empty             { $$ = 0; }
  | offset '+' integer { $$ = $1 + $3; }
  | offset '-' INTEGER { $$ = $1 - $3; }

integer:
    INTEGER
  | '-' INTEGER { $$ = -$2; }
