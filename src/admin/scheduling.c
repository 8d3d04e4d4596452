/* vllm-project/router's routes for sessions and for program scheduling. */
#include "admin/admin.h"

#include "base/json.h"
#include "proxy/respond.h"

void admin_scheduling(struct proxy *proxy, struct http_exchange *exchange)
{
    struct buffer body = {0};
    if (!proxy->router->options->schedules_programs) {
        buffer_append_text(&body, "{\"enabled\":false,\"error\":\"program scheduling is off "
                                  "(--enable-program-scheduling)\"}");
        respond(proxy, exchange, 404, "application/json", &body);
        return;
    }
    buffer_append_text(&body, "{\"enabled\":true");
    json_add_number(&body, "held", (double)proxy->router->scheduler.held);
    buffer_append_byte(&body, '}');
    respond(proxy, exchange, 200, "application/json", &body);
}

void admin_finish_session(struct proxy *proxy, struct http_exchange *exchange)
{
    char storage[PATH_BYTES_MAX];
    struct slice id = query_find(http_exchange_request(exchange)->target, "session_id", storage);

    struct buffer body = {0};
    if (!id.data) {
        buffer_append_text(&body, "name the session with ?session_id=");
        respond(proxy, exchange, 400, "text/plain; charset=utf-8", &body);
        return;
    }
    placement_finish_session(proxy->router->placement, id);
    buffer_append_text(&body, "{\"status\":\"ok\",\"session_id\":");
    json_write_string(&body, id);
    buffer_append_byte(&body, '}');
    respond(proxy, exchange, 200, "application/json", &body);
}
