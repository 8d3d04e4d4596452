#include "feeds/events/replay.h"

#include "base/log.h"
#include "metrics/metrics.h"

#include <endian.h>
#include <stdlib.h>

enum {
    QUEUE_LENGTH = 256
};

static const double silence_max_s = 2;

struct kv_replay {
    struct kv_replay_plan plan;
    struct wire_socket *socket;
    struct alarm *deadline;
    uint64_t awaited; /* Replies below this are no sign of progress. */
};

static void on_reply(void *owner, const struct wire_message *message)
{
    struct kv_replay *replay = owner;
    uint64_t sequence;
    struct slice payload;
    metrics_count(METRIC_FEED_MESSAGES, LABELS(kv_events_label));

    if (!kv_frames_read(message, &sequence, &payload)) {
        kv_events_count_dropped("malformed", 1);
    } else if (sequence == SEQUENCE_END) {
        replay->plan.ended(replay->plan.owner, true);
    } else if (sequence >= replay->awaited) {
        replay->awaited = sequence + 1;
        alarm_set(replay->deadline, silence_max_s);

        struct kv_batch batch;
        kv_batch_read(&batch, sequence, payload);
        replay->plan.replayed(replay->plan.owner, &batch);
        kv_batch_free(&batch);
    }
}

static void on_silence(void *owner)
{
    struct kv_replay *replay = owner;
    replay->plan.ended(replay->plan.owner, false);
}

struct kv_replay *kv_replay_open(const struct kv_replay_plan *plan)
{
    struct kv_replay *replay = malloc(sizeof *replay);
    if (!replay)
        return NULL;

    struct wire_plan wire = {
        .type = ZMQ_DEALER,
        .frame_bytes_max = KV_FRAME_BYTES_MAX,
        .queue_length = QUEUE_LENGTH,
        .owner = replay,
        .received = on_reply,
    };
    struct problem problem = {"out of memory"};
    *replay = (struct kv_replay){
        .plan = *plan,
        .socket = wire_open(plan->loop, &wire, &problem),
        .deadline = alarm_create(plan->loop, on_silence, replay),
        .awaited = plan->first,
    };

    uint64_t first = htobe64(plan->first);
    struct slice request[] = {SLICE(""), {(const char *)&first, sizeof first}};
    if (!replay->socket || !replay->deadline ||
        !wire_connect(replay->socket, plan->endpoint, &problem) ||
        !wire_send(replay->socket, request, COUNT_OF(request))) {
        log_warning("cannot ask %s to replay KV events: %s", plan->endpoint, problem.message);
        kv_replay_close(replay);
        return NULL;
    }
    alarm_set(replay->deadline, silence_max_s);
    return replay;
}

void kv_replay_close(struct kv_replay *replay)
{
    if (!replay)
        return;
    wire_close(replay->socket);
    alarm_destroy(replay->deadline);
    free(replay);
}
