#include "feeds/lmcache/mirror.h"

#include "base/clock.h"
#include "feeds/lmcache/counters.h"
#include "feeds/lmcache/relay.h"
#include "replicas/replicas.h"

#define EARLY_BYTES_MAX (8 * MIB)
static const double early_lifetime_s = 5;

void lmcache_mirror_pass_on(const struct control *control, const struct lmcache_message *message)
{
    if (!control->replicas || !lmcache_is_relayed(message->kind))
        return;
    struct buffer relayed = {0};
    lmcache_relay_write(message, &relayed);
    if (!relayed.failed)
        replicas_relay(control->replicas, buffer_slice(&relayed));
    buffer_free(&relayed);
}

bool lmcache_mirror_keep(const struct control *control, struct lmcache_early_batches *early,
                         const struct lmcache_message *batch)
{
    if (!control->replicas || early->relayed.length >= EARLY_BYTES_MAX)
        return false;
    struct buffer relayed = {0};
    lmcache_relay_write(batch, &relayed);
    bool is_kept = !relayed.failed && buffer_push_slice(&early->relayed, buffer_slice(&relayed));
    buffer_free(&relayed);
    early->latest_s = clock_now_s();
    return is_kept;
}

void lmcache_mirror_release(struct lmcache_early_batches *early,
                            void (*take)(void *owner, const struct lmcache_message *batch),
                            void *owner)
{
    struct buffer kept = early->relayed;
    early->relayed = (struct buffer){0};

    struct unpacked unpacked = {0};
    for (struct slice rest = buffer_slice(&kept); rest.length > 0;) {
        struct lmcache_message batch;
        if (lmcache_relay_read(unpack(&unpacked, buffer_next_slice(&rest)), &batch))
            take(owner, &batch);
    }
    unpacked_free(&unpacked);
    buffer_free(&kept);
}

void lmcache_mirror_expire(struct lmcache_early_batches *early)
{
    if (clock_now_s() - early->latest_s < early_lifetime_s)
        return;
    for (struct slice rest = buffer_slice(&early->relayed); rest.length > 0;
         buffer_next_slice(&rest))
        lmcache_count_dropped("stale_sync", 1);
    buffer_free(&early->relayed);
}
