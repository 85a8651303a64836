#include "runtime/serve/api/messages.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/base/json.h"
#include "runtime/text/chat/prompt.h"
#include "runtime/text/chat/reply.h"

// Templates differ in what they can take. A conversation is tried as transformers would have it, and if the template
// fails on that, with as few of these changes as it needs. The earlier ones are tried first: a template that takes
// arguments only as a string may also write calls only beside a null.
typedef enum Rewrite {
    ARGUMENTS_AS_SENT = 1, // a string, and not the object that it holds
    NULL_AS_EMPTY = 2,     // the content beside calls
    PARTS_JOINED = 4,      // a list of parts becomes one string
    DEVELOPER_AS_SYSTEM = 8,
    CONTENT_AS_REASONING = 16, // beside calls and reasoning
    ONE_CALL_A_MESSAGE = 32,
    TURNS_JOINED = 64, // only the first message is a system's, and no two in a row are a user's
} Rewrite;

// Makes the list that a template sees. It shares with the client's every message and value that stays as it is.
typedef struct Rewriter {
    bool knows_developer, reads_parts;
    unsigned reasoning_read; // a bit for each of reasoning_keys
    unsigned changes;        // those to make
    unsigned possible;       // those that have made, or would make, a difference
    bool failed;             // memory ran out
} Rewriter;

static bool has_role(const json_t *message, const char *role) {
    return json_is_text(field_of(message, "role"), role);
}

static bool is_system(const json_t *message) {
    return has_role(message, "system") || has_role(message, "developer");
}

// An assistant's refusal is text like any other.
static json_t *text_of_part(const json_t *part) {
    return has_type(part, "text")      ? field_of(part, "text")
           : has_type(part, "refusal") ? field_of(part, "refusal")
                                       : NULL;
}

// Checking

static bool check_content(const json_t *message, size_t index, Refusal *refusal) {
    const json_t *content = field_of(message, "content");
    if (content ? !json_is_string(content) && !json_is_array(content) : !has_role(message, "assistant"))
        return REFUSE(refusal, "messages", "the content of message %zu must be a string or a list of text parts",
                      index);
    for (size_t i = 0; i < json_array_size(content); i++)
        if (!json_is_string(text_of_part(json_array_get(content, i))))
            return refuse_part(refusal, "messages", json_array_get(content, i));
    return true;
}

static bool check_message(const json_t *message, size_t index, Refusal *refusal) {
    if (!has_role(message, "system") && !has_role(message, "developer") && !has_role(message, "user") &&
        !has_role(message, "assistant") && !has_role(message, "tool"))
        return REFUSE(refusal, "messages", "the role of message %zu must be system, developer, user, assistant or tool",
                      index);
    if (field_of(message, "function_call") || field_of(message, "audio") ||
        json_array_size(field_of(message, "images")))
        return REFUSE(refusal, "messages", "message %zu has a function_call, audio or images, which is not supported",
                      index);
    const json_t *calls = field_of(message, "tool_calls");
    if (calls && !json_is_array(calls))
        return REFUSE(refusal, "messages", "the tool_calls of message %zu must be a list", index);
    for (size_t i = 0; i < json_array_size(calls); i++)
        if (!json_is_string(field_of(field_of(json_array_get(calls, i), "function"), "name")))
            return REFUSE(refusal, "messages", "call %zu of message %zu has no function with a name", i, index);
    return check_content(message, index, refusal);
}

// With those that parsing a call's arguments will make. The parser has bounded the depth.
static size_t count_values(const json_t *value) {
    size_t count = value != NULL;
    for (size_t i = 0; i < json_array_size(value); i++) count += count_values(json_array_get(value, i));
    const char *key;
    json_t *member;
    json_object_foreach ((json_t *)value, key, member) {
        if (json_is_string(member) && strcmp(key, "arguments") == 0)
            count += json_estimate_values(json_string_value(member), json_string_length(member));
        else count += json_is_null(member) ? 0 : count_values(member);
    }
    return count;
}

// A value takes a few hundred bytes on its way through a template, and next to always more than half a token.
static bool check_conversation(Conversation conversation, int context, Refusal *refusal) {
    enum { VALUES_A_TOKEN = 2, VALUES_ALWAYS_TAKEN = 1 << 16 };
    if (!json_array_size(conversation.messages))
        return REFUSE(refusal, "messages", "'messages' must be a list of at least one message");
    for (size_t i = 0; i < json_array_size(conversation.messages); i++)
        if (!check_message(json_array_get(conversation.messages, i), i, refusal)) return false;
    size_t count =
        count_values(conversation.messages) + count_values(conversation.tools) + count_values(conversation.variables);
    size_t most = max_of(VALUES_A_TOKEN * (int64_t)context, VALUES_ALWAYS_TAKEN);
    if (count <= most) return true;
    refusal->code = "context_length_exceeded";
    return REFUSE(refusal, "messages",
                  "the conversation has %zu JSON values, but the limit for a context of %d tokens is %zu", count,
                  context, most);
}

