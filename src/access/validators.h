/* Servers that say whether a client's key is good, and a bounded memory of what they said. */
#pragma once

#include "access/keys.h"
#include "config/options.h"
#include "http/pool.h"

enum key_verdict {
    KEY_UNKNOWN,
    KEY_ACCEPTED,
    KEY_REFUSED,
};

/* Shared by all loops. */
struct validators;

/* Leaves `validators` NULL if the options name none. */
bool validators_create(const struct options *options, struct validators **validators,
                       struct problem *problem);
void validators_destroy(struct validators *validators); /* Accepts NULL. */

enum key_verdict validators_recall(struct validators *validators, struct slice key);

/* Ends the validation. KEY_UNKNOWN means that a server that might have accepted did not answer. */
typedef void validation_done(void *owner, enum key_verdict verdict);

struct validation;

/* Asks each in turn. NULL means that too many keys are being checked already. */
struct validation *validation_start(struct validators *validators, struct http_pool *pool,
                                    struct slice key, validation_done *done, void *owner);
void validation_cancel(struct validation *validation);
