#include "proxy/request_id.h"

static struct slice find_given(const struct http_request *request, const struct options *options)
{
    static const char *const usual[] = {"x-request-id", "x-correlation-id", "x-trace-id",
                                        "request-id"};
    const char *const *names = usual;
    size_t count = options->reads_other_id_headers ? COUNT_OF(usual) : 1;
    if (options->request_id_headers.count > 0) {
        names = (const char *const *)options->request_id_headers.items;
        count = options->request_id_headers.count;
    }

    struct slice value = NO_SLICE;
    for (size_t i = 0; i < count && value.length == 0; i++)
        value = http_head_find(&request->head, names[i]);
    return value;
}

static void write_uuid(char *text, struct random *random)
{
    uint64_t bits = 0;
    for (const char *shape = "xxxxxxxx-xxxx-4xxx-yxxx-xxxxxxxxxxxx"; *shape; shape++) {
        bits = bits < 256 ? random_next(random) : bits >> 4;
        if (*shape == 'x' || *shape == 'y')
            *text++ = "0123456789abcdef"[*shape == 'x' ? bits & 15 : 8 | (bits & 3)];
        else
            *text++ = *shape;
    }
    *text = '\0';
}

static void write_prefixed(char *text, struct slice target, struct random *random)
{
    static const char letters[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";

    struct slice path = slice_cut(&target, '?');
    if (slice_ends_with(path, "/chat/completions"))
        text = stpcpy(text, "chatcmpl-");
    else if (slice_ends_with(path, "/completions"))
        text = stpcpy(text, "cmpl-");
    else
        text = stpcpy(text, slice_ends_with(path, "/generate") ? "gnt-" : "req-");

    uint64_t bits = 0;
    for (size_t i = 0; i < 24; i++) {
        bits = i % 8 == 0 ? random_next(random) : bits / (sizeof letters - 1);
        *text++ = letters[bits % (sizeof letters - 1)];
    }
    *text = '\0';
}

void request_id_assign(struct request_id *id, const struct http_request *request,
                       const struct options *options, struct random *random)
{
    struct slice given = find_given(request, options);
    if (given.length > 0 && given.length <= REQUEST_ID_BYTES_MAX)
        *(char *)mempcpy(id->text, given.data, given.length) = '\0';
    else if (options->makes_uuid_request_ids)
        write_uuid(id->text, random);
    else
        write_prefixed(id->text, request->target, random);
}
