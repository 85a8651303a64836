#include "compiler/spec/yaml_tree.h"

#include <ctype.h>
#include <yaml.h>

#include "compiler/base/text.h"
#include "runtime/base/numbers.h"

// Aliases multiply what a file holds, so there is a limit on its size with each of them written out.
enum { MAX_DEPTH = 32, MAX_EXPANDED_BYTES = 1 << 20, NODE_BYTES = 64 };

typedef struct Anchor {
    const char *name;
    Yaml *node;
    size_t expanded_bytes;
} Anchor;

typedef struct Reader {
    Arena *arena;
    const SourceFile *file;
    LIST(size_t) characters; // where each starts, and then where the file ends
    LIST(size_t) lines;      // the first character of each
    LIST(Anchor) anchors;
    size_t expanded_bytes;
    yaml_parser_t parser;
    yaml_event_t event; // the one being looked at
} Reader;

// libyaml counts columns in characters, and takes three characters beyond ASCII for line breaks.
static void index_characters(Reader *reader) {
    static const char *const breaks[] = {"\n", "\xc2\x85", "\u2028", "\u2029"};
    PUSH(reader->arena, reader->lines, 0);
    for (size_t offset = 0; offset <= reader->file->size; offset++) {
        const char *here = reader->file->text + offset;
        if ((*here & 0xc0) != 0x80) PUSH(reader->arena, reader->characters, offset);
        for (size_t i = 0; i < COUNT_OF(breaks); i++)
            if (text_starts_with(here, breaks[i])) PUSH(reader->arena, reader->lines, reader->characters.count);
    }
}

static Location locate(const Reader *reader, yaml_mark_t mark) {
    size_t last = reader->characters.count - 1;
    size_t character = mark.line < (size_t)reader->lines.count ? reader->lines.items[mark.line] + mark.column : last;
    return (Location){reader->file, reader->characters.items[min_of(character, last)], NULL};
}

static void count_bytes(Reader *reader, size_t bytes) {
    reader->expanded_bytes += bytes;
    if (reader->expanded_bytes > MAX_EXPANDED_BYTES)
        fatal_at(locate(reader, reader->event.start_mark), "the spec is too large here, with its aliases written out");
}

static void advance(Reader *reader) {
    yaml_event_delete(&reader->event);
    yaml_parser_t *parser = &reader->parser;
    if (yaml_parser_parse(parser, &reader->event)) return;
    Location location = parser->error == YAML_READER_ERROR ? (Location){reader->file, parser->problem_offset, NULL}
                                                           : locate(reader, parser->problem_mark);
    const char *hint = strstr(reader->file->text, "\n\t")     ? "; note that a tab of indentation counts as one space"
                       : strstr(reader->file->text, "\u00a0") ? "; note that the file holds no-break spaces (U+00A0)"
                                                              : "";
    fatal_at(location, "invalid YAML: %s%s%s%s", parser->problem ? parser->problem : "out of memory",
             parser->context ? " " : "", parser->context ? parser->context : "", hint);
}

// YAML drops indentation, quotes and line breaks from a scalar but keeps the order of what remains, so each visible
// byte of the value is the next equal byte of the file.
static Snippet read_scalar(Reader *reader) {
    const yaml_event_t *event = &reader->event;
    const char *source = reader->file->text, *value = (const char *)event->data.scalar.value;
    size_t length = event->data.scalar.length, *offsets = NEW_ARRAY(reader->arena, size_t, length + 1);
    size_t next = locate(reader, event->start_mark).offset, end = locate(reader, event->end_mark).offset;
    if (strlen(value) != length) fatal_at(locate(reader, event->start_mark), "this text holds a zero byte");
    count_bytes(reader, length);
    yaml_scalar_style_t style = event->data.scalar.style;
    if (event->data.scalar.anchor) next += 1 + strlen((const char *)event->data.scalar.anchor);
    if (style == YAML_LITERAL_SCALAR_STYLE || style == YAML_FOLDED_SCALAR_STYLE) next += strcspn(source + next, "\n");
    for (size_t i = 0; i <= length; i++) {
        bool visible = i < length && !isspace((unsigned char)value[i]);
        while (visible && next < end && source[next] != value[i]) {
            bool escape = style == YAML_DOUBLE_QUOTED_SCALAR_STYLE && source[next] == '\\';
            next += escape && isalpha((unsigned char)source[next + 1]) ? 2 : 1;
        }
        offsets[i] = next;
        next += visible && next < end;
    }
    return (Snippet){arena_copy(reader->arena, value, length), length, reader->file, offsets};
}

static Yaml *read_alias(Reader *reader) {
    const char *name = (const char *)reader->event.data.alias.anchor;
    for (int i = reader->anchors.count; i-- > 0;) {
        const Anchor *anchor = &reader->anchors.items[i];
        if (!text_equal(anchor->name, name)) continue;
        count_bytes(reader, anchor->expanded_bytes);
        return arena_copy(reader->arena, anchor->node, sizeof(Yaml));
    }
    fatal_at(locate(reader, reader->event.start_mark), "no anchor named '%s' ends before this alias", name);
}

static Yaml *read_node(Reader *reader, int depth);

static const Yaml *find_key(YamlList keys, const char *name) {
    FOR_EACH (key, keys)
        if (text_equal(key->scalar.text, name)) return key;
    return NULL;
}

// The value of a merge key is a mapping or a list of them. A key that is already there stays.
static void merge(Arena *arena, YamlList *keys, Yaml *value) {
    YamlList sources = value->kind == YAML_TREE_SEQUENCE ? value->items : (YamlList){&value, 1, 1};
    FOR_EACH (source, sources) {
        YamlList more = yaml_tree_keys(source, "what '<<' merges");
        FOR_EACH (key, more)
            if (!find_key(*keys, key->scalar.text)) PUSH(arena, *keys, key);
    }
}

