/* The option table as text for people. */
#include "config/spec.h"

enum {
    HELP_INDENT = 6,
    HELP_COLUMNS = 80
};

/* The table in order, where a row is a section's title or else an option. */
static const struct {
    const char *title;
    enum option option;
} rows[] = {
#define AS_OPTION_ROW(kind, field, ...) {NULL, OPTION_##field},
#define AS_TITLE_ROW(title) {title, OPTION_COUNT},
    OPTIONS(AS_OPTION_ROW, AS_TITLE_ROW)};

static void write_flag(struct buffer *out, const struct option_spec *spec)
{
    buffer_printf(out, "--%s", spec->flag);
    if (spec->alias)
        buffer_printf(out, ", --%s", spec->alias);
    buffer_append_text(out, spec->kind->placeholder);
}

static void write_meaning(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_text(out, spec->help);
    if (spec->choices) {
        buffer_append_text(out, " One of:");
        for (struct slice rest = slice_of(spec->choices); rest.data;) {
            struct slice choice = slice_cut(&rest, ',');
            buffer_printf(out, " %.*s%c", SLICE_PRINT(choice), rest.data ? ',' : '.');
        }
    }
    if (spec->lacking_choice)
        buffer_printf(out, " kvroute lacks %s.", spec->lacking_choice);
    if (spec->environment)
        buffer_printf(out, " Also read from %s.", spec->environment);
    if (spec->memory_percent > 0)
        buffer_printf(
            out, " Default: %s, or %u%% of the container's or machine's memory if that is less.",
            spec->initial, spec->memory_percent);
    else if (spec->initial)
        buffer_printf(out, " Default: %s.", spec->initial);
    if (spec->stack_default)
        buffer_printf(out, " With production-stack's flags: %s.", spec->stack_default);
    if (spec->needs_restart)
        buffer_append_text(out, " A change needs a restart.");
}

static void write_wrapped(struct buffer *out, struct slice text)
{
    size_t column = HELP_COLUMNS;
    while (text.data) {
        struct slice word = slice_cut(&text, ' ');
        if (column + 1 + word.length > HELP_COLUMNS) {
            buffer_printf(out, "\n%*s", HELP_INDENT - 1, "");
            column = HELP_INDENT - 1;
        }
        buffer_printf(out, " %.*s", SLICE_PRINT(word));
        column += 1 + word.length;
    }
    buffer_append_byte(out, '\n');
}

void option_write_help(struct buffer *out, const struct option_spec *spec)
{
    struct buffer meaning = {0};
    buffer_append_text(out, "  ");
    write_flag(out, spec);
    write_meaning(&meaning, spec);
    write_wrapped(out, buffer_slice(&meaning));
    buffer_free(&meaning);
}

void option_describe(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_text(out, "| `");
    write_flag(out, spec);
    buffer_append_text(out, "` | ");
    write_meaning(out, spec);
    buffer_append_text(out, " |\n");
}

void options_write_help(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].title)
            buffer_printf(out, "\n%s:\n", rows[i].title);
        else
            option_write_help(out, &option_specs[rows[i].option]);
    }
}

void options_describe(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].title)
            buffer_printf(out, "\n## %s\n\n| Flag | Meaning |\n|---|---|\n", rows[i].title);
        else
            option_describe(out, &option_specs[rows[i].option]);
    }
}
