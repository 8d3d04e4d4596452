/* `kvroute check`: validates the settings and probes each engine once, with no port open. */
#include "app/certificates.h"
#include "app/check_events.h"
#include "app/commands.h"
#include "app/name_audit.h"
#include "app/parts.h"
#include "app/process.h"
#include "base/json.h"
#include "discovery/discovery.h"
#include "monitor/monitor.h"
#include "proxy/proxy.h"
#include "replicas/address.h"
#include "tracing/otlp/exporter.h"

#include <stdlib.h>

enum {
    EXIT_ENGINES_SILENT = 3
};

struct check {
    const struct options *options;
    struct process process;
    struct router router;
    struct monitor monitor;
    struct control control;
    struct parts parts;
    struct certificates certificates;
    struct name_audit names;
    struct events_check events;
    struct alarm *probed;
    struct alarm *ending;
};

static void write_models(struct engine *engine, struct buffer *out)
{
    if (engine->card_count == 0)
        buffer_printf(out, ", but no model was learnt from %s/v1/models", engine->url.text);

    struct buffer card = {0};
    const char *separator = ", serves ";
    for (size_t i = 0; i < engine->card_count; i++) {
        const struct model *model = engine->cards[i].model;
        buffer_append_text(out, separator);
        json_write_string(out, slice_of(model->name));
        if (!fleet_write_card(engine, model, &card))
            buffer_append_text(out, " (which it does not list)");
        separator = ", ";
    }
    buffer_free(&card);
}

static bool lists_any_of_its_models(struct engine *engine)
{
    struct buffer card = {0};
    bool any = false;
    for (size_t i = 0; i < engine->card_count && !any; i++)
        any = fleet_write_card(engine, engine->cards[i].model, &card);
    buffer_free(&card);
    return any;
}

/* A probe passes on any status below 500, which shows only that some server is there. */
static bool check_answers(struct engine *engine, const struct options *options,
                          struct problem *problem)
{
    int status = engine->listing_status;
    if (status == 200)
        return lists_any_of_its_models(engine) ||
               problem_set(problem, "it lists %s",
                           engine->declared ? "none of its models in --static-models" : "no model");

    /* Where the router has no key, clients may bring their own. */
    if (status == 401 || status == 403)
        return !options->api_key ||
               problem_set(problem, "it refuses --api-key with status %d", status);

    return engine->probe_status / 100 == 2 ||
           problem_set(problem, "%s got status %d, and it lists no model; is the URL right?",
                       options->health_path, engine->probe_status);
}

/* Returns whether it answers as an engine that could serve. */
static bool write_engine(struct engine *engine, const struct options *options, struct buffer *out)
{
    buffer_printf(out, "%s %s", engine->url.text, engine->healthy ? "answers" : "is not ready");
    if (engine->healthy)
        write_models(engine, out);
    buffer_append_byte(out, '\n');

    struct problem problem;
    if (!engine->healthy || check_answers(engine, options, &problem))
        return engine->healthy;
    log_warning("engine %s could not serve requests: %s", engine->url.text, problem.message);
    return false;
}

/* Returns whether there are any. */
static bool write_failed_sources(struct buffer *out)
{
    bool any = false;
    for (enum discovered source = 0; source < DISCOVERED_COUNT; source++) {
        if (discovery_is_pending(source)) {
            buffer_printf(out, "Discovery by %s failed, so engines may be missing.\n",
                          discovered_word(source));
            any = true;
        }
    }
    return any;
}

/* Returns whether all of them were found, and answer. */
static bool write_engines(const struct check *check, struct buffer *out)
{
    const struct options *options = check->options;
    struct fleet_view *view = fleet_view(check->router.fleet);
    size_t count = view ? view->engine_count : 0;
    size_t answering = 0;
    out->failed |= !view;

    buffer_append_text(out, "\n# Engines\n");
    for (size_t i = 0; i < count; i++)
        answering += write_engine(view->engines[i], options, out);
    events_check_write(&check->events, out);
    bool is_incomplete = write_failed_sources(out);
    buffer_printf(out, "The settings are valid, and %zu of %zu engines answer.\n", answering,
                  count);
    fleet_view_release(view);
    return answering == count && !is_incomplete;
}

