#include "tenants/marks.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <stdio.h>

#define TAG_PREFIX "_kvt"
#define SEAL_PREFIX "kvs_"

enum {
    TAG_DIGITS = 16,
    SALT_DIGITS = 32,
    CHECK_BYTES = 16,
};

static bool derive(const char *purpose, const char *name, struct slice more,
                   struct key_digest *digest)
{
    struct buffer text = {0};
    buffer_printf(&text, "%s\n%s\n", purpose, name);
    buffer_append(&text, more);
    bool is_made = !text.failed && key_digest_make(buffer_slice(&text), digest);
    buffer_free(&text);
    return is_made;
}

void salt_make(const char *name, struct slice own_salt, struct buffer *out)
{
    struct key_digest digest = {0};
    bool is_made = derive("salt", name, own_salt, &digest);
    buffer_clear(out);
    buffer_printf(out, SALT_PREFIX "%.*s", SALT_DIGITS, key_digest_write(&digest).text);
    out->failed |= !is_made;
}

bool id_tag_make(const char *name, struct id_tag *tag)
{
    struct key_digest digest = {0};
    bool is_made = derive("tag", name, NO_SLICE, &digest);
    snprintf(tag->text, sizeof tag->text, TAG_PREFIX "%.*s", TAG_DIGITS,
             key_digest_write(&digest).text);
    return is_made;
}

struct slice id_tag_find(struct slice id)
{
    size_t length = strlen(TAG_PREFIX) + TAG_DIGITS;
    struct slice tag = id.length >= length ? slice_after(id, id.length - length) : NO_SLICE;
    struct slice digits = tag;
    return slice_skip(&digits, TAG_PREFIX) && slice_has_only(digits, isxdigit, "") ? tag : NO_SLICE;
}

bool id_is_sealed(struct slice id)
{
    return slice_skip(&id, SEAL_PREFIX) && id.length > 2 * (size_t)CHECK_BYTES &&
           slice_has_only(id, isxdigit, "");
}

/* AES-SIV needs no nonce, so an id is always sealed alike. `bytes` has its check, then its text. */
static bool run_cipher(const char *name, const char *secret, bool seals, unsigned char *bytes,
                       size_t length)
{
    struct key_digest key;
    unsigned char *text = bytes + CHECK_BYTES;
    int written;
    EVP_CIPHER *cipher = EVP_CIPHER_fetch(NULL, "AES-128-SIV", NULL);
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    bool is_done =
        cipher && context && derive("seal", name, slice_of(secret), &key) &&
        EVP_CipherInit_ex2(context, cipher, key.bytes, NULL, seals, NULL) == 1 &&
        (seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_SET_TAG, CHECK_BYTES, bytes) == 1) &&
        EVP_CipherUpdate(context, text, &written, text, (int)length) == 1 &&
        EVP_CipherFinal_ex(context, text, &written) == 1 &&
        (!seals || EVP_CIPHER_CTX_ctrl(context, EVP_CTRL_AEAD_GET_TAG, CHECK_BYTES, bytes) == 1);
    EVP_CIPHER_CTX_free(context);
    EVP_CIPHER_free(cipher);
    return is_done;
}

void id_seal(const char *name, const char *secret, struct slice id, struct buffer *out)
{
    unsigned char bytes[CHECK_BYTES + SEALED_ID_BYTES_MAX] = {0};
    id = slice_first(id, SEALED_ID_BYTES_MAX);
    memcpy(bytes + CHECK_BYTES, id.data, id.length);
    out->failed |= !run_cipher(name, secret, true, bytes, id.length);
    buffer_append_text(out, SEAL_PREFIX);
    for (size_t i = 0; i < CHECK_BYTES + id.length; i++)
        buffer_printf(out, "%02x", bytes[i]);
}

bool id_open(const char *name, const char *secret, struct slice sealed, struct buffer *out)
{
    unsigned char bytes[CHECK_BYTES + SEALED_ID_BYTES_MAX];
    struct slice digits = sealed;
    slice_skip(&digits, SEAL_PREFIX);
    size_t count = digits.length / 2;
    if (!id_is_sealed(sealed) || digits.length % 2 != 0 || count > sizeof bytes)
        return false;

    for (size_t i = 0; i < count; i++)
        bytes[i] = (unsigned char)(hex_digit_value(digits.data[2 * i]) * 16 +
                                   hex_digit_value(digits.data[2 * i + 1]));
    if (!run_cipher(name, secret, false, bytes, count - CHECK_BYTES))
        return false;
    buffer_append(out, (struct slice){(const char *)bytes + CHECK_BYTES, count - CHECK_BYTES});
    return true;
}
