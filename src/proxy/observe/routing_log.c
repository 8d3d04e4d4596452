/* production-stack's line for each dispatch. Tools parse it, so its wording is fixed. */
#include "proxy/observe/observers.h"

#include "base/clock.h"
#include "base/log.h"

bool routing_log_is_on(const struct options *options)
{
    return options->dialect == DIALECT_PRODUCTION_STACK && log_wants(LOG_INFO);
}

/* Sessions can be told apart by their API keys, and those must not reach a log. */
static bool names_credential(const char *session_key)
{
    static const char *const words[] = {"auth", "key", "token", "cookie", "secret", "password"};
    for (size_t i = 0; session_key && i < COUNT_OF(words); i++) {
        if (strcasestr(session_key, words[i]))
            return true;
    }
    return false;
}

void routing_log_write(const struct leg *leg)
{
    const struct request *request = leg->request;
    const struct session *session = &request->inspection.key.session;

    struct slice id = buffer_slice(&session->named_text);
    char digest[17];
    if (!session->has_named) {
        id = SLICE("None");
    } else if (names_credential(request->proxy->router->options->session_key)) {
        snprintf(digest, sizeof digest, "%08x", (unsigned)session->named_point);
        id = slice_of(digest);
    }

    /* As integers, since printing two doubles would add half to the cost of the line. */
    long long now_us = (long long)(clock_unix_s() * 1e6);
    long long taken = (long long)((leg->started_s - request->arrived_s) * 1e4 + 0.5);
    log_write(LOG_INFO,
              "Routing request %s with session id %.*s to %s at %lld.%06lld, "
              "process time = %lld.%04lld",
              request->id.text, SLICE_PRINT(id), leg->lease.target->engine->url.text,
              now_us / 1000000, now_us % 1000000, taken / 10000, taken % 10000);
}
