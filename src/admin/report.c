#include "admin/report.h"

#include "proxy/respond.h"

#include <stdlib.h>

struct report {
    uv_work_t work;
    struct proxy *proxy;
    struct http_exchange *exchange; /* NULL if the client has left. */
    const char *content_type;
    report_writer *write;
    struct buffer text;
    struct tenant_list tenants;
};

static void write_report(uv_work_t *work)
{
    struct report *report = CONTAINER_OF(work, struct report, work);
    struct router *router = report->proxy->router;
    struct fleet_view *view = fleet_view(router->fleet);
    if (view)
        report->write(router, view, &report->tenants, &report->text);
    else
        report->text.failed = true;
    fleet_view_release(view);
}

static void send_report(uv_work_t *work, int status)
{
    (void)status;
    struct report *report = CONTAINER_OF(work, struct report, work);
    if (report->exchange)
        respond(report->proxy, report->exchange, 200, report->content_type, &report->text);
    buffer_free(&report->text);
    tenant_list_free(&report->tenants);
    free(report);
}

static void on_closed(void *owner)
{
    struct report *report = owner;
    respond_to_nobody(report->proxy, report->exchange);
    report->exchange = NULL;
}

void report_serve(struct proxy *proxy, struct http_exchange *exchange, const char *content_type,
                  struct buffer opening, struct tenant_list tenants, report_writer *write)
{
    static const struct http_exchange_events events = {.closed = on_closed};

    struct report *report = malloc(sizeof *report);
    if (!report) {
        buffer_free(&opening);
        tenant_list_free(&tenants);
        respond_error(proxy, exchange, 503, "the router is out of memory");
        return;
    }
    *report = (struct report){.proxy = proxy, exchange, content_type, write, opening, tenants};
    http_exchange_watch(exchange, &events, report);
    uv_queue_work(&proxy->loop->uv, &report->work, write_report, send_report);
}
