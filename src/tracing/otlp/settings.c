/*
 * Variables are judged here, once tracing is wanted, and not with the other options: platforms set
 * them for every program, and must not thereby stop a router that does not trace.
 */
#include "tracing/otlp/settings.h"

#include "http/grpc.h"
#include "http/headers.h"
#include "net/tls_context.h"
#include "tracing/span.h"

#include <ctype.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <unistd.h>

/* A value, and the flag or variable that gave it. */
struct setting {
    const char *source;
    struct slice value; /* Absent if empty. */
};

static struct setting from_variable(const char *name)
{
    struct slice value = slice_trim(slice_of(getenv(name)));
    return (struct setting){name, value.length > 0 ? value : NO_SLICE};
}

/* The flag, or else the variable for traces, or else the one for all signals. */
#define CHOOSE(flag, value, name) \
    choose(flag, value, "OTEL_EXPORTER_OTLP_TRACES_" name, "OTEL_EXPORTER_OTLP_" name)

static struct setting choose(const char *flag, const char *value, const char *specific,
                             const char *general)
{
    if (value && value[0])
        return (struct setting){flag, slice_of(value)};
    struct setting setting = from_variable(specific);
    if (!setting.value.data)
        setting = from_variable(general);
    return setting.value.data ? setting : (struct setting){flag, NO_SLICE};
}

bool otlp_is_wanted(const struct options *options)
{
    return (options->enable_trace || (options->otel_endpoint && options->otel_endpoint[0])) &&
           !slice_is_caseless(from_variable("OTEL_SDK_DISABLED").value, "true");
}

static bool read_protocol(struct otlp_settings *settings, const struct options *options,
                          struct problem *problem)
{
    struct setting protocol = CHOOSE("--otel-protocol", options->otel_protocol, "PROTOCOL");
    settings->uses_grpc = !protocol.value.data || slice_is_caseless(protocol.value, "grpc");
    return settings->uses_grpc || slice_is_caseless(protocol.value, "http/protobuf") ||
           problem_set(problem, "%s cannot be '%.*s': it must be grpc or http/protobuf",
                       protocol.source, SLICE_PRINT(protocol.value));
}

static struct setting choose_endpoint(const struct options *options)
{
    if (options->otel_endpoint && options->otel_endpoint[0])
        return (struct setting){"--otel-endpoint", slice_of(options->otel_endpoint)};
    return CHOOSE("--otlp-traces-endpoint", options->otlp_endpoint, "ENDPOINT");
}

static bool read_endpoint(struct otlp_settings *settings, const struct options *options,
                          struct problem *problem)
{
    struct setting endpoint = choose_endpoint(options);
    struct slice rest = endpoint.value.data ? endpoint.value : SLICE("localhost");
    if (slice_find(rest, SLICE("?")))
        return problem_set(problem, "%s may not hold a query; see --otel-headers", endpoint.source);

    const char *separator = slice_find(rest, SLICE("://"));
    struct slice scheme = separator ? slice_between(rest.data, separator) : SLICE("http");
    rest = separator ? slice_after(rest, scheme.length + 3) : rest;
    if (options->otel_secure && slice_is_caseless(scheme, "http"))
        scheme = SLICE("https");

    /* A bare host means the protocol's usual port. */
    bool has_port = slice_find(rest, SLICE(":")) && !slice_ends_with(rest, "]");
    const char *port = settings->uses_grpc ? ":4317" : ":4318";
    if (separator || has_port || slice_find(rest, SLICE("/")))
        port = "";

    char text[1024];
    snprintf(text, sizeof text, "%.*s://%.*s%s", SLICE_PRINT(scheme), SLICE_PRINT(rest), port);
    if (!url_parse(slice_of(text), &settings->url, problem))
        return problem_set(problem, "%s: %s", endpoint.source, problem->message);

    struct slice path = slice_of(settings->url.path);
    if (settings->uses_grpc && path.length > 0)
        return problem_set(problem,
                           "%s has a path, which gRPC cannot use; for OTLP over HTTP, give "
                           "--otel-protocol http/protobuf",
                           endpoint.source);

