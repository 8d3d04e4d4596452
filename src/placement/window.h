/*
 * An engine runs only so many requests, and queues the rest out of the router's reach. The window
 * is how many it can be given before that queue costs too much time. Streams show the queue by
 * their silence, and other requests by how long they took. All of it needs the placement lock.
 */
#pragma once

#include "placement/lease.h"

/*
 * How much of the window is in use, where one means all of it. `is_shared` asks for a cautious
 * window before one has been learnt.
 */
double window_fullness(const struct target *target, bool is_shared);

/* The same for the streams that wait for a first token. */
double window_silence(const struct load *load, const struct options *options, double now_s);

void window_note_first_token(const struct lease *lease, double now_s);
void window_note_success(const struct lease *lease, double now_s);

/* The lease's client has left at its timeout. */
void window_note_timeout(const struct lease *lease, double now_s);
