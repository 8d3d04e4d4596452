#include "config/key_options.h"

#include "config/document.h"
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

/* False if the file cannot be read, or says nothing. */
static bool read_unparsed(const char *path, struct buffer *text)
{
    struct buffer bytes = {0};
    struct problem unused;
    if (document_read_file(path, &bytes, &unused))
        document_strip(buffer_slice(&bytes), text);
    buffer_free(&bytes);
    return !text->failed && slice_trim(buffer_slice(text)).length > 0;
}

static void drop_if_erased(char *key, struct slice text)
{
    if (key && key[0] && !slice_find(text, slice_of(key)))
        key[0] = '\0';
}

void key_options_drop_erased(struct options *live, const bool is_known[OPTION_COUNT])
{
    struct buffer text = {0};
    if (options_path(live) && read_unparsed(options_path(live), &text)) {
        if (!is_known[OPTION_admin_key] && live->origins[OPTION_admin_key].line)
            drop_if_erased(live->admin_key, buffer_slice(&text));
        if (!is_known[OPTION_client_keys] && live->origins[OPTION_client_keys].line) {
            for (size_t i = 0; i < live->client_keys.count; i++)
                drop_if_erased(live->client_keys.items[i], buffer_slice(&text));
        }
    }
    buffer_free(&text);
}
