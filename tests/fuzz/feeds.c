/*
 * KV events and LMCache messages, applied to real sets. The input is a series of records with
 * "\n--\n" between them. A record's first byte says what the rest is:
 *
 *     E   a batch of KV events
 *     P   an LMCache message that expects no reply
 *     T   nothing; time passes
 *     Q   an LMCache request, as is any other byte
 *
 * These must hold. A store into an empty cache earns credit for exactly its plain blocks. The sets
 * of events stay within their budget, and all sets give back every byte. Each LMCache request gets
 * one well-formed reply.
 */
#include "support.h"

#include "base/log.h"
#include "feeds/events/inventory.h"
#include "feeds/lmcache/protocol.h"
#include "metrics/metrics.h"

#include <stdlib.h>

#define SEPARATOR SLICE("\n--\n")
#define BUDGET_BYTES MIB

enum {
    LIFETIME_S = 80,
    CHECKED_BLOCKS_MAX = 128,
};

static const struct holder holder = {.slot = 1, .identity = 9};

/* Made once, since that takes far longer than an input does. Each input leaves them empty. */
static struct {
    struct loop loop;
    struct placement *placement;
    struct holdings *for_events;
    struct holdings *for_one_store;
} lasting;

static void set_up(void)
{
    log_start(LOG_CRITICAL, LOG_TEXT);
    log_stop();
    INVARIANT(loop_init(&lasting.loop));
    lasting.placement = placement_create(fuzz_options());
    lasting.for_events = holdings_create(BUDGET_BYTES);
    lasting.for_one_store = holdings_create(BUDGET_BYTES);
    INVARIANT(lasting.placement && lasting.for_events && lasting.for_one_store);
}

static struct inventory open_inventory(struct holdings *holdings)
{
    struct inventory inventory = {.holdings = holdings, .seed = 5, .lifetime_s = LIFETIME_S};
    inventory_clear(&inventory);
    inventory_bind(&inventory, holder);
    return inventory;
}

static void close_inventory(struct inventory *inventory)
{
    inventory_clear(inventory);
    INVARIANT(holdings_are_empty(inventory->holdings) && holdings_bytes(inventory->holdings) == 0);
}

/* How many tokens the inventory is credited with, for the prompt that the event carries. */
static uint32_t credit(const struct inventory *inventory, const struct kv_event *event)
{
    uint32_t *ids = calloc(event->token_count, sizeof *ids);
    INVARIANT(ids);
    kv_event_tokens(event, 0, event->token_count, ids);

    struct token_prompt prompt = {ids, event->token_count, event->adapter, event->salt};
    struct buffer found = {0};
    holdings_match(inventory->holdings, &prompt, &found);

    uint32_t longest = 0;
    const struct exact_match *matches = (const void *)found.data;
    for (size_t i = 0; i < found.length / sizeof *matches; i++) {
        INVARIANT(matches[i].holder.identity == holder.identity);
        INVARIANT(matches[i].tokens <= event->token_count);
        longest = MAX(longest, matches[i].tokens);
    }
    buffer_free(&found);
    free(ids);
    return longest;
}

static bool starts_a_prompt(const struct kv_event *event)
{
    if (event->parent != 0 || !event->whole_prefix || event->block_count > CHECKED_BLOCKS_MAX ||
        event->token_count != event->block_count * event->block_tokens)
        return false;

    uint64_t handles[CHECKED_BLOCKS_MAX];
    kv_event_handles(event, 0, event->block_count, handles);
    for (size_t i = 0; i < event->block_count; i++) {
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (handles[earlier] == handles[i])
                return false;
        }
    }
    return true;
}

/* In an empty cache, such a store earns credit for exactly its plain blocks. */
static void check_store_alone(const msgpack_object *value, const struct kv_event *event)
{
    msgpack_object item = *value;
    msgpack_object events = {.type = MSGPACK_OBJECT_ARRAY, .via.array = {1, &item}};
    struct inventory inventory = open_inventory(lasting.for_one_store);

    inventory_apply(&inventory, &(struct kv_batch){.events = &events});
    INVARIANT(inventory.complete && inventory_blocks(&inventory) == event->block_count);
    INVARIANT(credit(&inventory, event) == event->plain_blocks * event->block_tokens);
    close_inventory(&inventory);
}

