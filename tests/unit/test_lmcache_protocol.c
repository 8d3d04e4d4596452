/* The controller, without its sockets, on bytes that real workers sent. */
#include "unit.h"

#include "base/log.h"
#include "feeds/lmcache/protocol.h"
#include "metrics/metrics.h"

#include <glob.h>

#define CURRENT SAMPLES "/lmcache/0.5.7.post1/"
#define OLDER SAMPLES "/lmcache/0.3.11/"

static struct {
    struct loop loop;
    struct options options;
    struct control control;
    struct lmcache_controller controller;
    struct buffer reply;
    struct unpacked unpacked;
    struct problem problem;
} rig;

static void set_up(const char *quirks)
{
    const char *const arguments[] = {"--worker-urls",         "http://127.0.0.1:1",
                                     "--lmcache-hash-seed",   "123",
                                     "--lmcache-hash-quirks", quirks};
    memset(&rig, 0, sizeof rig);
    assert_true(loop_init(&rig.loop));
    assert_true(options_read_arguments(&rig.options, COUNT_OF(arguments), arguments, &rig.problem));
    assert_true(options_complete(&rig.options, &rig.problem));
    rig.control = (struct control){
        .loop = &rig.loop,
        .options = &rig.options,
        .fleet = fleet_create(1000),
        .placement = placement_create(&rig.options),
    };
    rig.controller.heartbeat_port = 9002;
    assert_true(lmcache_registry_init(&rig.controller.registry, &rig.control, &rig.problem));
}

static void tear_down(void)
{
    lmcache_registry_free(&rig.controller.registry);
    placement_destroy(rig.control.placement);
    fleet_destroy(rig.control.fleet);
    options_free(&rig.options);
    buffer_free(&rig.reply);
    unpacked_free(&rig.unpacked);
    metrics_reset();
    loop_finish(&rig.loop);
    loop_run(&rig.loop);
}

static struct target *add_engine(const char *text)
{
    struct url url;
    assert_true(url_parse(slice_of(text), &url, &rig.problem));
    struct engine *engine = fleet_add(rig.control.fleet, &url, &rig.problem);
    lmcache_registry_tick(&rig.controller.registry);
    return engine_target(engine, 0);
}

struct sample {
    char bytes[1024];
    size_t length;
};

static struct sample load(const char *path)
{
    struct sample sample;
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    sample.length = fread(sample.bytes, 1, sizeof sample.bytes, file);
    fclose(file);
    return sample;
}

static const msgpack_object *answer(const struct sample *sample)
{
    buffer_clear(&rig.reply);
    lmcache_receive(&rig.controller, (struct slice){sample->bytes, sample->length}, &rig.reply);
    const msgpack_object *reply = unpack(&rig.unpacked, buffer_slice(&rig.reply));
    assert_non_null(reply);
    return reply;
}

static const msgpack_object *ask(const char *path, const char *field)
{
    struct sample sample = load(path);
    return unpack_field(answer(&sample), field);
}

static void push(const char *path)
{
    struct sample sample = load(path);
    lmcache_receive(&rig.controller, (struct slice){sample.bytes, sample.length}, NULL);
}

/* How many tokens of the recorded prompt the target is credited with. */
static uint32_t credit(const struct target *target)
{
    uint32_t ids[1100];
    for (uint32_t i = 0; i < COUNT_OF(ids); i++)
        ids[i] = i;

    struct buffer found = {0};
    holdings_match(rig.control.placement->holdings, &(struct token_prompt){ids, COUNT_OF(ids)},
                   &found);
    const struct exact_match *match = (const void *)found.data;
    bool is_credited = found.length > 0 && match->holder.identity == target->identity;
    uint32_t tokens = is_credited ? match->tokens : 0;
    buffer_free(&found);
    return tokens;
}

