/* Shell completion scripts, from the option tables. */
#pragma once

#include "config/options.h"

struct option_table {
    const struct option_spec *specs;
    size_t count;
};

struct subcommand {
    const char *name;
    int (*run)(int count, const char *const *arguments);

    /* Its arguments, two or more spaces, and its purpose. Flags and a|b choices are completed. */
    const char *usage;

    const char *details; /* Wrapped lines, for its own --help. */

    bool takes_router_flags;
    const struct option_table *own_flags; /* May be NULL. */
    bool takes_topic;                     /* A topic of help, or a subcommand's name. */
};

/* The two halves of its usage. */
struct slice subcommand_arguments(const struct subcommand *command);
struct slice subcommand_purpose(const struct subcommand *command);

struct completion {
    const struct subcommand *commands;
    size_t command_count;
    struct slice policies; /* Separated by commas. */
};

/* Appends the script. False means that `shell` is not bash, zsh or fish. */
bool completion_write(const struct completion *completion, struct slice shell, struct buffer *out);
