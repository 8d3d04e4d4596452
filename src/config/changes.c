#include "config/changes.h"

#include "config/spec.h"

static bool check_changes(const struct options *live, const struct options *fresh,
                          const struct option_changes *changes, struct problem *problem)
{
    /* An editor, or a shell's `>`, empties a file before it writes. */
    if (fresh->is_file_blank && !live->is_file_blank)
        return problem_set(problem, "%s is empty; for no settings, write {}", options_path(fresh));
    if (fresh->dialect != live->dialect)
        return problem_set(problem,
                           "the engines were named in %s's way, and changing that needs a restart",
                           live->defaults_name);

    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!changes->has[option] || !option_specs[option].needs_restart)
            continue;
        problem_set(problem, "--%s cannot change without a restart", option_specs[option].flag);
        if (!fresh->given[option])
            options_rename_flags(live, problem); /* Its key has been taken out of the file. */
        return false;
    }
    return true;
}

bool options_compare(const struct options *live, struct options *fresh,
                     struct option_changes *changes, struct problem *problem)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        const struct option_kind *kind = option_specs[option].kind;
        changes->has[option] =
            live->given[option] != fresh->given[option] || !option_is_same(live, fresh, option);
        if (changes->has[option])
            continue;
        option_release(fresh, option);
        memcpy(option_field(fresh, option), option_field(live, option), kind->size);
    }

    /* A derived setting may point at a string that has just been freed. */
    options_derive(fresh);
    return check_changes(live, fresh, changes, problem);
}

void options_exchange(struct options *live, struct options *other,
                      const struct option_changes *changes)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (changes->has[option])
            option_swap(live, other, option);
        SWAP(live->origins[option], other->origins[option]);
    }
    SWAP(live->split, other->split);
    SWAP(live->notices, other->notices);
    SWAP(live->file_hash, other->file_hash);
    SWAP(live->is_file_blank, other->is_file_blank);
    options_derive(live);
    options_derive(other);
}

void options_free_compared(struct options *other, const struct option_changes *changes)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!changes->has[option])
            memset(option_field(other, option), 0, option_specs[option].kind->size);
    }
    options_free(other);
}

bool option_changes_include(const struct option_changes *changes, const enum option *list)
{
    for (; list && *list != OPTION_COUNT; list++) {
        if (changes->has[*list])
            return true;
    }
    return false;
}

void option_changes_describe(const struct option_changes *changes, const struct options *options,
                             struct buffer *out)
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!changes->has[option])
            continue;
        const struct option_origin *origin = &options->origins[option];
        buffer_append_text(out, out->length > 0 ? ", " : "");
        option_write_key(out, origin->line ? origin->name : option_specs[option].flag);
    }
}