static void report(void *owner)
{
    struct check *check = owner;
    const struct options *options = check->options;
    struct buffer text = {0};

    name_audit_run(&check->names);
    buffer_printf(&text, "# Defaults, as for %s\n", options->defaults_name);
    options_write_settings(options, true, &text);
    buffer_append_text(&text, "\n# Set by flags, the file and variables\n");
    options_write_settings(options, false, &text);
    bool all_answer = write_engines(check, &text);

    check->process.status = command_print(&text);
    if (check->process.status == EXIT_SUCCESS && !all_answer)
        check->process.status = EXIT_ENGINES_SILENT;
    process_exit(&check->process, NULL);
}

static void on_probed(void *owner)
{
    struct check *check = owner;
    if (!check->events.ending)
        events_check_start(&check->events, &check->control, check->ending);
}

static void on_settled(void *owner)
{
    alarm_set(((struct check *)owner)->probed, 0);
}

static void stop(struct process *process)
{
    struct check *check = CONTAINER_OF(process, struct check, process);
    events_check_stop(&check->events);
    parts_stop(&check->parts);
    monitor_stop(&check->monitor);
    certificates_stop(&check->certificates);
    name_audit_stop(&check->names);
    alarm_destroy(check->probed);
    alarm_destroy(check->ending);
    exporter_stop(check->router.tracer);
    router_free(&check->router);
}

static bool check_store(const struct options *options, struct problem *problem)
{
    struct store_address address = {0};
    bool valid = !options->store_url || options->store_url[0] == '\0' ||
                 store_address_read(&address, options->store_url, options->store_password, problem);
    store_address_free(&address);
    return valid;
}

static bool start(struct check *check, const struct options *options, struct problem *problem)
{
    struct loop *loop = &check->process.loop;
    monitor_init(&check->monitor, loop, options, on_settled, check);
    check->probed = alarm_create(loop, on_probed, check);
    check->ending = alarm_create(loop, report, check);
    if (!check->probed || !check->ending)
        return problem_set(problem, "out of memory");
    if (!router_init(&check->router, options, problem) ||
        !exporter_start(options, &check->router.tracer, problem) ||
        !certificates_start(&check->certificates, loop, options, problem) ||
        !name_audit_init(&check->names, loop, &check->router, problem) ||
        !parts_check(options, problem) || !check_store(options, problem))
        return false;

    check->control = (struct control){
        .loop = loop,
        .options = options,
        .fleet = check->router.fleet,
        .monitor = &check->monitor,
        .placement = check->router.placement,
        .only_looks = true,
    };
    if (!parts_start(&check->parts, &check->control, problem))
        return false;

    /* Time for discovery, a probe and a model listing. */
    uv_update_time(&loop->uv);
    double patience_s =
        2 * options->health_timeout_s + MAX(options->health_timeout_s, options->query_timeout_s);
    alarm_set(check->probed, check->monitor.first_runs_pending > 0 ? patience_s : 0);
    return true;
}

static int run(const struct options *options)
{
    /* Warnings say why an engine is not ready, and which flags have no effect. */
    struct options harmless = *options;
    harmless.log_level = "warning";

    /* A file made now might belong to a user that the router cannot write as. */
    harmless.log_folder = NULL;
    harmless.access_log_path = NULL;

    struct check check = {options};
    process_init(&check.process, &harmless, stop);
    check.process.status = EXIT_FAILURE; /* If a signal comes before the report. */

    struct problem problem;
    if (start(&check, &harmless, &problem))
        return process_run(&check.process);

    /* Said as any other refusal is, and after the warnings that the log still holds. */
    process_exit(&check.process, NULL);
    process_run(&check.process);
    options_locate(options, &problem);
    return command_refuse(EXIT_FAILURE, &problem);
}

int command_check(int count, const char *const *arguments)
{
    struct options options = {0};
    int status = command_read_options(&options, count, arguments);
    if (status == 0)
        status = run(&options);
    options_free(&options);
    return status;
}
