#include "runtime/text/chat/control_tokens.h"

#include <ctype.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "runtime/base/numbers.h"
#include "runtime/base/utf8.h"
#include "runtime/text/added_tokens.h"
#include "runtime/text/chat/prompt.h"
#include "runtime/text/origins.h"

// What a template writes

// A template may put a marker together, as from a role, so what it writes counts as well as its literals.
static bool add_sample(const ChatFormat *format, const char *sample, ByteBuffer *text) {
    json_t *parsed = json_loads(sample, 0, NULL);
    if (!parsed) return false;
    Conversation conversation = {json_object_get(parsed, "messages"), json_object_get(parsed, "tools"),
                                 .add_generation_prompt = true};
    JinjaOutput prompt;
    if (prompt_render(format, conversation, &prompt, &(Error){0})) bytes_append(text, prompt.text, prompt.size + 1);
    free(prompt.text);
    json_decref(parsed);
    return true;
}

#define SAYS(role, more) "{\"role\": \"" role "\", \"content\": \"x\"" more "}"
#define SAMPLE(more, messages) "{\"messages\": [" messages "]" more "}"
#define FUNCTION(more) "[{\"type\": \"function\", \"id\": \"123456789\", \"function\": {\"name\": \"x\", " more "}}]"
#define USER SAYS("user", "")
#define RESULT SAYS("tool", ", \"tool_call_id\": \"123456789\"")
#define CALL                                                                                                           \
    SAYS("assistant", ", \"reasoning_content\": \"x\", \"tool_calls\": " FUNCTION("\"arguments\": {\"x\": \"x\"}"))
#define TOOLS ", \"tools\": " FUNCTION("\"description\": \"x\", \"parameters\": {\"properties\": {}}")

bool template_text_complete(TemplateText *text, const ChatFormat *format, json_t *tokens) {
    static const char *const turns[] = {
        SAMPLE("", USER "," SAYS("assistant", "") "," USER),
        SAMPLE("", SAYS("system", "") "," USER),
        SAMPLE("", SAYS("developer", "") "," USER),
        SAMPLE("", USER "," SAYS("assistant", "") "," RESULT),
    };
    bool ok = add_sample(format, SAMPLE(TOOLS, USER "," CALL "," RESULT), &text->other);
    for (size_t i = 0; i < COUNT_OF(turns); i++) ok &= add_sample(format, turns[i], &text->turns);
    ByteBuffer *place = text->turns.size ? &text->turns : &text->other;
    const char *name;
    json_t *token;
    json_object_foreach (tokens, name, token)
        if (json_is_string(token)) bytes_append(place, json_string_value(token), json_string_length(token) + 1);
    return ok && !text->turns.failed && !text->other.failed;
}

// Tokens

bool control_token_is_hidden(const Tokenizer *tokenizer, int32_t id) {
    const TokenizerTables *tables = tokenizer_tables(tokenizer);
    const TokenText *texts = tables_at(tables, tables->decoder.texts);
    return id >= 0 && (uint32_t)id < tables->decoder.texts.count && !texts[id].bytes.offset;
}

// Those of both sets in turn, and then NULL.
static const AddedToken *added_token_at(const TokenizerTables *tables, size_t index) {
    TableArray raw = tables->added_raw.tokens, normalized = tables->added_normalized.tokens;
    if (index < raw.count) return (const AddedToken *)tables_at(tables, raw) + index;
    index -= raw.count;
    return index < normalized.count ? (const AddedToken *)tables_at(tables, normalized) + index : NULL;
}

static bool occurs_in(ByteView whole, ByteView part) {
    return whole.size && memmem(whole.bytes, whole.size, part.bytes, part.size);
}

bool control_tokens_of_syntax(const Tokenizer *tokenizer, const ReplySyntax *syntax, TokenList *tokens) {
    const TokenizerTables *tables = tokenizer_tables(tokenizer);
    ByteBuffer ids = {0};
    const AddedToken *token;
    for (size_t i = 0; (token = added_token_at(tables, i)); i++)
        if (control_token_is_hidden(tokenizer, token->id) &&
            reply_syntax_holds(syntax, tables_bytes(tables, token->content)))
            bytes_append(&ids, &(int32_t){token->id}, sizeof(int32_t));
    *tokens = (TokenList){(int32_t *)ids.bytes, ids.size / sizeof(int32_t), ids.capacity / sizeof(int32_t)};
    return !ids.failed;
}

// A word or a run of spaces that was added to the vocabulary is no marker, even if the template has it too.
static bool has_symbol(ByteView text) {
    for (size_t at = 0; at < text.size; at += utf8_character_at(text, at).size) {
        int32_t c = utf8_code_point(utf8_character_at(text, at));
        const char *category = utf8proc_category_string(c);
        if (c != 0x2581 && (strchr("PS", *category) || strcmp(category, "Co") == 0)) return true;
    }
    return false;
}

// Whether the token by itself opens or closes reasoning or a call. What a syntax skips belongs to the turns.
static bool is_reply_marker(const ReplySyntax *syntax, ByteView token) {
    bool found = false;
    for (const Marker *marker = syntax->markers; marker < syntax->markers + syntax->marker_count; marker++) {
        if (!occurs_in(marker->text, token)) continue;
        if (marker->kind == MARKER_SKIP) return false;
        found |= added_token_core(marker->text).size == token.size;
    }
    return found;
}

// An assistant's text may hold what the model writes within an answer, but nothing that ends or opens a turn.
static Origin needed_origin(ByteView token, bool is_special, const TemplateText *text, const ReplySyntax *syntax) {
    if (token.size == 1 && ispunct(*token.bytes)) return ORIGIN_CLIENT; // there is no other way to write it
    if (is_special) return token.size && is_reply_marker(syntax, token) ? ORIGIN_ASSISTANT : ORIGIN_TEMPLATE;
    if (!has_symbol(token)) return ORIGIN_CLIENT;
    if (occurs_in(bytes_view(&text->turns), token))
        return is_reply_marker(syntax, token) ? ORIGIN_ASSISTANT : ORIGIN_TEMPLATE;
    if (!occurs_in(bytes_view(&text->other), token)) return ORIGIN_CLIENT;
    return text->turns.size ? ORIGIN_ASSISTANT : ORIGIN_TEMPLATE;
}

uint8_t *control_tokens_find(const Tokenizer *tokenizer, const TemplateText *text, const ReplySyntax *syntax) {
    const TokenizerTables *tables = tokenizer_tables(tokenizer);
    uint8_t *needed = calloc(max_of(tokenizer_size(tokenizer), 1), 1);
    const AddedToken *token;
    for (size_t i = 0; needed && (token = added_token_at(tables, i)); i++) {
        bool is_special = token->flags & ADDED_SPECIAL || control_token_is_hidden(tokenizer, token->id);
        needed[token->id] =
            needed_origin(added_token_core(tables_bytes(tables, token->content)), is_special, text, syntax);
    }
    return needed;
}
