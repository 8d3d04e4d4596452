#include "net/tls_context.h"

#include "base/hash.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/stat.h>

struct tls_context {
    enum tls_side side;
    struct tls_files files;
    uint64_t stamp; /* The state of the files just before they were last read. */
    char distrust[160];
    char rejection[160];

    pthread_mutex_t lock;
    SSL_CTX *current;
};

static struct {
    pthread_mutex_t lock;
    struct tls_context *chosen;
    struct tls_context *standard;
} outgoing = {PTHREAD_MUTEX_INITIALIZER};

/* This follows links, so it also changes when a link is pointed at another file. */
static uint64_t stamp_file(struct tls_file file, uint64_t stamp)
{
    struct stat status;
    if (!file.path || file.pem || stat(file.path, &status) != 0)
        return stamp;

    uint64_t facts[] = {status.st_dev, status.st_ino, (uint64_t)status.st_size,
                        (uint64_t)status.st_ctim.tv_sec, (uint64_t)status.st_ctim.tv_nsec};
    return hash_bytes((struct slice){(const char *)facts, sizeof facts}, stamp);
}

static uint64_t stamp_files(const struct tls_files *files)
{
    return stamp_file(files->authority, stamp_file(files->key, stamp_file(files->certificate, 0)));
}

static bool refuse_file(struct tls_file file, const char *wanted, struct problem *problem)
{
    /* The earliest error is the cause, and the later ones are its callers giving up. */
    unsigned long error = ERR_peek_error();
    if (ERR_SYSTEM_ERROR(error))
        return problem_set(problem, "%s: cannot read %s: %s", file.flag, file.path,
                           strerror(ERR_GET_REASON(error)));

    const char *reason = ERR_reason_error_string(error);
    return problem_set(problem, "%s: %s is not %s (%s)", file.flag, file.path, wanted,
                       reason ? reason : "no reason given");
}

typedef bool take_certificate(SSL_CTX *settings, X509 *certificate, size_t position);

static bool present(SSL_CTX *settings, X509 *certificate, size_t position)
{
    return position == 0 ? SSL_CTX_use_certificate(settings, certificate) == 1
                         : SSL_CTX_add1_chain_cert(settings, certificate) == 1;
}

static bool trust(SSL_CTX *settings, X509 *certificate, size_t position)
{
    (void)position;
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(settings), certificate) == 1;
}

static bool read_certificates(SSL_CTX *settings, const char *pem, take_certificate *take)
{
    BIO *text = BIO_new_mem_buf(pem, -1);
    size_t count = 0;
    bool taken = true;
    for (X509 *next; text && taken && (next = PEM_read_bio_X509(text, NULL, NULL, ""));) {
        taken = take(settings, next, count++);
        X509_free(next);
    }
    BIO_free(text);

    /* Reading always ends with an error, which is this one if all was well. */
    if (count == 0 || !taken || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE)
        return false;
    ERR_clear_error();
    return true;
}

static bool use_chain(SSL_CTX *settings, struct tls_file chain)
{
    return chain.pem ? read_certificates(settings, chain.pem, present)
                     : SSL_CTX_use_certificate_chain_file(settings, chain.path) == 1;
}

static bool use_key(SSL_CTX *settings, struct tls_file file)
{
    if (!file.pem)
        return SSL_CTX_use_PrivateKey_file(settings, file.path, SSL_FILETYPE_PEM) == 1;

    BIO *text = BIO_new_mem_buf(file.pem, -1);
    EVP_PKEY *key = text ? PEM_read_bio_PrivateKey(text, NULL, NULL, "") : NULL;
    bool used = key && SSL_CTX_use_PrivateKey(settings, key) == 1;
    EVP_PKEY_free(key);
    BIO_free(text);
    return used;
}

static bool load_identity(SSL_CTX *settings, const struct tls_files *files, struct problem *problem)
{
    struct tls_file certificate = files->certificate;
    struct tls_file key = files->key;
    if (!certificate.path && !key.path)
        return true;
    if (!key.path)
        return problem_set(problem, "%s needs %s", certificate.flag, key.flag);
    if (!certificate.path)
        return problem_set(problem, "%s needs %s", key.flag, certificate.flag);

    /* Without a passphrase to try, OpenSSL would ask the terminal for one. */
    SSL_CTX_set_default_passwd_cb_userdata(settings, "");

    if (!use_chain(settings, certificate))
        return refuse_file(certificate, "a usable PEM certificate chain", problem);
    if (!use_key(settings, key) || SSL_CTX_check_private_key(settings) != 1)
        return refuse_file(key, "the certificate's key, as PEM without a passphrase", problem);
    return true;
}

