/* production-stack's line for each dispatch. Tools parse it, so its wording is fixed. */
#include "proxy/request.h"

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
    log_write(LOG_INFO,
              "Routing request %s with session id %.*s to %s at %.6f, process time = %.4f",
              request->id.text, SLICE_PRINT(id), leg->lease.target->engine->url.text,
              clock_unix_s(), leg->started_s - request->arrived_s);
}
