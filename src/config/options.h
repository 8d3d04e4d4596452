/* The router's settings. They are complete before any thread starts, and then only read. */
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

struct options {
#define AS_FIELD(kind, field, ...) option_##kind field;
    OPTIONS(AS_FIELD, NO_SECTION)
#undef AS_FIELD
    bool given[OPTION_COUNT];
    enum dialect dialect;
    bool split; /* Engines are either prefill or decode engines. */
};

/* Start from all zeros. Fails on an unknown flag or a bad value. */
bool options_read_arguments(struct options *options, int count, const char *const *arguments,
                            struct problem *problem);

/* Picks the dialect, fills in defaults, and fails if the settings contradict each other. */
bool options_complete(struct options *options, struct problem *problem);

bool strings_contain(const struct strings *strings, const char *text);

void options_free(struct options *options);

const char *dialect_name(enum dialect dialect);

/* Append the table of options, for a terminal and as Markdown. */
void options_write_help(struct buffer *out);
void options_describe(struct buffer *out);
