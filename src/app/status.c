/* `kvroute status`: what the status page shows of a running router, in a terminal. */
#include "app/commands.h"
#include "app/status_text.h"
#include "http/fetch.h"
#include "net/tls_context.h"

#include <signal.h>
#include <stdlib.h>

#define REPLY_BYTES_MAX (64 * MIB)
static const double timeout_s = 10;

struct inquiry {
    struct loop loop;
    struct http_pool pool;
    struct url url;
    bool wants_json;
    struct buffer text;
    bool has_answer;
    struct problem problem;
};

static bool take_answer(struct inquiry *inquiry, const struct http_fetched *reply)
{
    const char *url = inquiry->url.text;
    if (reply->status == 0)
        return problem_set(&inquiry->problem, "cannot reach a router at %s: %s", url, reply->cause);
    if (reply->status == 401)
        return problem_set(&inquiry->problem,
                           getenv("KVROUTE_ADMIN_KEY")
                               ? "%s refuses the key in KVROUTE_ADMIN_KEY"
                               : "%s needs its admin key in KVROUTE_ADMIN_KEY",
                           url);

    struct json status;
    json_parse(reply->body, &status, NULL);
    struct slice refusal = json_raw_string(json_get(json_get(status, "error"), "message"));
    if (reply->status != 200 && refusal.data)
        return problem_set(&inquiry->problem, "%s answers %d: %.*s", url, reply->status,
                           SLICE_PRINT(refusal));
    if (json_type(json_get(status, "engines")) != JSON_ARRAY)
        return problem_set(&inquiry->problem, "%s is not kvroute: /kvroute/status gives %d", url,
                           reply->status);

    if (inquiry->wants_json)
        buffer_printf(&inquiry->text, "%.*s\n", SLICE_PRINT(reply->body));
    else
        status_write_text(status, &inquiry->text);
    return true;
}

static void on_fetched(void *owner, const struct http_fetched *reply)
{
    struct inquiry *inquiry = owner;
    inquiry->has_answer = take_answer(inquiry, reply);
    json_done();
    loop_finish(&inquiry->loop);
}

static bool read_arguments(struct inquiry *inquiry, int count, const char *const *arguments)
{
    const char *url = NULL;
    for (int i = 0; i < count; i++) {
        if (strcmp(arguments[i], "--json") == 0)
            inquiry->wants_json = true;
        else if (!url && arguments[i][0] != '-')
            url = arguments[i];
        else
            return problem_set(&inquiry->problem,
                               "status takes a router's URL and --json, not '%s'", arguments[i]);
    }

    /* The page's own address is what people have at hand. */
    struct slice text = slice_of(url ? url : "http://127.0.0.1:30000");
    text.length -= slice_ends_with(text, "/");
    if (slice_ends_with(text, "/kvroute") && !slice_ends_with(text, "//kvroute"))
        text.length -= strlen("/kvroute");
    return url_parse(text, &inquiry->url, &inquiry->problem);
}

int command_status(int count, const char *const *arguments)
{
    struct inquiry inquiry = {.problem = {"out of memory"}};
    if (!read_arguments(&inquiry, count, arguments))
        return command_refuse(EXIT_USAGE, &inquiry.problem);
    if (!command_trust(&inquiry.url, &inquiry.problem) || !loop_init(&inquiry.loop))
        return command_refuse(EXIT_FAILURE, &inquiry.problem);

    struct http_fetch_plan plan = {
        .url = &inquiry.url,
        .path = "/kvroute/status",
        .bearer = getenv("KVROUTE_ADMIN_KEY"),
        .reply_bytes_max = REPLY_BYTES_MAX,
        .timeout_s = timeout_s,
    };
    signal(SIGPIPE, SIG_IGN);
    http_pool_init(&inquiry.pool, &inquiry.loop, 0);
    if (!http_fetch_start(&inquiry.pool, &plan, on_fetched, &inquiry))
        loop_finish(&inquiry.loop);
    loop_run(&inquiry.loop);
    tls_context_destroy(inquiry.url.tls_context);

    return inquiry.has_answer ? command_print(&inquiry.text)
                              : command_refuse(EXIT_FAILURE, &inquiry.problem);
}
