/* A YAML or JSON file as a tree that knows its line numbers. Every scalar is kept as text. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"

#define DOCUMENT_BYTES_MAX (4 * MIB)

enum {
    DOCUMENT_NODES_MAX = 1 << 19, /* Counting what an alias stands for each time that it is used. */
    DOCUMENT_KEYS_MAX = 4096,     /* In one map. */
    DOCUMENT_DEPTH_MAX = 32
};

enum node_kind {
    NODE_NULL,
    NODE_TEXT,
    NODE_LIST,
    NODE_MAP,
};

struct node {
    enum node_kind kind;
    size_t line;      /* Counted from 1. A map's member has the line of its key. */
    const char *key;  /* NULL unless it is in a map. */
    const char *text; /* NULL unless it is NODE_TEXT. */

    /* A list's items or a map's members, in the file's order. No key comes twice. */
    const struct node *first;
    const struct node *next;
};

#define NODE_EACH(child, parent) \
    for (const struct node *child = (parent)->first; child; child = child->next)

/* What becomes of ${NAME} in a key or a value. */
enum document_variables {
    VARIABLES_KEPT,
    VARIABLES_EXPANDED,
    VARIABLES_EXPANDED_IF_SET, /* A reference that is unset or malformed is left out. */
};

/* A document owns its nodes. It starts as all zeros, except for `variables`. */
struct document {
    enum document_variables variables;
    const struct node *root; /* NODE_NULL if the file says nothing. */
    struct allocation *latest;
};

/* Call document_free whatever the result. A problem begins with the file's name and the line. */
bool document_load(struct document *document, const char *path, struct problem *problem);
void document_free(struct document *document);

/*
 * The two halves of document_load. `name` is only for messages. If the file cannot be opened, errno
 * says why.
 */
bool document_read_file(const char *path, struct buffer *bytes, struct problem *problem);
bool document_parse(struct document *document, struct slice bytes, const char *name,
                    struct problem *problem);

/* Just after reading: whether the process, and not the file, was short of something. */
bool document_was_starved(const struct buffer *bytes);

/* Appends a file that may not parse, without its comments and with its variables expanded. */
void document_strip(struct slice bytes, struct buffer *text);

/* A map's member, or NULL. */
const struct node *node_find(const struct node *map, const char *key);

/*
 * Fails unless the node is a map whose keys are all among `keys`, which has a comma between each
 * two. `line` is then that of the fault.
 */
bool node_check_keys(const struct node *map, const char *keys, size_t *line,
                     struct problem *problem);

/* Puts "NAME, line N: " before the problem's message. Always returns false. */
bool problem_locate(struct problem *problem, const char *name, size_t line);
