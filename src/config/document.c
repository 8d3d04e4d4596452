/* JSON is valid YAML, so the YAML parser reads both, and reports the line of each value. */
#include "config/document.h"

#include "config/variables.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <yaml.h>

enum {
    ANCHORS_MAX = 256
};

struct allocation {
    struct allocation *earlier;
    max_align_t memory[];
};

struct anchor {
    const char *name;
    const struct node *node;
    size_t node_count;
};

struct reader {
    struct document *document;
    struct problem *problem;
    struct slice bytes;
    yaml_parser_t parser;
    yaml_event_t event;
    size_t line;
    size_t node_count;
    struct buffer expanded; /* Every scalar that had a variable, so that their total is bounded. */
    struct anchor anchors[ANCHORS_MAX];
    size_t anchor_count;
};

static void *allocate(struct reader *reader, size_t size)
{
    struct allocation *allocation = calloc(1, sizeof *allocation + size);
    if (!allocation) {
        problem_set(reader->problem, "out of memory");
        return NULL;
    }
    allocation->earlier = reader->document->latest;
    reader->document->latest = allocation;
    return allocation->memory;
}

static const char *keep(struct reader *reader, const yaml_char_t *text)
{
    size_t size = strlen((const char *)text) + 1;
    char *copy = allocate(reader, size);
    return copy ? memcpy(copy, text, size) : NULL;
}

static bool refuse_syntax(struct reader *reader)
{
    const yaml_parser_t *parser = &reader->parser;
    if (!parser->problem)
        return problem_set(reader->problem, "out of memory");

    if (parser->error == YAML_READER_ERROR) {
        struct slice before = slice_first(reader->bytes, parser->problem_offset);
        for (reader->line = 0; before.data; reader->line++)
            slice_cut(&before, '\n');
        return problem_set(reader->problem, "%s; save the file as UTF-8", parser->problem);
    }

    reader->line = parser->problem_mark.line + 1;
    if (!parser->context)
        return problem_set(reader->problem, "%s", parser->problem);
    bool is_tab = parser->buffer.pointer < parser->buffer.last && *parser->buffer.pointer == '\t';
    return problem_set(reader->problem, "%s %s from line %zu%s", parser->problem, parser->context,
                       parser->context_mark.line + 1,
                       is_tab ? "; indent with spaces, not tabs" : "");
}

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return refuse_syntax(reader);
    reader->line = reader->event.start_mark.line + 1;
    return true;
}

/* Variables are expanded after parsing, so that their values are never read as YAML syntax. */
static const char *keep_expanded(struct reader *reader, struct slice text)
{
    struct buffer *expanded = &reader->expanded;
    size_t start = expanded->length;
    if (!variables_expand(text, expanded, reader->problem) &&
        reader->document->variables == VARIABLES_EXPANDED)
        return NULL;

    buffer_append_byte(expanded, '\0');
    if (!expanded->failed)
        return keep(reader, (const yaml_char_t *)expanded->data + start);
    problem_set(reader->problem, "out of memory");
    return NULL;
}

static bool read_scalar(struct reader *reader, struct node *node)
{
    const yaml_event_t *event = &reader->event;
    struct slice text = {(const char *)event->data.scalar.value, event->data.scalar.length};
    if (memchr(text.data, '\0', text.length))
        return problem_set(reader->problem, "a value holds a zero byte");
    if (event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        (text.length == 0 || slice_is(text, "~") || slice_is_caseless(text, "null")))
        return true;

    bool expands = reader->document->variables != VARIABLES_KEPT && slice_find(text, SLICE("${"));
    node->kind = NODE_TEXT;
    node->text = expands ? keep_expanded(reader, text) : keep(reader, event->data.scalar.value);
    return node->text != NULL;
}

/* An alias shares its anchor's children. Only a finished anchor is found, so no cycle can form. */
static bool read_alias(struct reader *reader, struct node *node)
{
    for (size_t i = reader->anchor_count; i-- > 0;) {
        const struct anchor *anchor = &reader->anchors[i];
        if (strcmp(anchor->name, (const char *)reader->event.data.alias.anchor) != 0)
            continue;
        node->kind = anchor->node->kind;
        node->text = anchor->node->text;
        node->first = anchor->node->first;
        reader->node_count += anchor->node_count;
        return true;
    }
    return problem_set(reader->problem, "an alias has no anchor; quote a value that starts with *");
}