// Rewriting

static bool makes(Rewriter *rewriter, Rewrite change) {
    rewriter->possible |= change;
    return rewriter->changes & change;
}

// Takes `value`.
static void set(Rewriter *rewriter, json_t *object, const char *key, json_t *value) {
    rewriter->failed |= json_object_set_new(object, key, value) != 0;
}

// Clients send back the nulls of an answer, and templates ask whether a key is there.
static json_t *without_nulls(Rewriter *rewriter, const json_t *object) {
    json_t *copy = json_object(), *value;
    const char *key;
    json_object_foreach ((json_t *)object, key, value)
        if (!json_is_null(value) || strcmp(key, "content") == 0) set(rewriter, copy, key, json_incref(value));
    return copy;
}

static void append_line(ByteBuffer *lines, const json_t *text) {
    if (lines->bytes) bytes_append(lines, "\n", 1);
    bytes_append(lines, json_string_value(text), json_string_length(text));
}

// Frees the buffer.
static json_t *string_from(ByteBuffer lines) {
    json_t *text = lines.failed ? NULL : json_stringn_nocheck(lines.size ? (char *)lines.bytes : "", lines.size);
    free(lines.bytes);
    return text;
}

// Its parts are joined with line breaks.
static void append_content(ByteBuffer *text, const json_t *message, const char *before) {
    const json_t *content = field_of(message, "content");
    bytes_append(text, before, strlen(before));
    for (size_t i = 0; i < (json_is_array(content) ? json_array_size(content) : 1); i++) {
        ByteView part = string_bytes(json_is_array(content) ? text_of_part(json_array_get(content, i)) : content);
        if (i) bytes_append(text, "\n", 1);
        bytes_append(text, part.bytes, part.size);
    }
}

static json_t *join_parts(const json_t *message) {
    const json_t *parts = field_of(message, "content");
    if (json_array_size(parts) == 1) return json_incref(text_of_part(json_array_get(parts, 0)));
    ByteBuffer text = {0};
    append_content(&text, message, "");
    return string_from(text);
}

// An assistant's parts are always joined, so that its reasoning and calls are found in them.
static void rewrite_content(Rewriter *rewriter, json_t *message) {
    const json_t *content = field_of(message, "content");
    if (!content && json_is_string(field_of(message, "refusal"))) {
        set(rewriter, message, "content", json_incref(field_of(message, "refusal")));
    } else if (!content) {
        bool stays_null = json_array_size(field_of(message, "tool_calls")) && !makes(rewriter, NULL_AS_EMPTY);
        set(rewriter, message, "content", stays_null ? json_null() : json_string(""));
    } else if (json_is_array(content) &&
               (!rewriter->reads_parts || has_role(message, "assistant") || makes(rewriter, PARTS_JOINED))) {
        set(rewriter, message, "content", join_parts(message));
    }
}

// Reasoning comes back under the name that the server gave it, and goes on under those that the template reads.
static void rewrite_reasoning(Rewriter *rewriter, json_t *message) {
    json_t *reasoning = NULL, *content = field_of(message, "content");
    for (int i = 0; reasoning_keys[i] && !json_string_length(reasoning); i++)
        reasoning = field_of(message, reasoning_keys[i]);
    if (!json_string_length(reasoning) || !rewriter->reasoning_read) return;
    bool takes_content = json_string_length(content) && json_array_size(field_of(message, "tool_calls")) &&
                         makes(rewriter, CONTENT_AS_REASONING);
    if (takes_content) {
        ByteBuffer lines = {0};
        append_line(&lines, reasoning), append_line(&lines, content);
        reasoning = string_from(lines);
        set(rewriter, message, "content", json_string(""));
    }
    for (int i = 0; reasoning_keys[i]; i++)
        if (rewriter->reasoning_read >> i & 1 &&
            (takes_content || !json_string_length(field_of(message, reasoning_keys[i]))))
            set(rewriter, message, reasoning_keys[i], json_incref(reasoning));
    if (takes_content) json_decref(reasoning);
}

