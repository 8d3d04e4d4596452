#include "net/tls.h"

#include "net/stream.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

enum {
    RECORD_BYTES_MAX = SSL3_RT_MAX_PLAIN_LENGTH
};

static const char cut_short[] = "the connection was closed without TLS's closing alert";

static bool expect_host(SSL *connection, const char *host)
{
    /* An address is checked as one, and may not be sent as a server name. */
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(connection), host) == 1)
        return true;
    SSL_set_hostflags(connection, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);

    /* The dot that ends an absolute name is in no certificate. */
    char name[TLSEXT_MAXLEN_host_name + 1];
    struct slice bare = slice_of(host);
    bare.length -= bare.length > 1 && slice_ends_with(bare, ".");
    snprintf(name, sizeof name, "%.*s", SLICE_PRINT(bare));
    return SSL_set1_host(connection, name) == 1 && SSL_set_tlsext_host_name(connection, name) == 1;
}

bool tls_init(struct tls *tls, struct tls_context *context, int descriptor, const char *host)
{
    SSL *connection = context ? tls_context_begin(context) : NULL;
    if (!connection || SSL_set_fd(connection, descriptor) != 1 ||
        (host && !expect_host(connection, host))) {
        SSL_free(connection);
        return false;
    }

    if (host)
        SSL_set_connect_state(connection);
    else
        SSL_set_accept_state(connection);
    *tls =
        (struct tls){connection, context, .read_awaits = UV_READABLE, .write_awaits = UV_WRITABLE};
    return true;
}

void tls_free(struct tls *tls)
{
    SSL_free(tls->connection);
}

static const char *explain_verification(const struct tls *tls)
{
    long result = SSL_get_verify_result(tls->connection);
    switch (result) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return "its TLS certificate is for another name or address";
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return "its TLS certificate has expired";
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
        return tls_context_distrust(tls->context);
    default:
        return X509_verify_cert_error_string(result);
    }
}

static const char *explain(struct tls *tls, unsigned long error)
{
    switch (ERR_GET_REASON(error)) {
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
        return explain_verification(tls);
    case SSL_R_UNEXPECTED_EOF_WHILE_READING:
        return cut_short;
    case SSL_R_WRONG_VERSION_NUMBER:
        return "it did not answer in TLS";
    case SSL_R_TLSV13_ALERT_CERTIFICATE_REQUIRED:
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
    case SSL_R_SSLV3_ALERT_BAD_CERTIFICATE:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED:
    case SSL_R_SSLV3_ALERT_CERTIFICATE_UNKNOWN:
    case SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE:
        tls->was_rejected = true;
        return tls_context_rejection(tls->context);
    default:
        return ERR_reason_error_string(error) ? ERR_reason_error_string(error) : "TLS failed";
    }
}

/* OpenSSL judges a call by these two, so nothing may be left in them from an earlier one. */
static void clear_errors(void)
{
    ERR_clear_error();
    errno = 0;
}

/* Handles a failed TLS call. Returns 0 if the call must only wait, and notes the event awaited. */
static int interpret(struct tls *tls, int result, int *awaits)
{
    int cause = errno;
    switch (SSL_get_error(tls->connection, result)) {
    case SSL_ERROR_WANT_READ:
        *awaits = UV_READABLE;
        return 0;
    case SSL_ERROR_WANT_WRITE:
        *awaits = UV_WRITABLE;
        return 0;
    case SSL_ERROR_ZERO_RETURN:
        tls->fault = "the connection was closed";
        return STREAM_ENDED;
    case SSL_ERROR_SYSCALL:
        tls->fault = cause ? uv_strerror(-cause) : cut_short;
        return STREAM_BROKEN;
    default:
        tls->fault = explain(tls, ERR_peek_error());
        return STREAM_BROKEN;
    }
}

int tls_handshake(struct tls *tls)
{
    clear_errors();
    tls->read_awaits = UV_READABLE;
    int result = SSL_do_handshake(tls->connection);
    if (result == 1) {
        tls->has_unread = SSL_has_pending(tls->connection);
        return 1;
    }

    int ending = interpret(tls, result, &tls->read_awaits);
    if (ending == STREAM_ENDED || tls->fault == cut_short)
        tls->fault = "it hung up during the TLS handshake";
    return ending ? STREAM_BROKEN : 0;
}

ssize_t tls_read(struct tls *tls, char *into, size_t capacity)
{
    size_t total = 0;
    tls->read_awaits = UV_READABLE;

    while (!tls->ending && total < capacity) {
        size_t length;
        clear_errors();
        if (SSL_read_ex(tls->connection, into + total, capacity - total, &length) != 1) {
            /* Half a record may be left, but only the socket can complete that. */
            tls->ending = interpret(tls, 0, &tls->read_awaits);
            tls->has_unread = tls->ending != 0;
            break;
        }
        total += length;

        /* After a short record the socket is most likely empty, and asking costs a system call. */
        tls->has_unread = SSL_has_pending(tls->connection);
        if (!tls->has_unread && length < RECORD_BYTES_MAX)
            break;
    }
    return total > 0 ? (ssize_t)total : tls->ending;
}

/* Up to a record's worth of what follows `offset`. Small parts are joined, to share one record. */
static struct slice next_record(const struct slice *parts, size_t count, size_t offset, char *space)
{
    size_t length = 0;
    for (size_t i = 0; i < count && length < RECORD_BYTES_MAX; i++) {
        size_t skip = MIN(offset, parts[i].length);
        offset -= skip;

        struct slice piece = slice_first(slice_after(parts[i], skip), RECORD_BYTES_MAX - length);
        if (piece.length == RECORD_BYTES_MAX)
            return piece;
        if (piece.length > 0)
            memcpy(space + length, piece.data, piece.length);
        length += piece.length;
    }
    return (struct slice){space, length};
}

ssize_t tls_write(struct tls *tls, const struct slice *parts, size_t count)
{
    char space[RECORD_BYTES_MAX];
    size_t total = 0;
    tls->write_awaits = UV_WRITABLE;

    for (;;) {
        struct slice record = next_record(parts, count, total, space);
        if (record.length == 0 || total >= STREAM_TURN_BYTES_MAX)
            return (ssize_t)total;

        /* A record that is half sent counts as unsent, and OpenSSL resumes it on the next offer. */
        size_t length;
        clear_errors();
        if (SSL_write_ex(tls->connection, record.data, record.length, &length) != 1)
            return interpret(tls, 0, &tls->write_awaits) == 0 ? (ssize_t)total : STREAM_BROKEN;
        total += length;
    }
}

bool tls_finish_writing(struct tls *tls)
{
    clear_errors();
    int result = SSL_shutdown(tls->connection);
    return result >= 0 || SSL_get_error(tls->connection, result) != SSL_ERROR_WANT_WRITE;
}
