#include "proxy/access/keys.h"

#include "config/document.h"
#include "http/headers.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>

bool key_digest_make(struct slice key, struct key_digest *digest)
{
    return EVP_Digest(key.data, key.length, digest->bytes, NULL, EVP_sha256(), NULL) == 1;
}

bool key_digests_equal(const struct key_digest *left, const struct key_digest *right)
{
    return CRYPTO_memcmp(left->bytes, right->bytes, sizeof left->bytes) == 0;
}

bool key_set_add(struct key_set *set, struct slice key, struct problem *problem)
{
    for (size_t i = 0; i < key.length; i++) {
        if (key.data[i] <= ' ' || key.data[i] > '~')
            return problem_set(problem, "a key must be one word of printable ASCII");
    }

    struct key_digest digest;
    set->digests.failed |= !key_digest_make(key, &digest);
    BUFFER_PUSH(&set->digests, digest);
    return !set->digests.failed || problem_set(problem, "out of memory");
}

static bool add_lines(struct key_set *set, struct slice rest, const char *path,
                      struct problem *problem)
{
    size_t length_before = set->digests.length;
    for (size_t number = 1; rest.length > 0; number++) {
        struct slice line = slice_cut(&rest, '\n');
        slice_skip(&line, "\xef\xbb\xbf");
        line = slice_trim(line);
        if (line.length > 0 && line.data[0] != '#' && !key_set_add(set, line, problem))
            return problem_locate(problem, path, number);
    }

    /* An empty file must not be taken for no guard at all. */
    return set->digests.length > length_before || problem_set(problem, "%s holds no key", path);
}

bool key_set_add_file(struct key_set *set, const char *path, struct problem *problem)
{
    struct buffer text = {0};
    bool valid = document_read_file(path, &text, problem) &&
                 add_lines(set, buffer_slice(&text), path, problem);
    buffer_free(&text);
    return valid;
}

bool key_set_has(const struct key_set *set, struct slice key)
{
    struct key_digest digest;
    if (key.length == 0 || key_set_is_empty(set) || !key_digest_make(key, &digest))
        return false;

    const struct key_digest *known = (const void *)set->digests.data;
    bool found = false;
    for (size_t i = 0; i < set->digests.length / sizeof *known; i++)
        found |= key_digests_equal(&known[i], &digest);
    return found;
}

void key_set_free(struct key_set *set)
{
    buffer_free(&set->digests);
}

struct slice key_shown_in(struct slice headers)
{
    struct slice value = http_find_header(headers, "authorization");
    if (!value.data)
        return http_find_header(headers, "x-api-key");
    return slice_is_caseless(slice_cut(&value, ' '), "bearer") ? slice_trim(value) : NO_SLICE;
}
