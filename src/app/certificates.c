#include "app/certificates.h"

#include "base/log.h"

static const double check_interval_s = 1;

static void refresh(struct tls_context *context, const char *peers, bool forced)
{
    if (!context || !(forced || tls_context_files_changed(context)))
        return;

    struct problem problem;
    if (tls_context_reload(context, &problem))
        log_info("reloaded the TLS files for %s", peers);
    else
        log_warning("keeping the old TLS files for %s: %s", peers, problem.message);
}

static void refresh_both(struct certificates *certificates, bool forced)
{
    refresh(certificates->for_clients, "clients", forced);
    refresh(certificates->for_engines, "engines", forced);
}

static void on_alarm(void *owner)
{
    struct certificates *certificates = owner;
    refresh_both(certificates, false);
    alarm_set(certificates->alarm, check_interval_s);
}

void certificates_reload(struct certificates *certificates)
{
    refresh_both(certificates, true);
}

static bool load(struct tls_context **context, enum tls_side side, const struct tls_files *files,
                 struct problem *problem)
{
    if (!files->certificate.path && !files->key.path && !files->authority.path)
        return true;
    *context = tls_context_create(side, files, problem);
    return *context != NULL;
}

bool certificates_start(struct certificates *certificates, struct loop *loop,
                        const struct options *options, struct problem *problem)
{
    struct tls_files for_clients = {
        .certificate = {"--tls-cert", options->tls_certificate},
        .key = {"--tls-key", options->tls_key},
    };
    struct tls_files for_engines = {
        .certificate = {"--engine-tls-cert", options->engine_certificate},
        .key = {"--engine-tls-key", options->engine_tls_key},
        .authority = {"--engine-tls-ca", options->engine_authority},
    };
    if (!load(&certificates->for_clients, TLS_SERVER, &for_clients, problem) ||
        !load(&certificates->for_engines, TLS_CLIENT, &for_engines, problem))
        return false;
    if (!certificates->for_clients && !certificates->for_engines)
        return true;

    tls_set_outgoing(certificates->for_engines);
    certificates->alarm = alarm_create(loop, on_alarm, certificates);
    if (!certificates->alarm)
        return problem_set(problem, "out of memory");
    alarm_set(certificates->alarm, check_interval_s);
    return true;
}

void certificates_stop(struct certificates *certificates)
{
    tls_set_outgoing(NULL);
    alarm_destroy(certificates->alarm);
    tls_context_destroy(certificates->for_clients);
    tls_context_destroy(certificates->for_engines);
}
