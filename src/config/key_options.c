#include "config/key_options.h"

#include "config/spec.h"

static const enum option key_options[] = {OPTION_client_keys, OPTION_client_keys_path,
                                          OPTION_admin_key};

void key_options_read(struct options *options, int count, const char *const *arguments,
                      bool is_known[OPTION_COUNT])
{
    struct problem unused;
    if (!options_read_arguments(options, count, arguments, &unused))
        return;

    bool is_understood = !options_path(options) || options_salvage_file(options);
    for (size_t i = 0; i < COUNT_OF(key_options); i++) {
        enum option option = key_options[i];
        is_known[option] = is_understood || options->given[option];
        if (!options->given[option])
            option_fill_default(options, option, &unused);
    }
}

void key_options_exchange(struct options *live, struct options *other,
                          const bool is_known[OPTION_COUNT])
{
    for (enum option option = 0; option < OPTION_COUNT; option++) {
        if (!is_known[option])
            continue;
        option_swap(live, other, option);
        SWAP(live->origins[option], other->origins[option]);
    }
}