TEST(a_current_worker_is_credited_until_it_leaves)
{
    set_up("");
    struct target *target = add_engine("http://127.0.0.1:1");
    const msgpack_object *settings = ask(CURRENT "RegisterMsg.msgpack", "extra_config");
    assert_slice(unpack_string(unpack_field(settings, "heartbeat_url")), "127.0.0.1:9002");

    push(CURRENT "BatchedKVOperationMsg.msgpack");
    assert_int_equal(unpack_count(ask(CURRENT "HeartbeatMsg.msgpack", "commands")), 0);
    assert_int_equal(credit(target), 1024);
    assert_int_not_equal(target->feed.latest_stamp, 0);

    push(CURRENT "DeRegisterMsg.msgpack");
    assert_int_equal(credit(target), 0);
    assert_false(target->feed.live);
    tear_down();
}

TEST(an_older_worker_is_credited_under_its_quirk)
{
    set_up("none-extra-keys");
    struct target *target = add_engine("http://127.0.0.1:1");
    push(OLDER "RegisterMsg.msgpack");
    push(OLDER "BatchedKVOperationMsg.msgpack");
    push(OLDER "HeartbeatMsg.msgpack");
    assert_int_equal(credit(target), 1024);
    tear_down();
}

TEST(history_still_counts_until_a_sync_is_whole)
{
    set_up("");
    struct target *target = add_engine("http://127.0.0.1:1");
    assert_int_equal(unpack_count(ask(CURRENT "HeartbeatMsg.msgpack", "commands")), 1);
    assert_true(ask(CURRENT "FullSyncStartMsg.msgpack", "accepted")->via.boolean);
    push(CURRENT "FullSyncBatchMsg.msgpack");
    push(CURRENT "FullSyncEndMsg.msgpack");

    assert_int_equal(unpack_count(ask(CURRENT "FullSyncStatusMsg.msgpack", "missing_batches")), 1);
    assert_int_equal(target->feed.blocks, 3);
    assert_int_equal(target->feed.latest_stamp, 0);
    tear_down();
}

TEST(credit_follows_changes_in_the_fleet)
{
    set_up("");
    push(CURRENT "RegisterMsg.msgpack");
    push(CURRENT "BatchedKVOperationMsg.msgpack");
    struct target *target = add_engine("http://127.0.0.1:1");
    assert_int_equal(credit(target), 1024);
    assert_int_equal(target->feed.blocks, 4);

    struct target *neighbour = add_engine("http://127.0.0.1:2");
    assert_int_equal(credit(target), 0);
    assert_int_equal(target->feed.blocks, 0);

    fleet_remove(neighbour->engine);
    lmcache_registry_tick(&rig.controller.registry);
    assert_int_equal(credit(target), 1024);

    struct target *first_rank = fleet_add_rank(target->engine, 0);
    lmcache_registry_tick(&rig.controller.registry);
    push(CURRENT "BatchedKVOperationMsg.msgpack");
    assert_int_equal(credit(first_rank), 1024);
    tear_down();
}

TEST(every_damaged_message_gets_one_answer)
{
    set_up("");
    add_engine("http://127.0.0.1:1");
    rig.controller.heartbeat_host = SLICE("router");
    log_start(LOG_ERROR, LOG_TEXT);

    glob_t paths;
    assert_int_equal(glob(CURRENT "*.msgpack", 0, NULL, &paths), 0);
    for (int bit = 0; bit < 8; bit++) {
        for (size_t i = 0; i < paths.gl_pathc; i++) {
            const struct sample sample = load(paths.gl_pathv[i]);
            for (size_t offset = 0; offset < sample.length; offset++) {
                struct sample damaged = sample;
                damaged.bytes[offset] = (char)(sample.bytes[offset] ^ 1 << bit);
                answer(&damaged);
            }
            lmcache_registry_tick(&rig.controller.registry);
        }
    }
    globfree(&paths);
    log_stop();
    tear_down();
}

RUN_TESTS(CASE(a_current_worker_is_credited_until_it_leaves),
          CASE(an_older_worker_is_credited_under_its_quirk),
          CASE(history_still_counts_until_a_sync_is_whole),
          CASE(credit_follows_changes_in_the_fleet), CASE(every_damaged_message_gets_one_answer))