    /* The standard takes the variable for traces as the whole URL, and the other as a base. */
    if (strcmp(endpoint.source, "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == 0)
        settings->path = path.length > 0 ? "" : "/";
    else
        settings->path = slice_ends_with(path, "/v1/traces") ? "" : "/v1/traces";
    return true;
}

static struct tls_file as_file(struct setting setting)
{
    return (struct tls_file){setting.source, setting.value.data};
}

static bool read_trust(struct otlp_settings *settings, const struct options *options,
                       struct problem *problem)
{
    struct tls_files files = {
        as_file(CHOOSE("--otel-tls-cert", options->otel_certificate, "CLIENT_CERTIFICATE")),
        as_file(CHOOSE("--otel-tls-key", options->otel_key, "CLIENT_KEY")),
        as_file(CHOOSE("--otel-tls-ca", options->otel_authority, "CERTIFICATE")),
        .offers_http2 = settings->uses_grpc,
    };
    if (!settings->url.tls)
        return !(options->otel_authority || options->otel_certificate || options->otel_key) ||
               problem_set(problem, "the --otel-tls flags need --otel-secure or an https:// "
                                    "collector");
    settings->url.tls_context = tls_context_create(TLS_CLIENT, &files, problem);
    return settings->url.tls_context != NULL;
}

/* Takes the next of "key=value,key=value", decoding the value. An item without = has no key. */
static bool take_pair(struct slice *rest, struct slice *key, struct buffer *value)
{
    struct slice item = NO_SLICE;
    while (rest->data && item.length == 0)
        item = slice_trim(slice_cut(rest, ','));
    if (item.length == 0)
        return false;

    *key = slice_trim(slice_cut(&item, '='));
    if (!item.data)
        *key = NO_SLICE;
    buffer_clear(value);
    for (item = slice_trim(item); item.length > 0;)
        buffer_append_byte(value, url_take_decoded(&item));
    return true;
}

static const char *add_header(struct buffer *headers, struct slice key, struct slice value)
{
    static const char *const ours[] = {"host",       "content-type", "content-length",
                                       "connection", "te",           "transfer-encoding"};
    char name[128] = "";
    for (size_t i = 0; i < key.length && key.length < sizeof name; i++)
        name[i] = (char)tolower((unsigned char)key.data[i]);
    if (name[0] == ':' || !nghttp2_check_header_name((const uint8_t *)name, strlen(name)))
        return "is not NAME=VALUE";
    if (!nghttp2_check_header_value((const uint8_t *)value.data, value.length))
        return "holds a control character";
    for (size_t i = 0; i < COUNT_OF(ours); i++) {
        if (strcmp(name, ours[i]) == 0)
            return "names a header that the protocol sets";
    }
    http_write_header(headers, name, value);
    return NULL;
}

static bool read_headers(struct otlp_settings *settings, const struct options *options,
                         struct problem *problem)
{
    struct setting headers = CHOOSE("--otel-headers", options->otel_headers, "HEADERS");
    struct buffer value = {0};
    struct slice key;
    const char *fault = NULL;
    size_t count = 0;
    while (!fault && take_pair(&headers.value, &key, &value)) {
        fault = ++count > GRPC_METADATA_MAX
                    ? "is one too many"
                    : add_header(&settings->headers, key, buffer_slice(&value));
        settings->headers.failed |= value.failed;
    }
    buffer_free(&value);

    /* The message gives only a position, since any part of the text may be a secret. */
    return !fault || problem_set(problem, "%s: item %zu %s", headers.source, count, fault);
}

static bool read_resource(struct otlp_settings *settings, const struct options *options,
                          struct problem *problem)
{
    char host[256] = "";
    char instance[sizeof host + 16];
    gethostname(host, sizeof host - 1);
    snprintf(instance, sizeof instance, "%s-%d", host, getpid());
    bool is_named =
        options->overrides_otel_service || from_variable("OTEL_SERVICE_NAME").value.data;

    struct {
        const char *key;
        const char *value; /* NULL once the variable has given another. */
        bool is_final;
    } own[] = {
        {"service.name", options->otel_service, is_named},
        {"service.version", KVROUTE_VERSION},
        {"service.instance.id", instance},
    };

    struct setting attributes = from_variable("OTEL_RESOURCE_ATTRIBUTES");
    struct buffer value = {0};
    struct slice key = SLICE("-");
    while (take_pair(&attributes.value, &key, &value) && key.length > 0) {
        size_t i = 0;
        while (i < COUNT_OF(own) && !slice_is(key, own[i].key))
            i++;
        if (i < COUNT_OF(own) && own[i].is_final)
            continue;
        if (i < COUNT_OF(own))
            own[i].value = NULL;
        span_describe_resource(&settings->resource, key, buffer_slice(&value));
    }
    buffer_free(&value);

    for (size_t i = 0; i < COUNT_OF(own); i++) {
        if (own[i].value)
            span_describe_resource(&settings->resource, slice_of(own[i].key),
                                   slice_of(own[i].value));
    }
    return key.length > 0 ||
           problem_set(problem, "%s must be KEY=VALUE,KEY=VALUE", attributes.source);
}

static bool read_sampler(struct sampler *sampler, const struct options *options,
                         struct problem *problem)
{
    *sampler = (struct sampler){.ratio = options->otel_sampling};
    struct setting name = from_variable("OTEL_TRACES_SAMPLER");
    if (options->overrides_otel_sampler || !name.value.data)
        return true;

    struct slice kind = name.value;
    sampler->ignores_parent = !slice_skip(&kind, "parentbased_");
    sampler->ratio = slice_is(kind, "always_off") ? 0 : 1;
    if (slice_is(kind, "always_on") || slice_is(kind, "always_off"))
        return true;
    if (!slice_is(kind, "traceidratio"))
        return problem_set(problem,
                           "%s cannot be '%.*s': it must be always_on, always_off or "
                           "traceidratio, or one of those after parentbased_",
                           name.source, SLICE_PRINT(name.value));

    struct setting ratio = from_variable("OTEL_TRACES_SAMPLER_ARG");
    return !ratio.value.data ||
           (slice_to_double(ratio.value, &sampler->ratio) && sampler->ratio >= 0 &&
            sampler->ratio <= 1) ||
           problem_set(problem, "%s must be a number from 0 to 1", ratio.source);
}

bool otlp_settings_read(struct otlp_settings *settings, const struct options *options,
                        struct problem *problem)
{
    if (!read_protocol(settings, options, problem) || !read_endpoint(settings, options, problem) ||
        !read_trust(settings, options, problem) || !read_headers(settings, options, problem) ||
        !read_resource(settings, options, problem) ||
        !read_sampler(&settings->sampler, options, problem))
        return false;
    return !(settings->headers.failed || settings->resource.failed) ||
           problem_set(problem, "out of memory");
}

void otlp_settings_free(struct otlp_settings *settings)
{
    tls_context_destroy(settings->url.tls_context);
    buffer_free(&settings->headers);
    buffer_free(&settings->resource);
}