static struct node *read_node(struct reader *reader, size_t depth);

/* Leaves the reader at the start of the key's value. */
static const struct node *read_key(struct reader *reader, const struct node *map, size_t depth)
{
    const struct node *key = read_node(reader, depth);
    if (!key)
        return NULL;

    const struct node *earlier = key->text ? node_find(map, key->text) : NULL;
    if (!key->text)
        problem_set(reader->problem, "a key must be text");
    else if (earlier)
        problem_set(reader->problem, "the key '%.100s' is on line %zu too", key->text,
                    earlier->line);
    return key->text && !earlier && advance(reader) ? key : NULL;
}

static bool read_children(struct reader *reader, struct node *parent, size_t depth)
{
    if (depth > DOCUMENT_DEPTH_MAX)
        return problem_set(reader->problem, "it is nested more than %d deep", DOCUMENT_DEPTH_MAX);

    const struct node **tail = &parent->first;
    for (size_t count = 0; advance(reader); count++) {
        yaml_event_type_t type = reader->event.type;
        if (type == YAML_SEQUENCE_END_EVENT || type == YAML_MAPPING_END_EVENT)
            return true;

        const struct node *key = NULL;
        if (parent->kind == NODE_MAP) {
            if (count == DOCUMENT_KEYS_MAX)
                return problem_set(reader->problem, "a map has over %d keys", DOCUMENT_KEYS_MAX);
            key = read_key(reader, parent, depth);
            if (!key)
                return false;
        }

        struct node *child = read_node(reader, depth);
        if (!child)
            return false;
        if (key) {
            child->key = key->text;
            child->line = key->line;
        }
        *tail = child;
        tail = &child->next;
    }
    return false;
}

static bool read_content(struct reader *reader, struct node *node, size_t depth)
{
    if (reader->event.type == YAML_SCALAR_EVENT)
        return read_scalar(reader, node);
    if (reader->event.type == YAML_ALIAS_EVENT)
        return read_alias(reader, node);
    node->kind = reader->event.type == YAML_MAPPING_START_EVENT ? NODE_MAP : NODE_LIST;
    return read_children(reader, node, depth + 1);
}

static const yaml_char_t *anchor_of(const yaml_event_t *event)
{
    if (event->type == YAML_SCALAR_EVENT)
        return event->data.scalar.anchor;
    if (event->type == YAML_SEQUENCE_START_EVENT)
        return event->data.sequence_start.anchor;
    return event->type == YAML_MAPPING_START_EVENT ? event->data.mapping_start.anchor : NULL;
}

/* Reads the value that starts at the current event. NULL means that the problem is set. */
static struct node *read_node(struct reader *reader, size_t depth)
{
    size_t count_before = reader->node_count++;
    const yaml_char_t *anchor = anchor_of(&reader->event);
    const char *name = anchor ? keep(reader, anchor) : NULL;
    struct node *node = allocate(reader, sizeof *node);
    if (!node || (anchor && !name))
        return NULL;

    node->line = reader->line;
    if (!read_content(reader, node, depth))
        return NULL;
    if (reader->node_count > DOCUMENT_NODES_MAX || (name && reader->anchor_count == ANCHORS_MAX)) {
        problem_set(reader->problem, "the file has more than %d values or %d anchors",
                    DOCUMENT_NODES_MAX, ANCHORS_MAX);
        return NULL;
    }
    if (name)
        reader->anchors[reader->anchor_count++] =
            (struct anchor){name, node, reader->node_count - count_before};
    return node;
}

/* Empty documents, such as the one after a final `---`, are skipped. */
static bool read_stream(struct reader *reader)
{
    while (advance(reader)) {
        if (reader->event.type == YAML_STREAM_END_EVENT)
            return true;
        if (reader->event.type != YAML_DOCUMENT_START_EVENT)
            continue;

        const struct node *root = advance(reader) ? read_node(reader, 0) : NULL;
        if (!root)
            return false;
        if (root->kind == NODE_NULL)
            continue;
        reader->line = root->line;
        if (reader->document->root->kind != NODE_NULL)
            return problem_set(reader->problem, "a second document begins here");
        reader->document->root = root;
    }
    return false;
}

