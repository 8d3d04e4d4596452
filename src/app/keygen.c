/* Prints a new key for a client, and the digest that stands for it in the tenants file. */
#include "access/keys.h"
#include "app/commands.h"
#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>

int command_keygen(int count, const char *const *arguments)
{
    (void)arguments;
    if (count > 0)
        return command_refuse(EXIT_USAGE, &(struct problem){"keygen takes no arguments"});

    char key[64];
    snprintf(key, sizeof key, "sk-%016" PRIx64 "%016" PRIx64 "%016" PRIx64, random_seed(),
             random_seed(), random_seed());

    struct key_digest digest = {0};
    struct buffer text = {.failed = !key_digest_make(slice_of(key), &digest)};
    buffer_printf(&text, "key: %s\nkey_sha256: %s\n", key, key_digest_write(&digest).text);
    return command_print(&text);
}
