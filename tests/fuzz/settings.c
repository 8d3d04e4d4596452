/*
 * A configuration file, in YAML or JSON. Nothing that it names is opened.
 *
 * These must hold. A refusal names a line that the file has. A byte order mark and CRLF change
 * nothing. A reload gives the settings that a start would, and undoing or refusing it leaves the
 * old ones whole. dynamic_config is valid JSON.
 */
#include "support.h"

#include "config/changes.h"

static const char name[] = "input";

static bool load(struct options *options, struct slice text, struct problem *problem)
{
    const char *const arguments[] = {"--config", name};
    INVARIANT(options_read_arguments(options, 2, arguments, problem));
    if (!options_read_text(options, text, problem)) {
        INVARIANT(slice_starts_with(slice_of(problem->message), "input, line "));
        return false;
    }
    return options_complete(options, problem) || options_locate(options, problem);
}

static void describe(const struct options *options, struct buffer *out)
{
    options_write_settings(options, false, out);
    options_write_settings(options, true, out);
}

static bool is_described_as(const struct options *options, const struct buffer *expected)
{
    struct buffer actual = {0};
    describe(options, &actual);
    bool equal = buffers_equal(&actual, expected);
    buffer_free(&actual);
    return equal;
}

static void check_line(struct slice text, const struct problem *problem)
{
    struct slice rest = slice_of(problem->message);
    uint64_t line;
    if (!slice_skip(&rest, "input, line "))
        return;
    INVARIANT(slice_to_unsigned(slice_cut(&rest, ':'), &line) && rest.length > 1);

    /* The parser may stop on the line after the last. YAML has line breaks beyond ASCII too. */
    size_t last = 2;
    for (size_t i = 0; i < text.length; i++)
        last += text.data[i] == '\n' || text.data[i] == '\r' || (text.data[i] & 0x80);
    INVARIANT(line >= 1 && line <= last);
}

/* `expected` is NULL if the file was refused. */
static void check_saved_on_windows(struct slice text, const struct buffer *expected)
{
    struct buffer saved = {0};
    bool is_plain = true;
    buffer_append_text(&saved, "\xef\xbb\xbf");
    for (size_t i = 0; i < text.length; i++) {
        is_plain &= text.data[i] != '\r' && !(text.data[i] & 0x80);
        if (text.data[i] == '\n')
            buffer_append_byte(&saved, '\r');
        buffer_append_byte(&saved, text.data[i]);
    }

    struct options options = {0};
    struct problem problem;
    if (is_plain && load(&options, buffer_slice(&saved), &problem))
        INVARIANT(expected && is_described_as(&options, expected));
    else
        INVARIANT(!is_plain || !expected);
    options_free(&options);
    buffer_free(&saved);
}

/* Frees `fresh`, which `expected` describes. */
static void check_reload(struct options *fresh, const struct buffer *expected)
{
    struct options live = {0};
    struct problem problem;
    struct buffer before = {0};
    struct slice start = fresh->dialect == DIALECT_PRODUCTION_STACK
                             ? SLICE("static_backends: http://127.0.0.1:1\nstatic_models: m")
                             : SLICE("worker_urls: http://127.0.0.1:1\nsession_key: user");
    INVARIANT(load(&live, start, &problem));
    describe(&live, &before);

    struct option_changes changes;
    if (options_compare(&live, fresh, &changes, &problem)) {
        options_exchange(&live, fresh, &changes);
        INVARIANT(is_described_as(&live, expected));
        options_exchange(&live, fresh, &changes);
    }
    options_free_compared(fresh, &changes);
    INVARIANT(is_described_as(&live, &before));
    options_free(&live);
    buffer_free(&before);
}

static void check_dynamic_config(const struct options *options)
{
    struct buffer json = {0};
    options_write_dynamic_config(options, &json);
    INVARIANT(is_strict_json(buffer_slice(&json)));
    buffer_free(&json);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice text = {size > 0 ? (const char *)data : "", size};
    struct options options = {0};
    struct problem problem;
    if (!load(&options, text, &problem)) {
        check_line(text, &problem);
        check_saved_on_windows(text, NULL);
        options_free(&options);
        return 0;
    }

    struct buffer settings = {0};
    describe(&options, &settings);
    check_dynamic_config(&options);
    check_saved_on_windows(text, &settings);
    check_reload(&options, &settings);
    buffer_free(&settings);
    return 0;
}
