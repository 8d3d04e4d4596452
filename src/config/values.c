/* The kinds of value that an option can have. */
#include "config/spec.h"

#include "base/json.h"
#include "base/url.h"

#include <inttypes.h>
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

/* Accepts the words that YAML has for true and false. */
bool toggle_read(struct slice text, bool *value)
{
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (slice_is_caseless(slice_trim(text), words[i])) {
            *value = i % 2;
            return true;
        }
    }
    return false;
}

static bool parse_toggle(const struct option_spec *spec, struct slice text, void *field,
                         struct problem *problem)
{
    (void)spec;
    return toggle_read(text, field) || problem_set(problem, "it must be true or false");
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
    *(char **)field = NULL;
}

static bool parse_text(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    struct url url;
    struct slice address = text;
    if (spec->may_have_rank)
        url_cut_rank(&address);
    if (spec->is_url && !url_parse(address, &url, problem))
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
    if (spec->lacking_choice && slice_is(text, spec->lacking_choice))
        return problem_set(problem, "kvroute lacks that, and has: %s", spec->choices);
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

static bool parse_items(const struct option_spec *spec, struct slice text, void *field,
                        struct problem *problem)
{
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

static bool parse_list(const struct option_spec *spec, struct slice text, void *field,
                       struct problem *problem)
{
    release_strings(field);
    return parse_items(spec, text, field, problem);
}

static void write_toggle(const void *field, struct buffer *out)
{
    buffer_append_text(out, *(const bool *)field ? "true" : "false");
}

static void write_integer(const void *field, struct buffer *out)
{
    buffer_printf(out, "%" PRId64, *(const int64_t *)field);
}

static void write_number(const void *field, struct buffer *out)
{
    buffer_printf(out, "%.15g", *(const double *)field);
}

static void write_size(const void *field, struct buffer *out)
{
    buffer_append_unsigned(out, *(const size_t *)field);
}

static void write_text(const void *field, struct buffer *out)
{
    json_write_string(out, slice_of(*(char *const *)field));
}

static void write_strings(const void *field, struct buffer *out)
{
    const struct strings *strings = field;
    buffer_append_byte(out, '[');
    for (size_t i = 0; i < strings->count; i++) {
        buffer_append_text(out, i > 0 ? ", " : "");
        write_text(&strings->items[i], out);
    }
    buffer_append_byte(out, ']');
}

static bool is_same_text(const void *left, const void *right)
{
    const char *one = *(char *const *)left;
    const char *other = *(char *const *)right;
    return one && other ? strcmp(one, other) == 0 : one == other;
}

static bool is_same_strings(const void *left, const void *right)
{
    const struct strings *one = left;
    const struct strings *other = right;
    bool same = one->count == other->count;
    for (size_t i = 0; same && i < one->count; i++)
        same = is_same_text(&one->items[i], &other->items[i]);
    return same;
}

#define KIND(name, arity, placeholder, ...)                                                   \
    const struct option_kind option_kind_##name = {arity, placeholder, sizeof(option_##name), \
                                                   __VA_ARGS__}

KIND(toggle, TAKES_NOTHING, "", parse_toggle, write_toggle);
KIND(integer, TAKES_ONE, " N", parse_integer, write_integer);
KIND(number, TAKES_ONE, " NUMBER", parse_number, write_number);
KIND(size, TAKES_ONE, " SIZE", parse_size, write_size);
KIND(seconds, TAKES_ONE, " SECONDS", parse_seconds, write_number);
KIND(text, TAKES_ONE, " TEXT", parse_text, write_text, is_same_text, release_text);
KIND(choice, TAKES_ONE, " WORD", parse_choice, write_text, is_same_text, release_text);
KIND(list, TAKES_ONE, " A,B", parse_list, write_strings, is_same_strings, release_strings);
KIND(words, TAKES_MANY, " A B", parse_word, write_strings, is_same_strings, release_strings);

static bool refuse_value(const struct option_spec *spec, struct slice text, struct problem *problem)
{
    /* A URL may hold a password, so its parser decides what to quote. */
    if (spec->is_url || spec->is_secret)
        return problem_set(problem, "--%s: %s", spec->flag, problem->message);
    return problem_set(problem, "--%s cannot be '%.*s': %s", spec->flag,
                       SLICE_PRINT(slice_first(text, 200)), problem->message);
}

bool option_parse(const struct option_spec *spec, struct slice text, void *options,
                  struct problem *problem)
{
    return spec->kind->parse(spec, text, (char *)options + spec->offset, problem) ||
           refuse_value(spec, text, problem);
}

bool option_assign(struct options *options, enum option option, struct slice text,
                   struct problem *problem)
{
    return option_parse(&option_specs[option], text, options, problem);
}

bool option_append(struct options *options, enum option option, struct slice text,
                   struct problem *problem)
{
    const struct option_spec *spec = &option_specs[option];
    if (spec->kind != &option_kind_list)
        return option_assign(options, option, text, problem);
    return parse_items(spec, text, option_field(options, option), problem) ||
           refuse_value(spec, text, problem);
}

bool option_is_same(const struct options *left, const struct options *right, enum option option)
{
    const struct option_kind *kind = option_specs[option].kind;
    const void *one = option_field(left, option);
    const void *other = option_field(right, option);
    return kind->is_same ? kind->is_same(one, other) : memcmp(one, other, kind->size) == 0;
}

void option_swap(struct options *left, struct options *right, enum option option)
{
    char *one = option_field(left, option);
    char *other = option_field(right, option);
    for (size_t i = 0; i < option_specs[option].kind->size; i++)
        SWAP(one[i], other[i]);
    SWAP(left->given[option], right->given[option]);
}

void option_release(struct options *options, enum option option)
{
    if (option_specs[option].kind->release)
        option_specs[option].kind->release(option_field(options, option));
}

void option_unset(struct options *options, enum option option)
{
    option_release(options, option);
    memset(option_field(options, option), 0, option_specs[option].kind->size);
    options->given[option] = false;
    options->origins[option] = (struct option_origin){0};
}
