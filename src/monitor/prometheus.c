#include "monitor/prometheus.h"

/* False at the closing brace, or if the labels are malformed. */
static bool next_label(struct slice *rest, struct slice *name, struct slice *value)
{
    *rest = slice_trim(*rest);
    slice_skip(rest, ",");
    *rest = slice_trim(*rest);
    if (slice_starts_with(*rest, "}"))
        return false;

    *name = slice_trim(slice_cut(rest, '='));
    *rest = slice_trim(*rest);
    if (!slice_skip(rest, "\""))
        return false;

    *value = slice_take_quoted(rest);
    return slice_skip(rest, "\"");
}

static bool read_line(struct slice line, struct sample *sample)
{
    size_t length = 0;
    while (length < line.length && line.data[length] != '{' && line.data[length] > ' ')
        length++;
    *sample = (struct sample){.name = slice_first(line, length)};
    struct slice rest = slice_trim(slice_after(line, length));

    /* Only a number and a timestamp follow the labels, so the last brace is theirs. */
    if (slice_skip(&rest, "{")) {
        const char *close = memrchr(rest.data, '}', rest.length);
        if (!close)
            return false;
        sample->labels = slice_between(rest.data, close + 1);
        rest = slice_trim(slice_after(rest, sample->labels.length));
    }
    struct slice before_space = slice_cut(&rest, ' ');
    sample->value = slice_trim(slice_cut(&before_space, '\t'));
    return length > 0 && sample->value.length > 0;
}

bool sample_next(struct slice *page, struct sample *sample)
{
    while (page->length > 0) {
        struct slice line = slice_trim(slice_cut(page, '\n'));
        if (!slice_starts_with(line, "#") && read_line(line, sample))
            return true;
    }
    return false;
}

void sample_skip_namesakes(struct slice *page, const struct sample *sample)
{
    struct slice name = sample->name;
    while (page->length > name.length && page->data[name.length] == '{' &&
           slice_equal(slice_first(*page, name.length), name))
        slice_cut(page, '\n');
}

struct slice sample_label(const struct sample *sample, const char *name)
{
    struct slice rest = sample->labels;
    struct slice label;
    struct slice value;
    while (next_label(&rest, &label, &value)) {
        if (slice_is(label, name))
            return value;
    }
    return NO_SLICE;
}
