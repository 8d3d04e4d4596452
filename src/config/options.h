/*
 * The router's settings. A reload replaces the changed ones in place, while the workers are paused,
 * and frees their old strings. So read a field when it is needed, and copy any string that is kept
 * past one turn of the loop, unless its row needs a restart.
 */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"
#include "config/table.h"

struct strings {
    char **items;
    size_t count;
};

typedef bool option_toggle;
typedef int64_t option_integer;
typedef size_t option_size;
typedef double option_number;
typedef double option_seconds;
typedef char *option_text;
typedef char *option_choice;
typedef struct strings option_list;  /* One argument, split at commas. */
typedef struct strings option_words; /* Any number of arguments; the flag may be repeated. */

#define NO_SECTION(title)

enum option {
#define AS_IDENTIFIER(kind, field, ...) OPTION_##field,
    OPTIONS(AS_IDENTIFIER, NO_SECTION)
#undef AS_IDENTIFIER
    OPTION_COUNT,
};

/* Whose defaults and route shapes apply where the two replaced routers differ. */
enum dialect {
    DIALECT_VLLM_ROUTER,
    DIALECT_PRODUCTION_STACK,
};

/* Where a value came from, if not from a flag or a default. */
struct option_origin {
    const char *name; /* The variable, or the flag as the file's key spells it. */
    size_t line;      /* In the file; zero for a variable. */
};

struct options {
#define AS_FIELD(kind, field, ...) option_##kind field;
    OPTIONS(AS_FIELD, NO_SECTION)
#undef AS_FIELD
    bool given[OPTION_COUNT]; /* By a flag or by the file. */
    struct option_origin origins[OPTION_COUNT];
    enum dialect dialect;
    bool split; /* Engines are either prefill or decode engines. */

    struct buffer notices; /* A line for each setting that was accepted but may surprise. */
    uint64_t file_hash;
    bool is_file_blank;
};

/* Start from all zeros. Fails on an unknown flag or a bad value. */
bool options_read_arguments(struct options *options, int count, const char *const *arguments,
                            struct problem *problem);

/* The configuration file, or NULL. */
static inline const char *options_path(const struct options *options)
{
    return options->yaml_path ? options->yaml_path : options->json_path;
}

/* After the arguments, which beat it. Does nothing if they name no file. */
bool options_read_file(struct options *options, struct problem *problem);

/* The same with the file's bytes in hand. */
bool options_read_text(struct options *options, struct slice text, struct problem *problem);

/* Picks the dialect, fills in defaults, and fails if the settings contradict each other. */
bool options_complete(struct options *options, struct problem *problem);

/* Has a problem that speaks of flags name the line and key, or the variable. Returns false. */
bool options_locate(const struct options *options, struct problem *problem);

bool strings_contain(const struct strings *strings, const char *text);

void options_free(struct options *options);

const char *dialect_name(enum dialect dialect);

/* Append the table of options, for a terminal and as Markdown. */
void options_write_help(struct buffer *out);
void options_describe(struct buffer *out);

/* Appends, as YAML, either the options that were set or those left at a default. */
void options_write_settings(const struct options *options, bool wants_defaults, struct buffer *out);

/* Appends the JSON object that production-stack's /health shows of its file. */
void options_write_dynamic_config(const struct options *options, struct buffer *out);
