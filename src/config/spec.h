/* A row of the option table, and how its values are read. Private to this folder. */
#pragma once

#include "config/options.h"

enum option_arity {
    TAKES_NOTHING,
    TAKES_ONE,
    TAKES_MANY,
};

struct option_spec;

struct option_kind {
    enum option_arity arity;
    const char *placeholder;
    bool (*parse)(const struct option_spec *spec, struct slice text, void *field,
                  struct problem *problem);
    void (*release)(void *field); /* NULL if the field owns nothing. */
};

extern const struct option_kind option_kind_toggle, option_kind_integer, option_kind_number,
    option_kind_size, option_kind_seconds, option_kind_text, option_kind_choice, option_kind_list,
    option_kind_words;

struct option_spec {
    const struct option_kind *kind;
    size_t offset;
    const char *flag;
    const char *initial;
    const char *help;
    const char *alias;
    const char *stack_default;
    const char *choices;
    const char *environment;
    bool is_url;
    bool is_secret;
    bool needs_restart;
    double minimum;
    double maximum; /* Zero means the kind's own limit. */
};

extern const struct option_spec option_specs[OPTION_COUNT];

/* Append one row, for a terminal and as Markdown. */
void option_write_help(struct buffer *out, const struct option_spec *spec);
void option_describe(struct buffer *out, const struct option_spec *spec);

/* Sets the option from text, or for a list of words adds to it. */
bool option_assign(struct options *options, enum option option, struct slice text,
                   struct problem *problem);
