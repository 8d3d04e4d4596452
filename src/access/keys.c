#include "access/keys.h"

#include "config/document.h"
#include "config/variables.h"
#include "http/headers.h"

#include <ctype.h>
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

struct key_digest_text key_digest_write(const struct key_digest *digest)
{
    struct key_digest_text hex = {0};
    for (size_t i = 0; i < sizeof hex.text - 1; i++)
        hex.text[i] = "0123456789abcdef"[digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return hex;
}

bool key_digest_read(struct slice text, struct key_digest *digest)
{
    if (text.length != 2 * sizeof digest->bytes || !slice_has_only(text, isxdigit, ""))
        return false;
    for (size_t i = 0; i < sizeof digest->bytes; i++)
        digest->bytes[i] = (unsigned char)(hex_digit_value(text.data[2 * i]) * 16 +
                                           hex_digit_value(text.data[2 * i + 1]));
    return true;
}

bool keys_equal(struct slice left, struct slice right)
{
    struct key_digest one;
    struct key_digest other;
    return left.length > 0 && key_digest_make(left, &one) && key_digest_make(right, &other) &&
           key_digests_equal(&one, &other);
}

bool key_check(struct slice key, struct problem *problem)
{
    if (key.length == 0)
        return problem_set(problem, "a key is empty");
    if (variables_is_reference(key))
        return problem_set(problem, "a key is the name of a variable, which anyone could guess; "
                                    "only ${NAME} in a settings file is expanded");
    for (size_t i = 0; i < key.length; i++) {
        if (key.data[i] <= ' ' || key.data[i] > '~')
            return problem_set(problem, "a key must be one word of printable ASCII");
    }
    return true;
}

bool key_set_add(struct key_set *set, struct slice key, struct problem *problem)
{
    if (!key_check(key, problem))
        return false;

    struct key_digest digest;
    set->digests.failed |= !key_digest_make(key, &digest);
    BUFFER_PUSH(&set->digests, digest);
    set->is_required = true;
    return !set->digests.failed || problem_set(problem, "out of memory");
}

/* Takes one line. The key is empty if the line is blank or a comment. */
static struct slice cut_key(struct slice *rest)
{
    struct slice line = slice_cut(rest, '\n');
    slice_skip(&line, "\xef\xbb\xbf");
    line = slice_trim(line);
    return slice_starts_with(line, "#") ? NO_SLICE : line;
}

static bool add_lines(struct key_set *set, struct slice rest, const char *path,
                      struct problem *problem)
{
    size_t length_before = set->digests.length;
    for (size_t number = 1; rest.length > 0; number++) {
        struct slice key = cut_key(&rest);
        if (key.length > 0 && !key_set_add(set, key, problem))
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

bool key_set_salvage_file(struct key_set *set, const char *path)
{
    struct buffer text = {0};
    struct problem unused;
    bool is_readable = document_read_file(path, &text, &unused);
    bool is_starved = document_was_starved(&text);
    for (struct slice rest = buffer_slice(&text); is_readable && rest.length > 0;)
        key_set_add(set, cut_key(&rest), &unused);
    buffer_free(&text);
    return !is_starved && !set->digests.failed;
}

bool key_sets_equal(const struct key_set *left, const struct key_set *right)
{
    return slice_equal(buffer_slice(&left->digests), buffer_slice(&right->digests));
}

bool key_set_has_digest(const struct key_set *set, const struct key_digest *digest)
{
    const struct key_digest *known = (const void *)set->digests.data;
    bool found = false;
    for (size_t i = 0; i < key_set_count(set); i++)
        found |= key_digests_equal(&known[i], digest);
    return found;
}

bool key_set_has(const struct key_set *set, struct slice key)
{
    struct key_digest digest;
    return key.length > 0 && key_set_count(set) > 0 && key_digest_make(key, &digest) &&
           key_set_has_digest(set, &digest);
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
