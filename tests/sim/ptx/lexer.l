/* PTX tokens. Debug information and hints to the assembler end here. */
%option reentrant bison-bridge bison-locations prefix="ptx_" extra-type="Syntax *"
%option noyywrap noinput nounput nodefault never-interactive 8bit full

%top{
#include "parser.h"
#define YYSTYPE PTX_STYPE
#define YYLTYPE PTX_LTYPE
}

%{
#define YY_USER_ACTION *yylloc = yylineno;

static const char *keep(Syntax *syntax, const char *text, size_t length) {
    return memcpy(arena_take(&syntax->arena, length + 1), text, length);
}
%}

%x IN_COMMENT IN_SECTION

NAME     [a-zA-Z_$%][a-zA-Z0-9_$]*
MODIFIER \.[a-zA-Z0-9_]+(::[a-zA-Z0-9_]+)*
HEX      [0-9a-fA-F]

%%

<*>\n                       yylineno++;
[ \t\r]+                    ;
"//".*                      ;
"/*"                        BEGIN(IN_COMMENT);
<IN_COMMENT>"*/"            BEGIN(INITIAL);
".section"                  BEGIN(IN_SECTION);
<IN_SECTION>"}"             BEGIN(INITIAL);
<IN_COMMENT,IN_SECTION>.    ;
(".loc"|".file")[ \t].*     ;
".pragma"[^;\n]*";"         ;
".visible"|".weak"|".extern"|".common"|".noreturn" ;

".version"                  return VERSION;
".target"                   return TARGET;
".address_size"             return ADDRESS_SIZE;
".entry"                    return ENTRY;
".func"                     return FUNC;
".align"                    return ALIGN;
".ptr"                      return POINTER;
".branchtargets"            return TARGETS;
".maxntid"                  return MAX_THREADS;
".reqntid"                  return REQUIRED_THREADS;
".minnctapersm"             return MIN_BLOCKS;
".maxnreg"                  return MAX_REGISTERS;
".global"                   { yylval->space = GLOBAL; return SPACE; }
".const"                    { yylval->space = CONSTANT; return SPACE; }
".shared"                   { yylval->space = SHARED; return SPACE; }
".local"                    { yylval->space = LOCAL; return SPACE; }
".param"                    { yylval->space = PARAMETER; return SPACE; }
".reg"                      { yylval->space = REGISTER; return SPACE; }
{MODIFIER}                  { yylval->type = type_named(yytext + 1, yyleng - 1); return yylval->type ? TYPE : UNKNOWN; }

{NAME}{MODIFIER}*           { yylval->name = keep(yyextra, yytext, yyleng); return WORD; }
0[fF]{HEX}{8}               { yylval->number = strtoull(yytext + 2, NULL, 16); return FLOAT_BITS; }
0[dD]{HEX}{16}              { yylval->number = strtoull(yytext + 2, NULL, 16); return DOUBLE_BITS; }
0[bB][01]+U?                { yylval->number = strtoull(yytext + 2, NULL, 2); return INTEGER; }
(0[xX]{HEX}+|[0-9]+)U?      { yylval->number = strtoull(yytext, NULL, 0); return INTEGER; }
[0-9]+\.[0-9]*([eE][-+]?[0-9]+)? { yylval->decimal = strtod(yytext, NULL); return DECIMAL; }
[-+,;:=@!|<>(){}\[\]]       return *yytext;
.                           return UNKNOWN;

%%

bool syntax_parse(Syntax *syntax, const char *text) {
    syntax->text = keep(syntax, text, strlen(text));
    yyscan_t scanner;
    if (ptx_lex_init_extra(syntax, &scanner) != 0) abort();
    ptx__scan_string(text, scanner);
    ptx_set_lineno(1, scanner);
    bool parsed = ptx_parse(scanner, syntax) == 0;
    ptx_lex_destroy(scanner);
    return parsed;
}
