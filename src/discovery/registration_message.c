#include "discovery/registration_message.h"

#include <stdio.h>

/* Addresses end up in headers and in the log. */
static bool read_http_address(struct slice text, struct registration *registration)
{
    char url[sizeof registration->url.authority];
    if (!slice_is_word(text) || slice_find(text, SLICE("/")) ||
        text.length > sizeof url - sizeof "http://")
        return false;

    struct problem unused;
    registration->rank = url_cut_rank(&text);
    snprintf(url, sizeof url, "http://%.*s", SLICE_PRINT(text));
    return url_parse(slice_of(url), &registration->url, &unused);
}

static bool read_size(const msgpack_object *value, uint32_t most, uint32_t *size)
{
    uint64_t number = 0;
    if (!unpack_is_missing(value) &&
        (!unpack_unsigned(value, &number) || number == 0 || number > most))
        return false;
    *size = (uint32_t)number;
    return true;
}

const char *registration_read(const msgpack_object *map, bool needs_mode,
                              struct registration *registration)
{
    struct slice type = unpack_string(unpack_field(map, "type"));
    if (!slice_is(type, "P") && !slice_is(type, "D"))
        return "it is not a MessagePack map whose type is P or D";
    registration->role = slice_is(type, "P") ? ROLE_PREFILL : ROLE_DECODE;

    if (!read_http_address(unpack_string(unpack_field(map, "http_address")), registration))
        return "its http_address is not HOST:PORT or HOST:PORT@RANK";

    struct kv_peer *peer = &registration->peer;
    struct slice address = unpack_string(unpack_field(map, "zmq_address"));
    if (!slice_is_word(address) || address.length >= sizeof peer->address)
        return "its zmq_address is not 1 to 255 ASCII characters, without spaces or controls";
    memcpy(peer->address, address.data, address.length);

    uint32_t ranks_max = registration->rank == NO_RANK ? RANKS_MAX : INT16_MAX;
    if (!read_size(unpack_field(map, "tp_size"), INT16_MAX, &peer->tensor_ranks) ||
        !read_size(unpack_field(map, "dp_size"), ranks_max, &registration->rank_count))
        return "its tp_size or dp_size is out of range";

    struct slice mode = unpack_string(unpack_field(map, "transfer_mode"));
    peer->writes = needs_mode && slice_is(mode, "WRITE");
    if (needs_mode && !peer->writes && !slice_is(mode, "READ"))
        return "its transfer_mode is not READ or WRITE";
    return NULL;
}