bool document_parse(struct document *document, struct slice bytes, const char *name,
                    struct problem *problem)
{
    static const struct node nothing = {.line = 1};
    document->root = &nothing;

    struct reader reader = {.document = document, .problem = problem, .bytes = bytes, .line = 1};
    if (!yaml_parser_initialize(&reader.parser))
        return problem_set(problem, "out of memory");
    yaml_parser_set_input_string(&reader.parser, (const unsigned char *)bytes.data, bytes.length);

    bool parsed = read_stream(&reader);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    buffer_free(&reader.expanded);
    return parsed || problem_locate(problem, name, reader.line);
}

/* Returns the cause of a failure, or NULL. */
static const char *read_all(int descriptor, struct buffer *bytes)
{
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";

    char piece[16384];
    ssize_t length;
    while ((length = read(descriptor, piece, sizeof piece)) > 0) {
        if (bytes->length + (size_t)length > DOCUMENT_BYTES_MAX)
            return "it is larger than 4 MiB";
        buffer_append(bytes, (struct slice){piece, (size_t)length});
    }
    if (length < 0)
        return strerror(errno);
    return bytes->failed ? "out of memory" : NULL;
}

bool document_read_file(const char *path, struct buffer *bytes, struct problem *problem)
{
    /* Opening a pipe would otherwise wait for its writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    int open_error = descriptor < 0 ? errno : 0;
    const char *fault = read_all(descriptor, bytes);
    if (descriptor >= 0)
        close(descriptor);
    if (fault)
        problem_set(problem, "cannot read %s: %s", path, fault);
    errno = open_error;
    return !fault;
}

bool document_was_starved(const struct buffer *bytes)
{
    return errno == EMFILE || errno == ENFILE || errno == ENOMEM || bytes->failed;
}

static struct slice without_comment(struct slice line)
{
    for (size_t i = 0; i < line.length; i++) {
        if (line.data[i] == '#' && (i == 0 || is_white_space(line.data[i - 1])))
            return slice_first(line, i);
    }
    return line;
}

void document_strip(struct slice bytes, struct buffer *text)
{
    /* Without its zero bytes, ASCII that was saved as UTF-16 reads as it should. */
    struct buffer narrowed = {0};
    while (bytes.length > 0)
        buffer_append(&narrowed, slice_cut(&bytes, '\0'));

    struct problem unused;
    for (struct slice rest = buffer_slice(&narrowed); rest.length > 0;) {
        variables_expand(without_comment(slice_cut(&rest, '\n')), text, &unused);
        buffer_append_byte(text, '\n');
    }
    text->failed |= narrowed.failed;
    buffer_free(&narrowed);
}

bool document_load(struct document *document, const char *path, struct problem *problem)
{
    struct buffer bytes = {0};
    bool loaded = document_read_file(path, &bytes, problem) &&
                  document_parse(document, buffer_slice(&bytes), path, problem);
    buffer_free(&bytes);
    return loaded;
}

void document_free(struct document *document)
{
    while (document->latest) {
        struct allocation *allocation = document->latest;
        document->latest = allocation->earlier;
        free(allocation);
    }
    document->root = NULL;
}

const struct node *node_find(const struct node *map, const char *key)
{
    NODE_EACH (member, map) {
        if (member->key && strcmp(member->key, key) == 0)
            return member;
    }
    return NULL;
}

bool node_check_keys(const struct node *map, const char *keys, size_t *line,
                     struct problem *problem)
{
    *line = map->line;
    if (map->kind != NODE_MAP)
        return problem_set(problem, "expected a map, with these keys: %s", keys);

    NODE_EACH (member, map) {
        struct slice rest = slice_of(keys);
        bool known = false;
        while (rest.data && !known)
            known = slice_is(slice_trim(slice_cut(&rest, ',')), member->key);
        *line = member->line;
        if (!known)
            return problem_set(problem, "unknown key '%s'; the keys here are: %s", member->key,
                               keys);
    }
    return true;
}

bool problem_locate(struct problem *problem, const char *name, size_t line)
{
    return problem_set(problem, "%s, line %zu: %s", name, line, problem->message);
}
