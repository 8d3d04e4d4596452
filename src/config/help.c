/* The option table as text for people: for a terminal, and as Markdown. */
#include "config/spec.h"

enum {
    HELP_INDENT = 6,
    HELP_COLUMNS = 80
};

/* The table in order, where a row begins a section or else is an option. */
static const struct {
    const char *topic;
    const char *title;
    enum option option;
} rows[] = {
#define AS_OPTION_ROW(kind, field, ...) {NULL, NULL, OPTION_##field},
#define AS_SECTION_ROW(topic, title) {topic, title, OPTION_COUNT},
    OPTIONS(AS_OPTION_ROW, AS_SECTION_ROW)};

#define NO_OPTION(...)
#define AS_TOPIC(name, title) {name, title},
const struct option_topic option_topics[] = {OPTIONS(NO_OPTION, AS_TOPIC)};
const size_t option_topic_count = COUNT_OF(option_topics);

static void write_spellings(struct buffer *out, const struct option_spec *spec)
{
    buffer_printf(out, "--%s", spec->flag);
    if (spec->alias)
        buffer_printf(out, ", --%s", spec->alias);
}

static void write_meaning(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_text(out, spec->help);
    if (spec->lacking_choice)
        buffer_printf(out, " kvroute lacks %s.", spec->lacking_choice);
}

static void write_particulars(struct buffer *out, const struct option_spec *spec)
{
    if (spec->choices) {
        buffer_append_text(out, " One of:");
        for (struct slice rest = slice_of(spec->choices); rest.data;) {
            struct slice choice = slice_cut(&rest, ',');
            buffer_printf(out, " %.*s%c", SLICE_PRINT(choice), rest.data ? ',' : '.');
        }
    }
    if (spec->environment)
        buffer_printf(out, " Also read from %s.", spec->environment);
    if (spec->memory_percent > 0)
        buffer_printf(
            out, " Default: %s, or %u%% of the container's or machine's memory if that is less.",
            spec->initial, spec->memory_percent);
    else if (spec->stack_default)
        buffer_printf(out, " Default: %s, or %s under production-stack's defaults.", spec->initial,
                      spec->stack_default);
    else if (spec->initial)
        buffer_printf(out, " Default: %s.", spec->initial);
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
    buffer_append_text(out, "  ");
    write_spellings(out, spec);
    buffer_append_text(out, spec->kind->placeholder);

    struct buffer text = {0};
    if (spec->is_idle || spec->is_lacking)
        buffer_printf(&text, "This flag %s. ", spec->is_idle ? "has no effect" : "is refused");
    write_meaning(&text, spec);
    write_particulars(&text, spec);
    write_wrapped(out, buffer_slice(&text));
    out->failed |= text.failed;
    buffer_free(&text);
}

bool options_write_help(struct buffer *out, const char *topic)
{
    bool is_known = false;
    bool is_wanted = false;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].topic)
            is_wanted = !topic || strcmp(topic, rows[i].topic) == 0;
        is_known |= is_wanted;

        if (is_wanted && rows[i].topic)
            buffer_printf(out, "%s%s:\n", topic ? "" : "\n", rows[i].title);
        else if (is_wanted)
            option_write_help(out, &option_specs[rows[i].option]);
    }
    return is_known;
}

/* The introduction to the page, in app/reference.c, explains this notation. */
static void describe_default(struct buffer *out, const struct option_spec *spec)
{
    if (!spec->environment && !spec->initial)
        return;

    buffer_append_text(out, " (");
    if (spec->environment)
        buffer_printf(out, "`$%s`%s", spec->environment, spec->initial ? " or " : "");
    if (spec->initial)
        buffer_printf(out, "`%s`", spec->initial);
    if (spec->memory_percent > 0)
        buffer_printf(out, ", at most %u%%", spec->memory_percent);
    if (spec->stack_default)
        buffer_printf(out, "; production-stack's is `%s`", spec->stack_default);
    buffer_append_byte(out, ')');
}

static void describe_flag(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_byte(out, '`');
    write_spellings(out, spec);
    if (!spec->choices)
        buffer_append_text(out, spec->kind->placeholder);

    char separator = ' ';
    for (struct slice rest = slice_of(spec->choices); rest.data; separator = '|') {
        struct slice choice = slice_cut(&rest, ',');
        buffer_printf(out, "%c%.*s", separator, SLICE_PRINT(choice));
    }
    buffer_append_text(out, spec->needs_restart ? "`†" : "`");
    describe_default(out, spec);
}

static void describe_meaning(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_text(out, ": ");
    write_meaning(out, spec);
    buffer_append_byte(out, '\n');
}

void option_describe(struct buffer *out, const struct option_spec *spec)
{
    buffer_append_text(out, "- ");
    describe_flag(out, spec);
    describe_meaning(out, spec);
}

static bool has_help_of_next(size_t row)
{
    return row + 1 < COUNT_OF(rows) && !rows[row].topic && !rows[row + 1].topic &&
           strcmp(option_specs[rows[row].option].help, option_specs[rows[row + 1].option].help) ==
               0;
}

/* Neighbours that have the same help share one item. The first row begins a section. */
void options_describe(struct buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (rows[i].topic) {
            buffer_printf(out, "\n## %s\n\n", rows[i].title);
            continue;
        }

        const struct option_spec *spec = &option_specs[rows[i].option];
        buffer_append_text(out, has_help_of_next(i - 1) ? ", " : "- ");
        describe_flag(out, spec);
        if (!has_help_of_next(i))
            describe_meaning(out, spec);
    }
}
