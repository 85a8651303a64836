// Jansson checks the JSON, but arguments go out as the model wrote them: written again, 0.1 would have 17 digits.
#include "runtime/text/chat/calls.h"

static bool is_among(uint8_t byte, const char *bytes) {
    return byte && strchr(bytes, byte);
}

// Stops after the closing bracket, or before a character that JSON cannot have there.
static ScanResult json_scan_more(JsonScan *scan, ByteView text) {
    for (; scan->size < text.size; scan->size++) {
        uint8_t byte = text.bytes[scan->size];
        if (scan->in_string) {
            if (byte < ' ') return SCAN_BROKEN;
            scan->in_string = byte != '"' || scan->escaped;
            scan->escaped = byte == '\\' && !scan->escaped;
        } else if (byte == '"') scan->in_string = true;
        else if (byte == '{' || byte == '[') scan->depth++;
        else if (byte == '}' || byte == ']') {
            if (--scan->depth == 0) return scan->size++, SCAN_CLOSED;
        } else if (!is_among(byte, " \t\r\n,:+-.0123456789E"
                                   "true"
                                   "false"
                                   "null"))
            return SCAN_BROKEN;
    }
    return SCAN_UNFINISHED;
}

static json_t *load(ByteView text) {
    size_t flags = JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL; // so integers may have any size
    return text.size ? json_loadb((const char *)text.bytes, text.size, flags, NULL) : NULL;
}

static bool is_json_of(ByteView text, json_type type) {
    json_t *value = load(text);
    bool fits = value && json_typeof(value) == type;
    json_decref(value);
    return fits;
}

bool json_is_object_text(ByteView text) {
    return is_json_of(text, JSON_OBJECT);
}

// Takes the next key or value from `inside`, which lies between the brackets of valid JSON. Empty at the end.
static ByteView take_item(ByteView *inside) {
    static const char between[] = " \t\r\n,:";
    while (inside->size && is_among(*inside->bytes, between)) *inside = bytes_between(*inside, 1, inside->size);
    JsonScan scan = {0};
    while (scan.size < inside->size && (scan.in_string || scan.depth || !is_among(inside->bytes[scan.size], between)))
        json_scan_more(&scan, bytes_between(*inside, 0, scan.size + 1));
    ByteView item = bytes_between(*inside, 0, scan.size);
    *inside = bytes_between(*inside, scan.size, inside->size);
    return item;
}

// Empty if there is none. `key` has its quotes, so only the whole of a key can start with it.
static ByteView member(ByteView object, ByteView key) {
    ByteView inside = bytes_between(object, 1, object.size - 1), found = {0};
    for (ByteView name; (name = take_item(&inside)).size;) {
        ByteView value = take_item(&inside);
        if (bytes_start_with(name, key)) found = value;
    }
    return found;
}

// NULL unless the object has one that a tool could have. The caller owns it.
static json_t *name_in(ByteView object) {
    json_t *name = load(member(object, BYTES_OF("\"name\"")));
    if (json_string_length(name) && strlen(json_string_value(name)) == json_string_length(name)) return name;
    json_decref(name);
    return NULL;
}

typedef struct Receiver {
    ReplySink *sink; // without one, calls are only checked
    void *context;
} Receiver;

static void pass_on(Receiver receiver, const char *name, ByteView arguments) {
    if (receiver.sink && arguments.size)
        receiver.sink(receiver.context, (ReplyPiece){REPLY_CALL, (const char *)arguments.bytes, arguments.size, name});
}

// Whole calls

static bool deliver(const char *name, ByteView arguments, Receiver receiver) {
    return json_is_object_text(arguments) && (pass_on(receiver, name, arguments), true);
}

static bool deliver_object(const JsonCalls *calls, ByteView object, Receiver receiver) {
    if (*object.bytes != '{') return false;
    ByteView arguments = member(object, BYTES_OF("\"arguments\""));
    if (!arguments.size) arguments = member(object, BYTES_OF("\"parameters\""));
    if (!arguments.size && !calls->needs_arguments) arguments = BYTES_OF("{}");

    // Some models write the arguments as a string, as OpenAI's API does.
    json_t *quoted = arguments.size && *arguments.bytes == '"' ? load(arguments) : NULL;
    if (quoted) arguments = (ByteView){(const uint8_t *)json_string_value(quoted), json_string_length(quoted)};
    json_t *name = name_in(object);
    bool delivered = name && deliver(json_string_value(name), arguments, receiver);
    json_decref(name);
    json_decref(quoted);
    return delivered;
}

