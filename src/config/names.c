/* Finds the option for a flag or a key, and suggests the nearest one after a typing mistake. */
#include "config/spec.h"

#include <stdio.h>

enum {
    FLAG_BYTES_MAX = 80
};

size_t option_name_distance(struct slice typed, struct slice flag)
{
    size_t row[FLAG_BYTES_MAX + 1];
    typed = slice_first(typed, FLAG_BYTES_MAX);
    for (size_t i = 0; i <= typed.length; i++)
        row[i] = i;

    for (size_t j = 0; j < flag.length; j++) {
        size_t diagonal = row[0]++;
        for (size_t i = 1; i <= typed.length; i++) {
            size_t replaced = diagonal + (typed.data[i - 1] != flag.data[j]);
            size_t skipped = MIN(row[i], row[i - 1]) + 1;
            diagonal = row[i];
            row[i] = MIN(replaced, skipped);
        }
    }
    return row[typed.length];
}

/* Each option has two spellings, the second of which may be NULL. */
static const char *spelling(size_t position)
{
    const struct option_spec *spec = &option_specs[position / 2];
    return position % 2 ? spec->alias : spec->flag;
}

/* Returns NULL if no flag is similar enough. */
static const char *find_nearest(struct slice name)
{
    const char *nearest = NULL;
    size_t least = MIN(name.length, FLAG_BYTES_MAX) / 3 + 2;
    for (size_t i = 0; i < 2 * (size_t)OPTION_COUNT; i++) {
        size_t distance = spelling(i) ? option_name_distance(name, slice_of(spelling(i))) : least;
        if (distance < least) {
            least = distance;
            nearest = spelling(i);
        }
    }
    return nearest;
}

static bool refuse_flag(struct slice name, struct problem *problem)
{
    const char *nearest = find_nearest(name);
    if (!nearest)
        return problem_set(problem, "unknown flag --%.*s", SLICE_PRINT(name));
    return problem_set(problem, "unknown flag --%.*s; did you mean --%s?", SLICE_PRINT(name),
                       nearest);
}

bool option_find_flag(struct slice name, enum option *option, struct problem *problem)
{
    const char *first = NULL;
    const char *second = NULL;
    for (size_t i = 0; i < 2 * (size_t)OPTION_COUNT; i++) {
        struct slice flag = slice_of(spelling(i));
        if (!flag.data || !slice_equal(slice_first(flag, name.length), name))
            continue;

        if (flag.length == name.length) {
            *option = (enum option)(i / 2);
            return true;
        }
        if (!first) {
            *option = (enum option)(i / 2);
            first = flag.data;
        } else if (*option != i / 2) {
            second = flag.data;
        }
    }

    if (second)
        return problem_set(problem, "--%.*s is ambiguous: it could be --%s or --%s",
                           SLICE_PRINT(name), first, second);
    return first || refuse_flag(name, problem);
}

static bool refuse_key(const char *key, struct slice as_flag, struct problem *problem)
{
    struct buffer nearest = {0};
    const char *flag = find_nearest(as_flag);
    option_write_key(&nearest, flag ? flag : "");

    /* Where a space is missing after a colon, what follows may be a secret. */
    problem_set(problem, "unknown key '%.*s'", (int)MIN(strcspn(key, ":="), FLAG_BYTES_MAX), key);
    if (nearest.length > 0)
        problem_set(problem, "%s; did you mean %.*s?", problem->message,
                    SLICE_PRINT(buffer_slice(&nearest)));
    buffer_free(&nearest);
    return false;
}

bool option_find_key(const char *key, enum option *option, const char **name,
                     struct problem *problem)
{
    char flag[FLAG_BYTES_MAX + 1];
    snprintf(flag, sizeof flag, "%s", key);
    for (char *underscore = flag; (underscore = strchr(underscore, '_'));)
        *underscore = '-';

    for (size_t i = 0; i < 2 * (size_t)OPTION_COUNT; i++) {
        if (spelling(i) && strcmp(spelling(i), flag) == 0) {
            *option = (enum option)(i / 2);
            *name = spelling(i);
            return true;
        }
    }
    return refuse_key(key, slice_of(flag), problem);
}
