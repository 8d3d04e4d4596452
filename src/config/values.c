/* The kinds of value that an option can have. */
#include "config/spec.h"

#include "base/url.h"

#include <math.h>
#include <stdlib.h>

struct unit {
    const char *suffix;
    double scale;
};

/* `units` ends with the empty suffix, which always matches. */
static bool parse_quantity(struct slice text, const struct unit *units, double *value)
{
    text = slice_trim(text);
    for (;; units++) {
        size_t length = strlen(units->suffix);
        if (text.length >= length &&
            slice_is_caseless(slice_after(text, text.length - length), units->suffix))
            break;
    }
    text.length -= strlen(units->suffix);
    if (!slice_to_double(slice_trim(text), value))
        return false;
    *value *= units->scale;
    return true;
}

static bool check_range(const struct option_spec *spec, double value, double kind_maximum,
                        struct problem *problem)
{
    double maximum = spec->maximum != 0 ? spec->maximum : kind_maximum;
    if (value < spec->minimum)
        return problem_set(problem, "it must be at least %.15g", spec->minimum);
    return value <= maximum || problem_set(problem, "it must be at most %.15g", maximum);
}

static bool parse_toggle(const struct option_spec *spec, struct slice text, void *field,
                         struct problem *problem)
{
    (void)spec;
    *(bool *)field = slice_is_caseless(text, "true");
    return *(bool *)field || slice_is_caseless(text, "false") ||
           problem_set(problem, "it must be true or false");
}

static bool parse_integer(const struct option_spec *spec, struct slice text, void *field,
                          struct problem *problem)
{
    double value;
    if (!slice_to_double(slice_trim(text), &value) || value != floor(value))
        return problem_set(problem, "it must be a whole number");
    if (!check_range(spec, value, INT32_MAX, problem))
        return false;
    *(int64_t *)field = (int64_t)value;
    return true;
}

static bool parse_number(const struct option_spec *spec, struct slice text, void *field,
                         struct problem *problem)
{
    if (!slice_to_double(slice_trim(text), field))
        return problem_set(problem, "it must be a number");
    return check_range(spec, *(double *)field, 1e15, problem);
}

static bool parse_size(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    static const struct unit units[] = {
        {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}, {"Ki", 0x1p10}, {"Mi", 0x1p20},
        {"Gi", 0x1p30},  {"K", 0x1p10},   {"M", 0x1p20},   {"G", 0x1p30},  {"", 1},
    };
    double value;
    if (!parse_quantity(text, units, &value))
        return problem_set(problem, "it must be a size, such as 65536, 64K, 8M or 1G");
    if (!check_range(spec, value, 0x1p50, problem))
        return false;
    *(size_t *)field = (size_t)value;
    return true;
}

static bool parse_seconds(const struct option_spec *spec, struct slice text, void *field,
                          struct problem *problem)
{
    static const struct unit units[] = {{"ms", 0.001}, {"s", 1}, {"m", 60}, {"h", 3600}, {"", 1}};
    if (!parse_quantity(text, units, field))
        return problem_set(problem, "it must be a time, such as 5, 0.5, 250ms or 2m");
    return check_range(spec, *(double *)field, 1e9, problem);
}

static void release_text(void *field)
{
    free(*(char **)field);
}

static bool parse_text(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    struct url url;
    if (spec->is_url && !url_parse(text, &url, problem))
        return false;

    release_text(field);
    *(char **)field = slice_duplicate(slice_trim(text));
    return *(char **)field || problem_set(problem, "out of memory");
}

static bool parse_choice(const struct option_spec *spec, struct slice text, void *field,
                         struct problem *problem)
{
    for (struct slice rest = slice_of(spec->choices); rest.data;) {
        struct slice choice = slice_cut(&rest, ',');
        if (slice_equal_caseless(choice, slice_trim(text)))
            return parse_text(spec, choice, field, problem);
    }
    return problem_set(problem, "it must be one of: %s", spec->choices);
}

static void release_strings(void *field)
{
    struct strings *strings = field;
    for (size_t i = 0; i < strings->count; i++)
        free(strings->items[i]);
    free(strings->items);
    *strings = (struct strings){0};
}

static bool parse_word(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    struct strings *strings = field;
    char **items = reallocarray(strings->items, strings->count + 1, sizeof *items);
    if (!items)
        return problem_set(problem, "out of memory");
    strings->items = items;
    items[strings->count] = NULL;
    return parse_text(spec, text, &items[strings->count++], problem);
}

static bool parse_list(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    release_strings(field);

    /* A trailing comma is harmless. A gap would shift every later item out of its position. */
    for (struct slice rest = slice_trim(text); rest.length > 0;) {
        struct slice item = slice_trim(slice_cut(&rest, ','));
        if (item.length == 0)
            return problem_set(problem, "it has an empty item");
        if (!parse_word(spec, item, field, problem))
            return false;
    }
    return true;
}

const struct option_kind option_kind_toggle = {TAKES_NOTHING, "", parse_toggle, NULL};
const struct option_kind option_kind_integer = {TAKES_ONE, " N", parse_integer, NULL};
const struct option_kind option_kind_number = {TAKES_ONE, " NUMBER", parse_number, NULL};
const struct option_kind option_kind_size = {TAKES_ONE, " SIZE", parse_size, NULL};
const struct option_kind option_kind_seconds = {TAKES_ONE, " SECONDS", parse_seconds, NULL};
const struct option_kind option_kind_text = {TAKES_ONE, " TEXT", parse_text, release_text};
const struct option_kind option_kind_choice = {TAKES_ONE, " WORD", parse_choice, release_text};
const struct option_kind option_kind_list = {TAKES_ONE, " A,B", parse_list, release_strings};
const struct option_kind option_kind_words = {TAKES_MANY, " A B", parse_word, release_strings};