static void apply_events(struct inventory *inventory, struct slice payload)
{
    struct kv_batch batch;
    kv_batch_read(&batch, 0, payload);
    size_t blocks_max = inventory_blocks(inventory);
    inventory_apply(inventory, &batch);
    INVARIANT(batch.events || !inventory->complete);

    for (size_t i = 0; i < unpack_count(batch.events); i++) {
        const msgpack_object *value = unpack_item(batch.events, i);
        struct kv_event event;
        if (!kv_event_read(value, &event) || event.type != KV_EVENT_STORED || !event.token_count)
            continue;

        blocks_max += event.block_count;
        credit(inventory, &event);
        if (starts_a_prompt(&event))
            check_store_alone(value, &event);
    }
    INVARIANT(inventory_blocks(inventory) <= blocks_max);
    INVARIANT(holdings_bytes(inventory->holdings) <= BUDGET_BYTES);
    kv_batch_free(&batch);
}

/* Our first pass and the library agree on where a value ends. */
static void check_unpacking(struct slice bytes)
{
    struct unpacked unpacked = {0};
    if (unpack(&unpacked, bytes)) {
        size_t offset = 0;
        INVARIANT(msgpack_unpack_next(&unpacked.tree, bytes.data, bytes.length, &offset) ==
                  MSGPACK_UNPACK_SUCCESS);
        INVARIANT(offset == bytes.length);
        INVARIANT(!unpack(&unpacked, slice_first(bytes, bytes.length - 1)));
    }
    unpacked_free(&unpacked);
}

/* It has no sockets, and its loop never runs. */
struct controller_rig {
    struct control control;
    struct lmcache_controller controller;
};

static struct controller_rig *open_controller(void)
{
    struct controller_rig *rig = calloc(1, sizeof *rig);
    INVARIANT(rig);
    rig->control = (struct control){
        .loop = &lasting.loop,
        .options = fuzz_options(),
        .fleet = fleet_create(4),
        .placement = lasting.placement,
    };

    /* With no host, the controller would ask the kernel for a route to a message's address. */
    rig->controller.heartbeat_host = SLICE("127.0.0.1");
    rig->controller.heartbeat_port = 9002;

    struct problem problem;
    struct url url;
    INVARIANT(lmcache_registry_init(&rig->controller.registry, &rig->control, &problem));
    INVARIANT(url_parse(SLICE("http://127.0.0.1:1"), &url, &problem));
    INVARIANT(fleet_add(rig->control.fleet, &url, &problem));
    lmcache_registry_tick(&rig->controller.registry);
    return rig;
}

static void close_controller(struct controller_rig *rig)
{
    lmcache_registry_free(&rig->controller.registry);
    INVARIANT(holdings_bytes(rig->control.placement->holdings) == 0);
    fleet_destroy(rig->control.fleet);
    free(rig);
}

static void send_message(struct lmcache_controller *controller, struct slice message,
                         bool expects_reply)
{
    struct buffer reply = {0};
    lmcache_receive(controller, message, expects_reply ? &reply : NULL);

    /* A worker waits for exactly one reply, whatever it sent. */
    struct unpacked unpacked = {0};
    if (expects_reply)
        INVARIANT(
            unpack_string(unpack_field(unpack(&unpacked, buffer_slice(&reply)), "type")).data);
    unpacked_free(&unpacked);
    buffer_free(&reply);

    const struct lmcache_registry *registry = &controller->registry;
    for (size_t i = 1; i < registry->count; i++)
        INVARIANT(strcmp(registry->instances[i - 1]->name, registry->instances[i]->name) < 0);
}

static struct slice take_record(struct slice *rest)
{
    const char *found = slice_find(*rest, SEPARATOR);
    struct slice record = found ? slice_between(rest->data, found) : *rest;
    *rest = slice_after(*rest, record.length + (found ? SEPARATOR.length : 0));
    return record;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!lasting.placement)
        set_up();

    struct inventory inventory = open_inventory(lasting.for_events);
    struct controller_rig *rig = open_controller();
    double now_s = 0;

    for (struct slice rest = {(const char *)data, size}; rest.length > 0;) {
        struct slice record = take_record(&rest);
        if (record.length == 0)
            continue;
        char *copy = exact_copy(slice_after(record, 1));
        struct slice message = {copy, record.length - 1};
        check_unpacking(message);

        if (record.data[0] == 'E') {
            apply_events(&inventory, message);
        } else if (record.data[0] == 'T') {
            size_t blocks = inventory_blocks(&inventory);
            now_s += LIFETIME_S;
            inventory_age(&inventory, now_s);
            INVARIANT(inventory_blocks(&inventory) <= blocks);
            lmcache_registry_tick(&rig->controller.registry);
        } else {
            send_message(&rig->controller, message, record.data[0] != 'P');
        }
        free(copy);
    }

    close_controller(rig);
    close_inventory(&inventory);
    metrics_reset();
    return 0;
}
