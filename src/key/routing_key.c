#include "key/routing_key.h"

#include "base/hash.h"

#include <stdlib.h>

void routing_key_set_model(struct routing_key *key, struct slice model)
{
    key->scope = hash_bytes(model, key->salt);
}

void routing_key_free(struct routing_key *key)
{
    free(key->blocks);
    buffer_free(&key->session.named_text);
    buffer_free(&key->session.hash_key);
    *key = (struct routing_key){0};
}