static bool load_trust(SSL_CTX *settings, struct tls_file authority, struct problem *problem)
{
    SSL_CTX_set_verify(settings, SSL_VERIFY_PEER, NULL);
    if (!authority.path)
        return SSL_CTX_set_default_verify_paths(settings) == 1 ||
               problem_set(problem, "out of memory");

    /* Whatever the operator lists is trusted, though it be an intermediate or a server's own. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(settings), X509_V_FLAG_PARTIAL_CHAIN);
    bool loaded = authority.pem ? read_certificates(settings, authority.pem, trust)
                                : SSL_CTX_load_verify_file(settings, authority.path) == 1;
    return loaded || refuse_file(authority, "a PEM bundle of certificates", problem);
}

static SSL_CTX *load(enum tls_side side, const struct tls_files *files, struct problem *problem)
{
    ERR_clear_error();
    SSL_CTX *settings = SSL_CTX_new(side == TLS_SERVER ? TLS_server_method() : TLS_client_method());
    if (!settings) {
        problem_set(problem, "cannot set up TLS: out of memory, or OpenSSL is misconfigured");
        return NULL;
    }

    if (SSL_CTX_get_min_proto_version(settings) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
    SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF); /* Tickets cost us no memory. */
    SSL_CTX_set_read_ahead(settings, 1);
    SSL_CTX_set_mode(settings, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                   SSL_MODE_RELEASE_BUFFERS);

    bool has_protocol = !files->offers_http2 ||
                        SSL_CTX_set_alpn_protos(settings, (const unsigned char *)"\2h2", 3) == 0 ||
                        problem_set(problem, "out of memory");
    if (has_protocol && load_identity(settings, files, problem) &&
        (side == TLS_SERVER || load_trust(settings, files->authority, problem)))
        return settings;
    SSL_CTX_free(settings);
    return NULL;
}

bool tls_context_files_changed(const struct tls_context *context)
{
    return stamp_files(&context->files) != context->stamp;
}

bool tls_context_reload(struct tls_context *context, struct problem *problem)
{
    context->stamp = stamp_files(&context->files);
    SSL_CTX *fresh = load(context->side, &context->files, problem);
    if (!fresh)
        return false;

    pthread_mutex_lock(&context->lock);
    SSL_CTX *old = context->current;
    context->current = fresh;
    pthread_mutex_unlock(&context->lock);

    SSL_CTX_free(old); /* Each connection holds a reference of its own. */
    return true;
}

struct tls_context *tls_context_create(enum tls_side side, const struct tls_files *files,
                                       struct problem *problem)
{
    struct tls_context *context = malloc(sizeof *context);
    if (!context) {
        problem_set(problem, "out of memory");
        return NULL;
    }
    *context = (struct tls_context){.side = side, .files = *files};
    pthread_mutex_init(&context->lock, NULL);
    snprintf(context->distrust, sizeof context->distrust,
             "its TLS certificate is not from a trusted authority (%s)",
             files->authority.flag ? files->authority.flag : "--engine-tls-ca");
    snprintf(context->rejection, sizeof context->rejection,
             "it wants a TLS client certificate that it trusts (%s)",
             files->certificate.flag ? files->certificate.flag : "--engine-tls-cert");

    if (tls_context_reload(context, problem))
        return context;
    tls_context_destroy(context);
    return NULL;
}

void tls_context_destroy(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->current);
    pthread_mutex_destroy(&context->lock);
    free(context);
}

SSL *tls_context_begin(struct tls_context *context)
{
    pthread_mutex_lock(&context->lock);
    SSL *connection = SSL_new(context->current);
    pthread_mutex_unlock(&context->lock);
    return connection;
}

const char *tls_context_distrust(const struct tls_context *context)
{
    return context->distrust;
}

const char *tls_context_rejection(const struct tls_context *context)
{
    return context->rejection;
}

void tls_set_outgoing(struct tls_context *context)
{
    pthread_mutex_lock(&outgoing.lock);
    outgoing.chosen = context;
    pthread_mutex_unlock(&outgoing.lock);
}

struct tls_context *tls_outgoing(void)
{
    struct problem problem;
    pthread_mutex_lock(&outgoing.lock);

    /* Made on first use, because the system's bundle is slow to read and most fleets are plain. */
    if (!outgoing.chosen && !outgoing.standard)
        outgoing.standard = tls_context_create(TLS_CLIENT, &(struct tls_files){0}, &problem);
    struct tls_context *context = outgoing.chosen ? outgoing.chosen : outgoing.standard;

    pthread_mutex_unlock(&outgoing.lock);
    return context;
}

bool tls_trust_as_outsider(struct url *url, struct tls_context **context, struct problem *problem)
{
    if (!url->tls)
        return true;

    struct tls_files files = {.authority.flag = "SSL_CERT_FILE",
                              .certificate.flag = "only engines are shown one"};
    if (!*context)
        *context = tls_context_create(TLS_CLIENT, &files, problem);
    url->tls_context = *context;
    url->origin = hash_scramble(url->origin); /* Nor does it share an engine's connections. */
    return *context != NULL;
}