static bool deliver_list(const JsonCalls *calls, ByteView list, Receiver receiver) {
    ByteView inside = bytes_between(list, 1, list.size - 1);
    bool any = false;
    for (ByteView item; (item = take_item(&inside)).size; any = true)
        if (!deliver_object(calls, item, any && !calls->tools->allows_several ? (Receiver){0} : receiver)) return false;
    return any;
}

static bool deliver_all(const JsonCalls *calls, ByteView json, Receiver receiver) {
    if (calls->name) return deliver(calls->name, json, receiver);
    if (*json.bytes == '{') return json_is_object_text(json) && deliver_object(calls, json, receiver);
    return is_json_of(json, JSON_ARRAY) && deliver_list(calls, json, (Receiver){0}) &&
           deliver_list(calls, json, receiver);
}

// Streams. Arguments stream if they are an object that comes after the name, and otherwise wait for their call's end.

// `start` is an object up to the first bracket inside it.
static bool begin_streaming(ByteView start, Receiver receiver) {
    ByteView inside = bytes_between(start, 1, start.size - 1), last = {0};
    for (ByteView item; (item = take_item(&inside)).size;) last = item;
    bool is_arguments =
        bytes_start_with(last, BYTES_OF("\"arguments\"")) || bytes_start_with(last, BYTES_OF("\"parameters\""));
    json_t *name = is_arguments ? name_in(start) : NULL;
    if (name) pass_on(receiver, json_string_value(name), BYTES_OF("{"));
    json_decref(name);
    return name;
}

static void pass_arguments(JsonCalls *calls, ByteView json, Receiver receiver) {
    if (calls->arguments != ARGUMENTS_STREAMING) return;
    pass_on(receiver, NULL, bytes_between(json, calls->passed, calls->scan.size));
    calls->passed = calls->scan.size;
}

// After a bracket. `level` is 1 just inside a call's object, and 2 just inside its arguments.
static void stream_opening(JsonCalls *calls, ByteView json, size_t level, Receiver receiver) {
    size_t end = calls->scan.size;
    if (level == 1) calls->object_start = end - 1, calls->arguments = ARGUMENTS_AHEAD;
    if (level != 2 || calls->arguments != ARGUMENTS_AHEAD) return;
    bool streams =
        json.bytes[end - 1] == '{' && (calls->name ? pass_on(receiver, calls->name, BYTES_OF("{")),
                                       true : begin_streaming(bytes_between(json, calls->object_start, end), receiver));
    calls->arguments = streams ? ARGUMENTS_STREAMING : ARGUMENTS_WAIT;
    if (streams) calls->passed = end;
}

// After the bracket that closes such a level.
static ScanResult stream_closing(JsonCalls *calls, ByteView json, size_t level, Receiver receiver) {
    if (level == 2 && calls->arguments == ARGUMENTS_STREAMING)
        pass_arguments(calls, json, receiver), calls->arguments = ARGUMENTS_STREAMED;
    if (level == 1) {
        ByteView object = bytes_between(json, calls->object_start, calls->scan.size);
        if (calls->arguments != ARGUMENTS_STREAMED &&
            !(json_is_object_text(object) && deliver_object(calls, object, receiver)))
            return SCAN_BROKEN;
    }
    if (level <= 1 && (level || calls->passed)) calls->passed = calls->scan.size;
    return !calls->scan.depth || (level == 1 && !calls->tools->allows_several) ? SCAN_CLOSED : SCAN_UNFINISHED;
}

static ScanResult stream(JsonCalls *calls, ByteView json, Receiver receiver) {
    JsonScan *scan = &calls->scan;
    int outside = calls->name ? -1 : *json.bytes == '['; // the levels around a call's object
    ScanResult result = SCAN_UNFINISHED;
    while (result == SCAN_UNFINISHED && scan->size < json.size) {
        size_t depth = scan->depth;
        result = json_scan_more(scan, bytes_between(json, 0, scan->size + 1));
        if (scan->depth > depth) stream_opening(calls, json, scan->depth - outside, receiver);
        if (scan->depth < depth) result = stream_closing(calls, json, depth - outside, receiver);
    }
    pass_arguments(calls, json, receiver);
    return result;
}

ScanResult json_calls_read(JsonCalls *calls, ByteView json, ReplySink *sink, void *context) {
    if (calls->tools->streams) return stream(calls, json, (Receiver){sink, context});
    ScanResult result = json_scan_more(&calls->scan, json);
    if (result == SCAN_CLOSED &&
        deliver_all(calls, bytes_between(json, 0, calls->scan.size), (Receiver){sink, context}))
        calls->passed = calls->scan.size;
    return result;
}