// Arguments that are no JSON stay the string that they are, and none at all are an empty object.
static json_t *rewrite_call(Rewriter *rewriter, const json_t *given) {
    json_t *call = without_nulls(rewriter, given), *function = without_nulls(rewriter, field_of(given, "function"));
    const json_t *arguments = field_of(function, "arguments");
    if (!arguments || json_is_text(arguments, "")) set(rewriter, function, "arguments", json_string("{}"));
    arguments = field_of(function, "arguments");
    if (json_is_string(arguments) && !makes(rewriter, ARGUMENTS_AS_SENT)) {
        json_error_t problem;
        json_t *parsed =
            json_loadb(json_string_value(arguments), json_string_length(arguments), JSON_ALLOW_NUL, &problem);
        if (parsed || json_error_code(&problem) == json_error_out_of_memory)
            set(rewriter, function, "arguments", parsed);
    }
    set(rewriter, call, "function", function);
    return call;
}

// Takes `message`.
static void add(Rewriter *rewriter, json_t *list, json_t *message) {
    rewriter->failed |= json_array_append_new(list, message) != 0;
}

static void rewrite_message(Rewriter *rewriter, json_t *messages, json_t *given) {
    bool becomes_system =
        has_role(given, "developer") && (!rewriter->knows_developer || makes(rewriter, DEVELOPER_AS_SYSTEM));
    if (json_object_size(given) == 2 && json_is_string(field_of(given, "content")) && !becomes_system) {
        add(rewriter, messages, json_incref(given));
        return;
    }
    json_t *message = without_nulls(rewriter, given), *calls = field_of(given, "tool_calls");
    if (becomes_system) set(rewriter, message, "role", json_string("system"));
    rewrite_content(rewriter, message);
    if (has_role(given, "assistant")) rewrite_reasoning(rewriter, message);
    if (!json_array_size(calls)) json_object_del(message, "tool_calls");
    for (size_t i = 0; i < json_array_size(calls); i++) {
        bool splits = i && makes(rewriter, ONE_CALL_A_MESSAGE);
        if (splits) {
            add(rewriter, messages, message);
            message = json_pack("{sO ss}", "role", field_of(given, "role"), "content", "");
        }
        if (!i || splits) set(rewriter, message, "tool_calls", json_array());
        add(rewriter, field_of(message, "tool_calls"), rewrite_call(rewriter, json_array_get(calls, i)));
    }
    add(rewriter, messages, message);
}

// A turn is a message and those after it that could be part of it. A system's message goes with whatever is before it,
// so that a prompt's start stays as it was when one is added; after an assistant's, it begins the user's turn.
static size_t find_turn_end(const json_t *messages, size_t start) {
    const json_t *first = json_array_get(messages, start), *next;
    bool is_users = has_role(first, "user") || (start && is_system(first));
    size_t end = start + 1;
    while (!has_role(first, "assistant") && (next = json_array_get(messages, end)) &&
           (is_system(next) || (is_users && has_role(next, "user"))))
        end++;
    return end;
}

static void join_turn(Rewriter *rewriter, json_t *messages, const json_t *given, size_t start, size_t end) {
    json_t *turn = json_copy(json_array_get(given, start));
    ByteBuffer text = {0};
    for (size_t i = start; i < end; i++) append_content(&text, json_array_get(given, i), i > start ? "\n\n" : "");
    set(rewriter, turn, "content", string_from(text));
    if (start && is_system(turn)) set(rewriter, turn, "role", json_string("user"));
    if (!rewriter->failed) rewrite_message(rewriter, messages, turn);
    json_decref(turn);
}

static json_t *rewrite_messages(Rewriter *rewriter, const json_t *given) {
    json_t *messages = json_array();
    for (size_t start = 0, end; !rewriter->failed && start < json_array_size(given); start = end) {
        end = find_turn_end(given, start);
        bool is_plain = end == start + 1 && !(start && is_system(json_array_get(given, start)));
        if (!is_plain && makes(rewriter, TURNS_JOINED)) join_turn(rewriter, messages, given, start, end);
        else
            for (size_t i = start; i < end; i++) rewrite_message(rewriter, messages, json_array_get(given, i));
    }
    return messages;
}

// Rendering

static Rewriter rewriter_for(const ChatFormat *format, bool with_tools) {
    Rewriter rewriter = {.knows_developer = chat_format_quotes(format, with_tools, "developer"),
                         .reads_parts = chat_format_quotes(format, with_tools, "text")};
    for (int i = 0; reasoning_keys[i]; i++)
        rewriter.reasoning_read |= chat_format_quotes(format, with_tools, reasoning_keys[i]) << i;
    return rewriter;
}

// What follows `string`, but for its outer white space, in the text from `rest` to `end`. NULL if it is not there.
static const char *skip_past(const char *rest, const char *end, const json_t *string) {
    static const char spaces[] = " \t\r\n";
    const char *text = json_string_value(string);
    size_t size = strlen(text += strspn(text, spaces));
    while (size && strchr(spaces, text[size - 1])) size--;
    rest = rest ? memmem(rest, end - rest, text, size) : NULL;
    return rest ? rest + size : NULL;
}

