/* The pages of a list and the events of a watch, as objects. It does no I/O. */
#pragma once

#include "discovery/kubernetes/object.h"

/* etcd takes objects of 1.5 MiB, which grow as JSON. */
#define KUBE_EVENT_BYTES_MAX (8 * MIB)

enum kube_read {
    KUBE_READ_OK,
    KUBE_READ_REFUSED, /* The server sent an error in place of an event. */
    KUBE_READ_MALFORMED,
};

struct kube_reader {
    enum discovered kind;
    const struct options *options;

    /* A deleted object is given as one that does not serve. */
    void (*seen)(void *owner, const struct kube_object *object);
    void *owner;

    /* The rest starts as all zeros. */
    struct buffer version;      /* From which a watch may resume. */
    struct buffer continuation; /* Empty after the last page. */
    struct buffer unfinished;   /* The start of an event. */
    uint64_t events;            /* Bookmarks included. */
    int status;                 /* The HTTP status of the last refusal. */
};

/* These set `problem` unless all is well. */
enum kube_read kube_read_page(struct kube_reader *reader, struct slice page,
                              struct problem *problem);
enum kube_read kube_read_events(struct kube_reader *reader, struct slice bytes,
                                struct problem *problem);

void kube_reader_free(struct kube_reader *reader);
