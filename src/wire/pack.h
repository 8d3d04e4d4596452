/* Writing MessagePack, with msgpack-c's own functions, into a buffer. */
#pragma once

#include "base/buffer.h"

#include <msgpack.h>

static inline int pack_append(void *out, const char *data, size_t length)
{
    buffer_append(out, (struct slice){data, length});
    return 0;
}

static inline msgpack_packer pack_into(struct buffer *out)
{
    msgpack_packer packer;
    msgpack_packer_init(&packer, out, pack_append);
    return packer;
}

static inline void pack_slice(msgpack_packer *packer, struct slice text)
{
    msgpack_pack_str_with_body(packer, text.data, text.length);
}
