#include "api/path.h"

#include "base/url.h"

/* Drops the segment that ends `path`, with its slash, if it leads nowhere; ".." takes two. */
static size_t settle_segment(const char *path, size_t length)
{
    struct slice whole = {path, length};
    if (slice_ends_with(whole, "/"))
        return length - 1;
    if (slice_ends_with(whole, "/."))
        return length - 2;
    if (!slice_ends_with(whole, "/.."))
        return length;
    const char *parent = memrchr(path, '/', length - 3);
    return parent ? (size_t)(parent - path) : 0;
}

struct slice path_normalise(struct slice target, char storage[PATH_BYTES_MAX])
{
    struct slice rest = slice_cut(&target, '?');

    /* Servers disagree on whether a # ends the path, so no judgement of one would hold. */
    if (!slice_starts_with(rest, "/") || rest.length > PATH_BYTES_MAX ||
        memchr(rest.data, '#', rest.length))
        return NO_SLICE;

    size_t length = 0;
    while (rest.length > 0) {
        char byte = url_take_decoded(&rest);
        if (byte == '/')
            length = settle_segment(storage, length);
        storage[length++] = byte;
    }
    length = settle_segment(storage, length);
    return length > 0 ? (struct slice){storage, length} : SLICE("/");
}

static struct slice decode(struct slice rest, char storage[PATH_BYTES_MAX])
{
    size_t length = 0;
    while (rest.length > 0 && length < PATH_BYTES_MAX)
        storage[length++] = url_take_decoded(&rest);
    return (struct slice){storage, length};
}

struct slice path_parameter(struct slice target, size_t depth, char storage[PATH_BYTES_MAX])
{
    struct slice rest = slice_cut(&target, '?');
    while (depth > 0 && rest.length > 0)
        depth -= slice_cut(&rest, '/').length > 0;
    return decode(rest, storage);
}

struct slice query_find(struct slice target, const char *name, char storage[PATH_BYTES_MAX])
{
    struct slice found = NO_SLICE;
    for (slice_cut(&target, '?'); target.length > 0;) {
        struct slice value = slice_cut(&target, '&');
        if (slice_is(slice_cut(&value, '='), name))
            found = value;
    }
    return found.data ? decode(found, storage) : NO_SLICE;
}
