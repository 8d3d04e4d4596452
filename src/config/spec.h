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
    size_t size;
    bool (*parse)(const struct option_spec *spec, struct slice text, void *field,
                  struct problem *problem);
    void (*write)(const void *field, struct buffer *out); /* As JSON. */
    bool (*is_same)(const void *left, const void *right); /* If NULL, memcmp compares. */
    void (*release)(void *field);                         /* NULL if the field owns nothing. */
};

extern const struct option_kind option_kind_toggle, option_kind_integer, option_kind_number,
    option_kind_size, option_kind_seconds, option_kind_text, option_kind_choice, option_kind_list,
    option_kind_words, option_kind_routes;

struct option_spec {
    const struct option_kind *kind;
    size_t offset;
    const char *flag;
    const char *initial;
    const char *help;
    const char *alias;
    const char *stack_default;
    const char *choices;
    const char *lacking_choice;
    const char *policies;
    const char *environment;
    char joiner;
    bool is_url;
    bool may_have_rank;
    bool is_secret;
    bool is_guard;
    bool needs_restart;
    bool may_be_bare;
    bool is_idle;
    bool is_lacking;
    bool is_common;
    unsigned memory_percent;
    double minimum;
    double maximum; /* Zero means the kind's own limit. */
};

#define OPTION_SPEC(type, kind_name, field, flag_name, initial_value, ...) \
    {&option_kind_##kind_name, offsetof(type, field), flag_name, initial_value, __VA_ARGS__},

extern const struct option_spec option_specs[OPTION_COUNT];

/* How many characters must be changed, added or dropped to make one of the other. */
size_t option_name_distance(struct slice typed, struct slice flag);

/* Append one row, for a terminal and as Markdown. */
void option_write_help(struct buffer *out, const struct option_spec *spec);
void option_describe(struct buffer *out, const struct option_spec *spec);

static inline void *option_field(const struct options *options, enum option option)
{
    return (char *)options + option_specs[option].offset;
}

/* values.c */

/* `options` is the struct that holds the row's field: the router's, or a subcommand's. */
bool option_parse(const struct option_spec *spec, struct slice text, void *options,
                  struct problem *problem);

/* Sets the option from text, or for a list of words adds to it. */
bool option_assign(struct options *options, enum option option, struct slice text,
                   struct problem *problem);

/* Adds to a list or to words, where option_assign would replace a list. */
bool option_append(struct options *options, enum option option, struct slice text,
                   struct problem *problem);

bool option_is_same(const struct options *left, const struct options *right, enum option option);

/* Swaps the option's values, and whether each was given. */
void option_swap(struct options *left, struct options *right, enum option option);

void option_release(struct options *options, enum option option);

/* Leaves the option as if it had not been given and had no default. */
void option_unset(struct options *options, enum option option);

bool toggle_read(struct slice text, bool *value);

/* model_routes.c. On failure, `line` is that of the fault. */

struct node;
bool model_routes_read(struct model_routes *routes, const struct node *list, size_t *line,
                       struct problem *problem);

/* names.c */

/* A flag may be abbreviated, and a key may have underscores. `name` gets the table's spelling. */
bool option_find_flag(struct slice name, enum option *option, struct problem *problem);
bool option_find_key(const char *key, enum option *option, const char **name,
                     struct problem *problem);

/* file.c */

/*
 * Like options_read_file, but takes what it can and passes over every fault. False means that an
 * option may be missing only because the file, or one of its keys, could not be understood.
 */
bool options_salvage_file(struct options *options);

/* origins.c */

void option_write_key(struct buffer *out, const char *flag);

/* Replaces flags in the message by their keys or variables. Returns the first key's line, or 0. */
size_t options_rename_flags(const struct options *options, struct problem *problem);

/* The steps of options_complete, from defaults.c, foreign.c and derived.c */

bool option_fill_default(struct options *options, enum option option, struct problem *problem);
bool options_fill_defaults(struct options *options, struct problem *problem);
bool options_fill_split_key(struct options *options, struct problem *problem);
bool options_check_foreign(struct options *options, struct problem *problem);
void options_derive(struct options *options);

void options_notice(struct options *options, const char *format, ...) PRINTF_LIKE(2);
