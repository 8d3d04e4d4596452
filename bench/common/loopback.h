/* TCP on 127.0.0.1, the only address these programs can use. Each call exits on failure. */
#pragma once

#include <stdint.h>

/* Listens on a port of the kernel's choice, and stores that in `port`. */
int loopback_listen(uint16_t *port);

/* Both return a socket without Nagle's delay, so that each write leaves at once. */
int loopback_accept(int listener);
int loopback_connect(uint16_t port);

/* Calls epoll_ctl, with `owner` as the pointer that events bring back. */
void loopback_watch(int epoll, int operation, int descriptor, uint32_t events, void *owner);
