#include "common/loopback.h"

#include <err.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

static struct sockaddr_in address_of(uint16_t port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET,
        .sin_port = htons(port),
        .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
    };
}

static int open_socket(void)
{
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    if (descriptor < 0)
        err(EXIT_FAILURE, "socket");

    int on = 1;
    if (setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on) < 0)
        err(EXIT_FAILURE, "TCP_NODELAY");
    return descriptor;
}

int loopback_listen(uint16_t *port)
{
    int listener = open_socket();
    struct sockaddr_in address = address_of(0);
    socklen_t size = sizeof address;
    if (bind(listener, (struct sockaddr *)&address, size) < 0 || listen(listener, SOMAXCONN) < 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) < 0)
        err(EXIT_FAILURE, "listen");

    *port = ntohs(address.sin_port);
    return listener;
}

int loopback_accept(int listener)
{
    /* TCP_NODELAY is inherited from the listener. */
    int descriptor = accept(listener, NULL, NULL);
    if (descriptor < 0)
        err(EXIT_FAILURE, "accept");
    return descriptor;
}

int loopback_connect(uint16_t port)
{
    int descriptor = open_socket();
    struct sockaddr_in address = address_of(port);
    if (connect(descriptor, (struct sockaddr *)&address, sizeof address) < 0)
        err(EXIT_FAILURE, "connect to port %d", port);
    return descriptor;
}

void loopback_watch(int epoll, int operation, int descriptor, uint32_t events, void *owner)
{
    struct epoll_event event = {.events = events, .data.ptr = owner};
    if (epoll_ctl(epoll, operation, descriptor, &event) < 0)
        err(EXIT_FAILURE, "epoll_ctl");
}
