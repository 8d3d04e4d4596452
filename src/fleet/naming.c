#include "fleet/state.h"

#include "base/clock.h"

#include <openssl/sha.h>
#include <stdio.h>

/* A version 5 UUID in the DNS namespace, so that every replica gives an engine the same id. */
struct engine_naming engine_naming_of(const char *name)
{
    static const unsigned char dns[] = {0x6b, 0xa7, 0xb8, 0x10, 0x9d, 0xad, 0x11, 0xd1,
                                        0x80, 0xb4, 0x00, 0xc0, 0x4f, 0xd4, 0x30, 0xc8};
    struct engine_naming naming = {.created_unix_s = (int64_t)clock_unix_s()};
    snprintf(naming.name, sizeof naming.name, "%s", name);

    unsigned char text[sizeof dns + sizeof naming.name];
    unsigned char digest[SHA_DIGEST_LENGTH];
    memcpy(text, dns, sizeof dns);
    memcpy(text + sizeof dns, naming.name, sizeof naming.name);
    SHA1(text, sizeof dns + strlen(naming.name), digest);
    digest[6] = (digest[6] & 0x0f) | 0x50;
    digest[8] = (digest[8] & 0x3f) | 0x80;

    char *next = naming.id;
    for (size_t i = 0; i < 16; i++) {
        if (i == 4 || i == 6 || i == 8 || i == 10)
            *next++ = '-';
        next += snprintf(next, 3, "%02x", digest[i]);
    }
    return naming;
}

void fleet_name_engine(struct engine *engine, const char *name)
{
    struct engine_naming naming = engine_naming_of(name);
    pthread_mutex_lock(&engine->fleet->lock);
    engine->naming = naming;
    pthread_mutex_unlock(&engine->fleet->lock);
}

struct engine_naming fleet_read_naming(const struct engine *engine)
{
    pthread_mutex_lock(&engine->fleet->lock);
    struct engine_naming naming = engine->naming;
    pthread_mutex_unlock(&engine->fleet->lock);
    return naming;
}

struct engine *fleet_find_by_id(struct fleet *fleet, struct slice id)
{
    struct engine *found = NULL;
    pthread_mutex_lock(&fleet->lock);
    for (size_t i = 0; i < fleet->engine_count && !found; i++) {
        if (slice_is_caseless(id, fleet->engines[i]->naming.id))
            found = engine_retain(fleet->engines[i]);
    }
    pthread_mutex_unlock(&fleet->lock);
    return found;
}