static void read_mapping(Reader *reader, Yaml *mapping, int depth) {
    YamlList given = {0};
    for (advance(reader); reader->event.type != YAML_MAPPING_END_EVENT; advance(reader)) {
        Yaml *key = read_node(reader, depth + 1);
        const char *name = yaml_tree_text(key, "a key");
        const Yaml *earlier = find_key(given, name);
        if (earlier)
            fatal_at(key->location, "'%s' was already given on line %d", name, location_line(earlier->location));
        advance(reader);
        key->value = read_node(reader, depth + 1);
        PUSH(reader->arena, given, key);
        if (!text_equal(name, "<<")) PUSH(reader->arena, mapping->items, key);
    }
    const Yaml *merged = find_key(given, "<<");
    if (merged) merge(reader->arena, &mapping->items, merged->value);
}

// Reads the node that the current event opens, and stops on its last event.
static Yaml *read_node(Reader *reader, int depth) {
    const yaml_event_t *event = &reader->event;
    if (event->type == YAML_ALIAS_EVENT) return read_alias(reader);
    Yaml *node = NEW(reader->arena, Yaml, .location = locate(reader, event->start_mark));
    if (depth > MAX_DEPTH) fatal_at(node->location, "this YAML nests more than %d deep", MAX_DEPTH);
#define PROPERTY(name)                                                                                                 \
    (const char *)(event->type == YAML_SCALAR_EVENT           ? event->data.scalar.name                                \
                   : event->type == YAML_SEQUENCE_START_EVENT ? event->data.sequence_start.name                        \
                                                              : event->data.mapping_start.name)
    if (PROPERTY(tag)) fatal_at(node->location, "YAML tags are not supported");
    const char *name = PROPERTY(anchor) ? arena_format(reader->arena, "%s", PROPERTY(anchor)) : NULL;
#undef PROPERTY
    size_t bytes_before = reader->expanded_bytes;
    count_bytes(reader, NODE_BYTES);
    if (event->type == YAML_SCALAR_EVENT) {
        node->scalar = read_scalar(reader);
        node->quoted = event->data.scalar.style != YAML_PLAIN_SCALAR_STYLE;
    } else if (event->type == YAML_SEQUENCE_START_EVENT) {
        node->kind = YAML_TREE_SEQUENCE;
        for (advance(reader); event->type != YAML_SEQUENCE_END_EVENT; advance(reader))
            PUSH(reader->arena, node->items, read_node(reader, depth + 1));
    } else {
        node->kind = YAML_TREE_MAPPING;
        read_mapping(reader, node, depth);
    }
    if (name) PUSH(reader->arena, reader->anchors, {name, node, reader->expanded_bytes - bytes_before});
    return node;
}

// YAML forbids tabs as indentation, but editors write them. One space for each keeps every place where it was.
static const char *indented_with_spaces(Arena *arena, const SourceFile *file) {
    char *text = arena_copy(arena, file->text, file->size);
    for (char *line = text; *line; line += *line == '\n') {
        memset(line, ' ', strspn(line, "\t"));
        line += strcspn(line, "\n");
    }
    return text;
}

Yaml *yaml_tree_parse(Arena *arena, const SourceFile *file) {
    Reader reader = {.arena = arena, .file = file};
    index_characters(&reader);
    if (!yaml_parser_initialize(&reader.parser)) fatal("out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)indented_with_spaces(arena, file), file->size);
    yaml_parser_set_encoding(&reader.parser, YAML_UTF8_ENCODING);

    Yaml *root = NULL;
    for (advance(&reader); reader.event.type != YAML_STREAM_END_EVENT; advance(&reader)) {
        if (reader.event.type != YAML_DOCUMENT_START_EVENT) continue;
        if (root)
            fatal_at(locate(&reader, reader.event.start_mark), "a spec is one YAML document; this starts another");
        advance(&reader);
        root = read_node(&reader, 0);
    }
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return root ? root : NEW(arena, Yaml, .kind = YAML_TREE_MAPPING, .location = {file, 0, NULL});
}

static void expect(const Yaml *node, YamlKind kind, const char *what) {
    static const char *const names[] = {"a single value", "a list", "a mapping"};
    if (node->kind != kind) fatal_at(node->location, "%s must be %s, not %s", what, names[kind], names[node->kind]);
}

static bool is_blank(const Yaml *node) {
    return node->kind == YAML_TREE_SCALAR && !node->scalar.length;
}

const char *yaml_tree_text(const Yaml *node, const char *what) {
    expect(node, YAML_TREE_SCALAR, what);
    if (is_blank(node)) fatal_at(node->location, "%s has no value", what);
    return node->scalar.text;
}

YamlList yaml_tree_keys(const Yaml *node, const char *what) {
    if (!is_blank(node)) expect(node, YAML_TREE_MAPPING, what);
    return node->items;
}

YamlList yaml_tree_scalars(Arena *arena, Yaml *node, const char *what) {
    YamlList items = node->items;
    if (node->kind == YAML_TREE_MAPPING) expect(node, YAML_TREE_SCALAR, what);
    if (node->kind == YAML_TREE_SCALAR && (node->quoted || !is_blank(node))) PUSH(arena, items, node);
    FOR_EACH (item, items)
        if (!item->quoted) yaml_tree_text(item, what);
    return items;
}

Expr *yaml_tree_expression(Arena *arena, const Yaml *node, const char *what) {
    if (node->kind != YAML_TREE_SCALAR)
        fatal_at(node->location, "YAML reads this as its own list or mapping; put '|' and a line break before it");
    yaml_tree_text(node, what);
    return syntax_parse(arena, &node->scalar);
}
