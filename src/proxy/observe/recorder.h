/*
 * --record-trace: writes each request as a line of a Mooncake-format trace, which
 * `kvroute simulate` replays. Any thread may call, and none waits for the file.
 */
#pragma once

#include "config/options.h"
#include "key/routing_key.h"

struct recorder;

/*
 * Leaves `recorder` NULL if the options do not ask for one. Destroy it whatever the result. It
 * borrows `shared_secret`, on which replicas agree.
 */
bool recorder_create(const struct options *options, const _Atomic uint64_t *shared_secret,
                     struct recorder **recorder, struct problem *problem);

/* Writes what is still queued. Accepts NULL. */
void recorder_destroy(struct recorder *recorder);

/* What is kept of a prompt until its reply has ended. It is one allocation, for free(). */
struct recording;

/* NULL means that this request will not be recorded. Either name may be empty. */
struct recording *recording_begin(struct recorder *recorder, const struct routing_key *key,
                                  struct slice model, struct slice tenant, double arrived_s);

struct recorded_end {
    const char *outcome;
    uint32_t output_tokens;
    bool is_background;
};

/* Takes the recording over. */
void recording_finish(struct recording *recording, struct recorded_end end);
