// The input is a byte of options and then a reply, whose pieces must not depend on how it is cut.
#include "tests/chat/replies.h"

// Between them, these use every part of a syntax. Single quotes stand for double ones.
static const char *const syntaxes[] = {
    "{'reasoning': ['<t>'], 'content': ['</t>', '\\n</t>'], 'call': ['<c>', '\\n<c>'], 'call_end': ['</c>']}",
    "{'call': ['<c>'], 'bare': true, 'call_end': [';']}",
    "{'call': ['[C]', '｜｜', '｜'], 'header': '((?<name>[a-zé]+)\\\\[A])?'}",
    ("{'reasoning': ['<t>'], 'content': ['<e>', '<f>'], 'call': ['<s> '], 'skip': ['<s>', '<e>'], 'bare': true,"
     " 'header': ' ?to=(?<name>[a-z]+)[a-z ]*<m>'}"),
    "{'call': ['<c>'], 'form': '<$name>$arguments</f> </c>', 'argument': '<p $key>\\n$text\\n</p> '}",
    ("{'call': ['<c>'], 'form': '$name($arguments)', 'list': '[$call, $call]', 'argument': '$key=$value', 'separator': "
     "', '}"),
    "{'call': ['<c>'], 'form': '$name{$arguments}', 'argument': '$key:$value', 'separator': ',', 'quote': '｜q｜'}",
    "{'bare': true, 'form': ' to=$name<$name>$arguments</f>', 'argument': ['<$key:s>$text</p>', '<$key:v>$value</p>']}",
};

static ChatFormat *open_format(const char *syntax) {
    char settings[256];
    snprintf(settings, sizeof settings, "{'replies': [%s]}", syntax);
    for (char *quote = settings; (quote = strchr(quote, '\''));) *quote = '"';
    ChatFormat *format = format_from(settings, "");
    if (!format) abort();
    return format;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (!size) return 0;
    ByteView reply = {bytes + 1, size - 1};
    reply.size = utf8_scan(reply).valid_size;
    ChatFormat *format = open_format(syntaxes[(bytes[0] & 3) + (bytes[0] & 16 ? 4 : 0)]);
    ToolSet tools = {.allows_several = !(bytes[0] & 32), .streams = bytes[0] & 64};
    ByteBuffer read[3];
    for (int i = 0; i < 3; i++) {
        read[i] =
            read_in_cuts(reply_reader_new(format, bytes[0] & 4, bytes[0] & 8 ? NULL : &tools), reply, i * i, size);
        if (read[i].size != read[0].size || memcmp(read[i].bytes, read[0].bytes, read[0].size) != 0) abort();
    }
    for (int i = 0; i < 3; i++) free(read[i].bytes);
    chat_format_close(format);
    return 0;
}
