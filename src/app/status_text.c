/* Strings are shown with their JSON escapes, so no name can send the terminal a command. */
#include "app/status_text.h"

static struct slice text_of(struct json object, const char *name)
{
    return json_raw_string(json_get(object, name));
}

static double number_of(struct json object, const char *name)
{
    double value;
    return slice_to_double(json_text(json_get(object, name)), &value) ? value : 0;
}

static void write_engine(struct json engine, int url_width, bool tracks_cache, struct buffer *out)
{
    struct slice held =
        tracks_cache ? json_text(json_get(engine, "cache_held_tokens")) : SLICE("-");
    buffer_printf(out, "%-*.*s  %-7.*s  %-12.*s  %9.0f  %10.0f  %6.0f  %9.*s  %9.0f  %-4.*s ",
                  url_width, SLICE_PRINT(text_of(engine, "url")),
                  SLICE_PRINT(text_of(engine, "role")), SLICE_PRINT(text_of(engine, "state")),
                  number_of(engine, "in_flight"), number_of(engine, "prefilling"),
                  number_of(engine, "others_requests"), SLICE_PRINT(held),
                  number_of(engine, "cache_tokens"), SLICE_PRINT(text_of(engine, "feed")));

    struct json model;
    const char *separator = " ";
    for (struct json_cursor models = json_items(json_get(engine, "models"));
         json_next_item(&models, &model); separator = ", ")
        buffer_printf(out, "%s%.*s", separator, SLICE_PRINT(json_raw_string(model)));
    struct slice health = text_of(engine, "health");
    if (json_is_true(json_get(engine, "drained")) && health.length > 0 &&
        !slice_is(health, "ready"))
        buffer_printf(out, "  (also %.*s)", SLICE_PRINT(health));
    buffer_append_byte(out, '\n');
}

static void write_engines(struct json status, struct buffer *out)
{
    bool tracks_cache = json_is_true(json_get(status, "tracks_cache"));
    struct json engines = json_get(status, "engines");
    struct json engine;
    int url_width = (int)strlen("ENGINE");
    for (struct json_cursor all = json_items(engines); json_next_item(&all, &engine);)
        url_width = MAX(url_width, (int)text_of(engine, "url").length);

    buffer_printf(out, "\n%-*s  %-7s  %-12s  %9s  %10s  %6s  %9s  %9s  %-4s  %s\n", url_width,
                  "ENGINE", "ROLE", "STATE", "IN FLIGHT", "PREFILLING", "OTHERS", "CACHED",
                  "CAPACITY", "FEED", "MODELS");
    for (struct json_cursor all = json_items(engines); json_next_item(&all, &engine);)
        write_engine(engine, url_width, tracks_cache, out);
}

/* `rows` are objects with a `value`, each named by the members in `labels`. */
static void write_shares(const char *title, struct json rows, const char *const *labels,
                         struct buffer *out)
{
    struct json row;
    double total = 0;
    for (struct json_cursor all = json_items(rows); json_next_item(&all, &row);)
        total += number_of(row, "value");
    if (total == 0)
        return;

    buffer_printf(out, "\n%s\n", title);
    for (struct json_cursor all = json_items(rows); json_next_item(&all, &row);) {
        double value = number_of(row, "value");
        buffer_printf(out, "%5.0f%% %14.0f ", 100 * value / total, value);
        for (const char *const *label = labels; *label; label++)
            buffer_printf(out, " %.*s", SLICE_PRINT(text_of(row, *label)));
        buffer_append_byte(out, '\n');
    }
}

static void write_policies(struct json status, struct buffer *out)
{
    if (json_is_set(json_get(status, "prefill_policy")))
        buffer_printf(out, "prefill by %.*s, decode by %.*s",
                      SLICE_PRINT(text_of(status, "prefill_policy")),
                      SLICE_PRINT(text_of(status, "decode_policy")));
    else
        buffer_append(out, text_of(status, "policy"));
}

void status_write_text(struct json status, struct buffer *out)
{
    buffer_printf(out, "kvroute %.*s, ", SLICE_PRINT(text_of(status, "version")));
    write_policies(status, out);
    buffer_printf(out,
                  ", up %.0f s%s\n"
                  "Requests: %.0f in flight, %.0f queued, %.0f held, %.0f served, %.0f failed\n",
                  number_of(status, "uptime_s"),
                  json_is_true(json_get(status, "shutting_down")) ? ", shutting down" : "",
                  number_of(status, "in_flight"), number_of(status, "queued"),
                  number_of(status, "held"), number_of(status, "successes"),
                  number_of(status, "failures"));
    write_engines(status, out);
    write_shares("Held requests by model, and what they wait for", json_get(status, "holds"),
                 (const char *const[]){"model", "reason", NULL}, out);
    write_shares("Prompt tokens by cause", json_get(status, "prompt_tokens"),
                 (const char *const[]){"cause", NULL}, out);
    write_shares("Decisions", json_get(status, "decisions"),
                 (const char *const[]){"algorithm", "decision", "reason", NULL}, out);
    write_shares("Prefill and decode decisions", json_get(status, "leg_decisions"),
                 (const char *const[]){"role", "algorithm", "reason", NULL}, out);
}
