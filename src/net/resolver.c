#include "net/resolver.h"

#include "base/clock.h"
#include "base/list.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const double fresh_s = 1;
static const double unused_s = 600;

struct name {
    struct list link;
    struct resolution resolution;
    struct buffer all; /* Of union address, from the last lookup. */
    int status;        /* Likewise. */
    double resolved_s;
    bool resolving;
    char host[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list names = {&names, &names};

static void *look_up(void *context)
{
    struct name *name = context;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found = NULL;
    int status = getaddrinfo(name->host, NULL, &hints, &found);

    struct resolution result = {.fault = status ? gai_strerror(status) : NULL};
    struct buffer all = {0};
    for (struct addrinfo *at = found; at; at = at->ai_next) {
        union address address = {0};
        memcpy(&address, at->ai_addr, MIN(at->ai_addrlen, sizeof address));
        BUFFER_PUSH(&all, address);
        if (result.count < ADDRESSES_MAX)
            result.addresses[result.count++] = address;
    }
    if (found)
        freeaddrinfo(found);

    /* Only being told that the name is gone outweighs an earlier answer. */
    pthread_mutex_lock(&lock);
    if (status == 0 || status == EAI_NONAME || name->resolution.count == 0)
        name->resolution = result;
    buffer_free(&name->all);
    name->all = all;
    name->status = all.failed ? EAI_MEMORY : status;
    name->resolved_s = clock_now_s();
    name->resolving = false;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static struct name *find_name(const char *host, double now_s)
{
    LIST_EACH (link, &names) {
        struct name *name = CONTAINER_OF(link, struct name, link);
        if (strcmp(name->host, host) == 0)
            return name;
        if (!name->resolving && now_s - name->resolved_s > unused_s) {
            list_remove(link);
            buffer_free(&name->all);
            free(name);
        }
    }

    size_t size = strlen(host) + 1;
    struct name *name = calloc(1, sizeof *name + size);
    if (name) {
        memcpy(name->host, host, size);
        name->resolved_s = now_s - 2 * fresh_s;
        list_append(&names, &name->link);
    }
    return name;
}

/* Under the lock. Starts a lookup if one is due. NULL means out of memory. */
static struct name *consult(const char *host)
{
    double now_s = clock_now_s();
    struct name *name = find_name(host, now_s);
    if (name && !name->resolving && now_s - name->resolved_s > fresh_s) {
        pthread_t thread;
        name->resolving = pthread_create(&thread, NULL, look_up, name) == 0;
        if (name->resolving) {
            pthread_detach(thread);
            name->resolution.fault = NULL;
        } else {
            name->status = EAI_MEMORY;
        }
    }
    return name;
}

struct resolution resolve(const char *host)
{
    struct resolution result = {.count = 1};
    union address *only = result.addresses;
    if (inet_pton(only->any.sa_family = AF_INET, host, &only->four.sin_addr) == 1 ||
        inet_pton(only->any.sa_family = AF_INET6, host, &only->six.sin6_addr) == 1)
        return result;

    pthread_mutex_lock(&lock);
    struct name *name = consult(host);
    result = name ? name->resolution : (struct resolution){0};
    pthread_mutex_unlock(&lock);
    return result;
}

bool resolve_all(const char *host, struct buffer *addresses, const char **fault)
{
    pthread_mutex_lock(&lock);
    struct name *name = consult(host);
    bool finished = !name || !name->resolving;
    int status = name ? name->status : EAI_MEMORY;
    if (finished && status == 0)
        buffer_append(addresses, buffer_slice(&name->all));
    pthread_mutex_unlock(&lock);

    if (addresses->failed)
        status = EAI_MEMORY;
    bool answered = status == 0 || status == EAI_NONAME || status == EAI_NODATA;
    *fault = answered ? NULL : gai_strerror(status);
    return finished;
}
