#include "api/responses.h"

#include <ctype.h>

enum {
    ID_BYTES_MAX = 256
};

struct slice response_id_in_path(struct slice method, struct slice path)
{
    if (!slice_skip(&path, RESPONSES_PATH "/"))
        return NO_SLICE;

    /* A POST to a single word, such as "compact", is an operation and names no response. */
    struct slice id = slice_cut(&path, '/');
    return path.data || !slice_is(method, "POST") ? id : NO_SLICE;
}

struct slice response_id_in_reply(struct slice text)
{
    const char *name = slice_find(text, SLICE("\"id\":"));
    if (!name)
        return NO_SLICE;

    struct slice rest = slice_trim(slice_between(name + strlen("\"id\":"), slice_end(text)));
    if (!slice_skip(&rest, "\""))
        return NO_SLICE;
    struct slice id = slice_cut(&rest, '"');
    return rest.data ? id : NO_SLICE;
}

bool response_id_is_plain(struct slice id)
{
    return id.length > 0 && id.length <= ID_BYTES_MAX &&
           slice_has_only(slice_first(id, 1), isalnum, "_-") && slice_has_only(id, isalnum, "_-.:");
}
