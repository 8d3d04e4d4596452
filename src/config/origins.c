/* Error messages name flags. This file rewrites them to name the key or variable that was used. */
#include "config/spec.h"

#include "config/document.h"

void option_write_key(struct buffer *out, const char *flag)
{
    for (; *flag; flag++)
        buffer_append(out, *flag == '-' ? SLICE("_") : (struct slice){flag, 1});
}

/* Returns NULL unless the option of that name came from the file or a variable. */
static const struct option_origin *find_origin(const struct options *options, struct slice name)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_spec *spec = &option_specs[option];
        if (slice_is(name, spec->flag) || (spec->alias && slice_is(name, spec->alias)))
            return options->origins[option].name ? &options->origins[option] : NULL;
    }
    return NULL;
}

size_t options_rename_flags(const struct options *options, struct problem *problem)
{
    struct buffer text = {0};
    size_t first_line = 0;
    const struct option_origin *previous = NULL;
    const char *rest = problem->message;

    for (const char *dashes; (dashes = strstr(rest, "--"));) {
        struct slice name = {dashes + 2,
                             strspn(dashes + 2, "abcdefghijklmnopqrstuvwxyz0123456789-")};
        const struct option_origin *origin = find_origin(options, name);
        struct slice before = slice_between(rest, dashes);
        if (!origin) {
            buffer_append(&text, slice_between(rest, slice_end(name)));
        } else if (origin != previous || !slice_is(before, " or ")) {
            /* Two spellings of one option, as in "--a or --b", become one key. */
            buffer_append(&text, before);
            option_write_key(&text, origin->name);
        }
        if (origin && first_line == 0)
            first_line = origin->line;
        previous = origin;
        rest = slice_end(name);
    }

    if (!text.failed)
        problem_set(problem, "%.*s%s", SLICE_PRINT(buffer_slice(&text)), rest);
    buffer_free(&text);
    return first_line;
}

bool options_locate(const struct options *options, struct problem *problem)
{
    size_t line = options_rename_flags(options, problem);
    return line > 0 && problem_locate(problem, options_path(options), line);
}
