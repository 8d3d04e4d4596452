#include "control/static_fleet.h"

bool static_fleet_add(struct fleet *fleet, struct monitor *monitor, const struct options *options,
                      struct problem *problem)
{
    bool declared = options->dialect == DIALECT_PRODUCTION_STACK;
    const struct strings *urls = declared ? &options->static_backends : &options->worker_urls;

    for (size_t i = 0; i < urls->count; i++) {
        struct url url;
        if (!url_parse(slice_of(urls->items[i]), &url, problem))
            return false;
        if (url.tls)
            return problem_set(problem, "cannot use %s: TLS to engines is not supported", url.text);

        struct engine *engine = fleet_add(fleet, &url, problem);
        if (!engine)
            return false;
        if (declared &&
            !fleet_declare_model(engine, slice_of(options->static_models.items[i]), problem))
            return false;
        if (!monitor_watch(monitor, engine))
            return problem_set(problem, "out of memory");
    }
    return true;
}
