/*
 * What an API server sends. The input is read both as a watch and as a page of a list.
 *
 * These must hold. Objects, the version to resume from and the verdict do not depend on the cuts. A
 * name needs no escaping in a path. A pod that serves has an address that makes a URL. What is not
 * a list yields no object.
 */
#include "support.h"

#include "discovery/kubernetes/client.h"
#include "discovery/kubernetes/reader.h"

#include <stdio.h>

struct trial {
    struct kube_reader reader;
    struct buffer transcript;
};

static const struct options *split_options(void)
{
    static char *prefill[] = {"app=vllm", "role=p"};
    static char *decode[] = {"app=vllm,role=d"};
    static const struct options options = {
        .split = true,
        .prefill_selector = {prefill, COUNT_OF(prefill)},
        .decode_selector = {decode, COUNT_OF(decode)},
    };
    return &options;
}

static void check_name(const char *name)
{
    struct buffer escaped = {0};
    url_escape(&escaped, slice_of(name));
    INVARIANT(name[0] != '\0' && name[0] != '.' && slice_is(buffer_slice(&escaped), name));
    buffer_free(&escaped);
}

static void on_seen(void *owner, const struct kube_object *object)
{
    struct trial *trial = owner;
    check_name(object->namespace);
    check_name(object->name);

    if (object->serves && trial->reader.kind == DISCOVERED_PODS) {
        char text[128];
        struct url url;
        struct problem problem;
        snprintf(text, sizeof text, "http://%s:8000", object->address);
        INVARIANT(url_parse(slice_of(text), &url, &problem) && url.port == 8000 && !url.path[0]);
        INVARIANT(object->roles == 1U << ROLE_PREFILL || object->roles == 1U << ROLE_DECODE);
    }
    buffer_printf(&trial->transcript, "%s/%s %d %s %u %u\n", object->namespace, object->name,
                  object->serves, object->address, object->roles, object->bootstrap_port);
    BUFFER_PUSH(&trial->transcript, object->process);
}

static void begin(struct trial *trial, enum discovered kind)
{
    *trial = (struct trial){.reader = {kind, split_options(), on_seen, trial}};
}

static struct buffer read_watch(struct slice input, enum discovered kind, enum cutting cutting)
{
    struct trial trial;
    begin(&trial, kind);

    struct problem problem;
    struct slice piece;
    enum kube_read result = KUBE_READ_OK;
    struct cutter cutter = cutter_open(input, cutting);
    while (result == KUBE_READ_OK && cutter_next(&cutter, &piece))
        result = kube_read_events(&trial.reader, piece, &problem);
    cutter_close(&cutter);

    INVARIANT(result != KUBE_READ_OK || trial.reader.events == 0 ||
              trial.reader.version.length > 0);
    buffer_append(&trial.transcript, buffer_slice(&trial.reader.version));
    buffer_printf(&trial.transcript, " %d %s", result, result ? problem.message : "");
    kube_reader_free(&trial.reader);
    return trial.transcript;
}

static void check_page(struct slice input, enum discovered kind)
{
    struct trial trial;
    struct problem problem;
    begin(&trial, kind);
    if (kube_read_page(&trial.reader, input, &problem) == KUBE_READ_OK)
        INVARIANT(trial.reader.version.length > 0);
    else
        INVARIANT(trial.transcript.length == 0);
    kube_reader_free(&trial.reader);
    buffer_free(&trial.transcript);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct slice input = {(const char *)data, size};
    for (enum discovered kind = DISCOVERED_PODS; kind <= DISCOVERED_ENDPOINTS; kind++) {
        check_page(input, kind);

        struct buffer whole = read_watch(input, kind, CUT_NOWHERE);
        struct buffer cut =
            read_watch(input, kind, kind == DISCOVERED_PODS ? CUT_FINELY : CUT_AT_RANDOM);
        INVARIANT(buffers_equal(&whole, &cut));
        buffer_free(&whole);
        buffer_free(&cut);
    }
    return 0;
}