// Some templates read only the first of several parts. Some leave out a system's message that is not the first, or name
// the developer but leave out its messages.
static bool has_all_text(const json_t *messages, const JinjaOutput *prompt) {
    const char *rest = prompt->text, *end = rest + prompt->size;
    for (size_t i = 0; i < json_array_size(messages); i++) {
        const json_t *message = json_array_get(messages, i), *content = field_of(message, "content");
        if (json_is_string(content) && (i ? is_system(message) : has_role(message, "developer")))
            rest = skip_past(rest, end, content);
        for (size_t j = 0; j < json_array_size(content); j++)
            rest = skip_past(rest, end, text_of_part(json_array_get(content, j)));
    }
    return rest != NULL;
}

// Returns the messages that the template took. If it takes none, the error is the one for plain text as content.
static json_t *render_as_taken(const ChatFormat *format, Conversation conversation, JinjaOutput *prompt, Error *error) {
    const json_t *given = conversation.messages;
    Rewriter rewriter = rewriter_for(format, conversation.tools);
    Error reported;
    do {
        json_t *messages = rewrite_messages(&rewriter, given);
        conversation.messages = messages;
        Error cause = {"out of memory"};
        if (!rewriter.failed && prompt_render(format, conversation, prompt, &cause) && has_all_text(messages, prompt))
            return messages;
        json_decref(messages);
        free(prompt->text), prompt->text = NULL;
        if (rewriter.failed || prompt->is_exhausted) return *error = cause, NULL;
        if (!(rewriter.changes & ~(NULL_AS_EMPTY | PARTS_JOINED | DEVELOPER_AS_SYSTEM | TURNS_JOINED)))
            reported = cause;
        rewriter.changes = (rewriter.changes - rewriter.possible) & rewriter.possible; // the next subset
    } while (rewriter.changes);
    return *error = reported, NULL;
}

// Continuing, as transformers does it: a tag goes after the last message's text, and the prompt ends where that lands.

#define TAG "CONTINUE_FINAL_MESSAGE_TAG"

// A new list.
static json_t *with_tag(const json_t *given) {
    size_t last = json_array_size(given) - 1;
    json_t *messages = json_copy((json_t *)given), *message = json_copy(json_array_get(given, last));
    ByteBuffer text = {0};
    append_content(&text, message, "");
    bytes_append(&text, TAG " ", strlen(TAG " "));
    bool ok = json_object_set_new(message, "content", string_from(text)) == 0;
    if (json_array_set_new(messages, last, message) != 0 || !ok) return json_decref(messages), NULL;
    return messages;
}

// A template that has trimmed the space after the tag would have trimmed that before it.
static bool cut_at_tag(JinjaOutput *prompt, Error *error) {
    char *tag = NULL, *end = prompt->text + prompt->size;
    for (char *at = prompt->text; (at = memmem(at, end - at, TAG, strlen(TAG))); at++) tag = at;
    if (!tag) return FAIL(error, "the chat template leaves out the last message, so it cannot be continued");
    if (tag[strlen(TAG)] != ' ')
        while (tag > prompt->text && isspace((unsigned char)tag[-1])) tag--;
    *tag = '\0', prompt->size = tag - prompt->text;
    return true;
}

bool messages_render(Request *request, const Model *model, Conversation conversation, bool continues, int most_tokens,
                     Refusal *refusal) {
    const Tokenizer *tokenizer = model_tokenizer(model, request->adapter);
    if (!check_conversation(conversation, model->context, refusal)) return false;
    json_t *given = continues ? with_tag(conversation.messages) : json_incref((json_t *)conversation.messages);
    if (!given) return FAIL(&refusal->error, "out of memory");
    conversation.messages = given, conversation.refuses_non_text = conversation.adapts_tools = true;
    JinjaOutput prompt = {0};
    json_t *messages = render_as_taken(request->format, conversation, &prompt, &refusal->error);
    conversation.messages = messages;
    bool ok = messages && (!continues || cut_at_tag(&prompt, &refusal->error)) &&
              prompt_tokenize(request->format, tokenizer, &prompt, most_tokens, &request->prompt, &refusal->error);
    if (ok && request->prompt.count <= (size_t)model->context) {
        request->turn_end = prompt_turn_end(request->format, tokenizer, conversation, &prompt, request->prompt.count);
        request->opens_reasoning = reply_opens_reasoning(request->format, prompt.text, prompt.size);
    }
    json_decref(given), json_decref(messages), free(prompt.text);
    return ok;
}
