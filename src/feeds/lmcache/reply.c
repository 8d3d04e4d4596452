#include "feeds/lmcache/reply.h"

#include "wire/pack.h"

static void pack_text(msgpack_packer *packer, const char *text)
{
    pack_slice(packer, slice_of(text));
}

static void pack_text_field(msgpack_packer *packer, const char *name, struct slice text)
{
    pack_text(packer, name);
    if (text.data)
        pack_slice(packer, text);
    else
        msgpack_pack_nil(packer);
}

static void pack_flag_field(msgpack_packer *packer, const char *name, bool flag)
{
    pack_text(packer, name);
    if (flag)
        msgpack_pack_true(packer);
    else
        msgpack_pack_false(packer);
}

static msgpack_packer begin(struct buffer *out, const char *type, size_t field_count)
{
    msgpack_packer packer = pack_into(out);
    msgpack_pack_map(&packer, field_count + 1);
    pack_text_field(&packer, "type", slice_of(type));
    return packer;
}

void lmcache_reply_registered(struct buffer *out, struct slice heartbeat_url)
{
    msgpack_packer packer = begin(out, "RegisterRetMsg", 1);
    pack_text(&packer, "extra_config");
    msgpack_pack_map(&packer, heartbeat_url.length > 0);
    if (heartbeat_url.length > 0)
        pack_text_field(&packer, "heartbeat_url", heartbeat_url);
}

void lmcache_reply_heartbeat(struct buffer *out, const char *sync_reason)
{
    msgpack_packer packer = begin(out, "HeartbeatRetMsg", 1);
    pack_text(&packer, "commands");
    msgpack_pack_array(&packer, sync_reason != NULL);
    if (sync_reason) {
        msgpack_pack_map(&packer, 2);
        pack_text_field(&packer, "command_type", SLICE("full_sync"));
        pack_text_field(&packer, "reason", slice_of(sync_reason));
    }
}

void lmcache_reply_sync_started(struct buffer *out, struct slice sync_id, const char *refusal)
{
    msgpack_packer packer = begin(out, "FullSyncStartRetMsg", 3);
    pack_text_field(&packer, "sync_id", sync_id);
    pack_flag_field(&packer, "accepted", refusal == NULL);
    pack_text_field(&packer, "error_msg", slice_of(refusal));
}

void lmcache_reply_sync_status(struct buffer *out, struct slice sync_id, const uint32_t *missing,
                               size_t missing_count, double progress)
{
    msgpack_packer packer = begin(out, "FullSyncStatusRetMsg", 5);
    pack_text_field(&packer, "sync_id", sync_id);
    pack_flag_field(&packer, "is_complete", missing_count == 0);
    pack_text(&packer, "global_progress");
    msgpack_pack_double(&packer, progress);
    pack_flag_field(&packer, "can_exit_freeze", missing_count == 0);

    pack_text(&packer, "missing_batches");
    msgpack_pack_array(&packer, missing_count);
    for (size_t i = 0; i < missing_count; i++)
        msgpack_pack_uint32(&packer, missing[i]);
}

void lmcache_reply_peer(struct buffer *out, const struct lmcache_peer *peer)
{
    msgpack_packer packer = begin(out, "BatchedP2PLookupRetMsg", 1);
    pack_text(&packer, "layout_info");
    msgpack_pack_array(&packer, 1);
    msgpack_pack_array(&packer, 4);
    pack_text(&packer, peer->instance);
    pack_text(&packer, peer->location);
    msgpack_pack_uint64(&packer, peer->chunks);
    pack_text(&packer, peer->url);
}

void lmcache_reply_error(struct buffer *out, const char *error)
{
    msgpack_packer packer = begin(out, "ErrorMsg", 1);
    pack_text_field(&packer, "error", slice_of(error));
}
