#include "unit.h"

#include "api/inspection.h"
#include "http/headers.h"
#include "key/builder.h"
#include "placement/outbox.h"
#include "replicas/address.h"
#include "replicas/lanes.h"
#include "replicas/log_cursor.h"
#include "replicas/record.h"

TEST(an_address_without_a_port_has_the_usual_one)
{
    static const struct {
        const char *url;
        const char *host;
        uint16_t port;
        bool tls;
    } cases[] = {
        {"redis://store.example", "store.example", 6379, false},
        {"REDISS://:a@b@store.example/2", "store.example", 6379, true},
        {"valkey://[::1]", "::1", 6379, false},
        {"valkeys://user:word@[::1]:7000/", "::1", 7000, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct store_address address;
        struct problem problem;
        assert_true(store_address_read(&address, cases[i].url, NULL, &problem));
        assert_string_equal(address.url.host, cases[i].host);
        assert_int_equal(address.url.port, cases[i].port);
        assert_int_equal(address.url.tls, cases[i].tls);
        store_address_free(&address);
    }
}

TEST(the_cursor_keeps_nearly_its_budget_and_never_more)
{
    enum {
        ENTRY_BYTES = 968, /* A thousand, with the store's own. */
        BUDGET_ENTRIES = 1600
    };
    struct log_cursor cursor = {0};
    uint64_t first = 1;
    for (uint64_t last = 1; last < 10 * (uint64_t)BUDGET_ENTRIES; last++) {
        struct entry_id kept;
        if (log_cursor_advance(&cursor, (struct entry_id){last}, ENTRY_BYTES,
                               (size_t)BUDGET_ENTRIES * 1000, &kept))
            first = kept.unix_ms;
        assert_in_range(last - first + 1, MIN(last, BUDGET_ENTRIES * 15 / 16), BUDGET_ENTRIES);
    }
}

TEST(a_set_of_changes_yields_its_members_in_order)
{
    static const size_t members[] = {0, 63, 64, 700, TARGETS_MAX - 1};
    struct changes changes = {0};
    for (size_t i = 0; i < COUNT_OF(members); i++)
        changes_add(changes.targets, members[i]);

    size_t count = 0;
    CHANGES_EACH (slot, changes.targets)
        assert_true(count < COUNT_OF(members) && slot == members[count++]);
    assert_int_equal(count, COUNT_OF(members));
}

/* The second of three replicas, before six targets. */
struct dealer {
    struct target targets[6];
    struct shared_target entries[6];
    struct shared_target *by_name[6];
    struct target_map map;
    struct outbox outbox;
    struct lanes lanes;
    double now_s;
};

static void init_dealer(struct dealer *dealer)
{
    *dealer = (struct dealer){.map = {.by_name = dealer->by_name, .count = 6},
                              .lanes.outbox = &dealer->outbox,
                              .now_s = 10};
    for (size_t i = 0; i < 6; i++) {
        dealer->entries[i].target = &dealer->targets[i];
        dealer->by_name[i] = &dealer->entries[i];
    }
}

/* We place `ours` requests, and `gap_s` later each other replica places one of 1,000 tokens. */
static void play_rounds(struct dealer *dealer, size_t rounds, uint64_t ours, double gap_s)
{
    for (size_t i = 0; i < rounds; i++) {
        dealer->outbox.placed_count += ours;
        dealer->outbox.placed_s = dealer->now_s;
        dealer->now_s += gap_s + 0.001;
        lanes_hear(&dealer->lanes, 1000, dealer->now_s - 0.001, dealer->now_s);
        lanes_hear(&dealer->lanes, 1000, dealer->now_s - 0.001, dealer->now_s);
    }
}

/* Returns a bit for each target that we are charged nothing for. */
static unsigned deal_after(struct dealer *dealer, double pause_s)
{
    dealer->now_s += pause_s;
    lanes_deal(&dealer->lanes, &dealer->map, 1, 3, dealer->now_s);
    unsigned ours = 0;
    for (size_t i = 0; i < 6; i++)
        ours |= (unsigned)(dealer->targets[i].unseen_tokens == 0) << i;
    return ours;
}

TEST(replicas_keep_to_their_own_targets_only_while_their_placements_cross)
{
    struct dealer dealer;
    init_dealer(&dealer);
    play_rounds(&dealer, 500, 1, 0);
    assert_int_equal(deal_after(&dealer, 0.1), 1 << 1 | 1 << 4);
    assert_in_range(dealer.targets[0].unseen_tokens, 7900, 8000);

    lanes_deal(&dealer.lanes, &dealer.map, 0, 1, dealer.now_s);
    assert_int_equal(dealer.targets[2].unseen_tokens, 0);

    play_rounds(&dealer, 500, 1, 0.1);
    assert_int_equal(deal_after(&dealer, 0.1), 0x3f);
}

TEST(a_replica_with_most_of_the_traffic_is_hardly_kept_off_any_target)
{
    struct dealer dealer;
    init_dealer(&dealer);
    play_rounds(&dealer, 500, 20, 0);
    deal_after(&dealer, 0.1);
    assert_in_range(dealer.targets[0].unseen_tokens, 1, 600);
}

TEST(targets_are_dealt_by_load_in_a_lull_and_by_name_if_none_comes)
{
    struct dealer dealer;
    init_dealer(&dealer);
    play_rounds(&dealer, 100, 1, 0);
    dealer.entries[0].load_told.context_tokens = 500;
    dealer.targets[1].peers.context_tokens = 900;
    assert_int_equal(deal_after(&dealer, 0.1), 1 << 3 | 1 << 0);

    dealer.targets[3].peers.context_tokens = 2000;
    play_rounds(&dealer, 5, 1, 0);
    assert_int_equal(deal_after(&dealer, 0), 1 << 3 | 1 << 0);

    play_rounds(&dealer, 1000, 1, 0);
    assert_int_equal(deal_after(&dealer, 0), 1 << 1 | 1 << 4);
}

/* Replicas of two releases share a store during an upgrade. */
TEST(the_format_changes_only_with_its_version)
{
    static const struct key_block blocks[] = {{0x0102030405060708, 256, 0}, {9, 512, 576}};
    static const char expected[] = "\x95\x01\x01\x02\x03\x92"
                                   "\x99\x00\x04\x05\x06\x07"
                                   "\xcf\x01\x02\x03\x04\x05\x06\x07\x08\x40\x09\xcd\x02\x80"
                                   "\x96\x01\x04\x0a\x0b\x0c\x0d";
    struct batch_writer writer = {0};
    struct buffer batch = {0};
    batch_add(&writer, &(struct record){RECORD_PLACEMENT, 4, 5, 6, 7, blocks, 2, 0.25});
    batch_add(&writer, &(struct record){RECORD_LOAD, 4, .in_flight = 10, .prefilling = 11,
                                        .backlog_tokens = 12, .context_tokens = 13});
    batch_finish(&writer, (struct batch_head){1, 2, 3}, &batch);

    assert_true(slice_equal(buffer_slice(&batch), (struct slice){expected, sizeof expected - 1}));
    buffer_free(&writer.records);
    buffer_free(&batch);
}

TEST(blocks_hash_differently_only_under_another_version_of_the_key_scheme)
{
    struct key_builder builder;
    struct routing_key key = {0};
    key_builder_init(&builder, KEY_SEED_FIXED);
    for (size_t i = 0; i < 1000; i++)
        key_add_text(&builder, SLICE("The same words again. "));
    key_add_media(&builder, 5);
    key_add_token(&builder, 6);
    assert_true(key_builder_finish(&builder, &key));
    routing_key_set_model(&key, SLICE("model"));

    assert_int_equal(KEY_SCHEME_VERSION, 2);
    assert_int_equal(key.blocks[key.count - 1].hash ^ key.scope, 0x357b7f9e6b52c89e);
    routing_key_free(&key);
}

TEST(bodies_are_keyed_differently_only_under_another_version_of_the_key_scheme)
{
    static const struct options options = {.priority_header = "x-priority", .priority_field = "p"};
    static const struct {
        const char *path;
        const char *body; /* With ' for ". */
        uint64_t digest;
    } cases[] = {
        {"/v1/chat/completions",
         "{'model':'m','cache_salt':'s','tools':[{'type':'function','function':{'name':'f'}}],"
         "'messages':[{'role':'system','content':'Be brief.'},"
         "{'role':'user','content':[{'type':'text','text':'What is it?'},"
         "{'type':'image_url','image_url':{'url':'data:,a'}}]},"
         "{'role':'assistant','tool_calls':[{'id':'1','function':{'name':'f','arguments':'{}'}}]},"
         "{'role':'tool','tool_call_id':'1','content':'A cat.'}]}",
         0xe3bed9a3956a5600},
        {"/v1/messages",
         "{'model':'m','system':[{'type':'text','text':'Be brief.','cache_control':{}}],"
         "'messages':[{'role':'user','content':'Hello'}]}",
         0x145d48d7d1f541be},
        {"/v1/responses",
         "{'model':'m','instructions':'Be brief.','input':[{'role':'user','content':'Hello'}]}",
         0x145d48d7d1f541be},
        {"/v1/completions", "{'model':'m','prompt':'Once upon a time'}", 0x5cf3edf4c23b2393},
        {"/v1/completions", "{'model':'m','prompt':[1,2,3]}", 0x4bcf5d6c1771ecc6},
        {"/v1/embeddings", "{'model':'m','input':['one','two']}", 0x40acb9054f75ee55},
    };

    assert_int_equal(KEY_SCHEME_VERSION, 2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct buffer body = {0};
        for (const char *at = cases[i].body; *at; at++)
            buffer_append_byte(&body, (char)(*at == '\'' ? '"' : *at));
        struct inspection_input input = {
            .endpoint = endpoint_find(slice_of(cases[i].path)),
            .format = BODY_JSON,
            .body = buffer_slice(&body),
            .find_header = http_find_header,
            .options = &options,
            .seed = KEY_SEED_FIXED,
            .needs = NEEDS_PROMPT,
        };
        struct inspection result;
        struct problem problem;
        assert_int_equal(inspect_body(&input, &result, &problem), INSPECTION_OK);

        uint64_t digest = result.key.scope;
        for (size_t block = 0; block < result.key.count; block++)
            digest = hash_chain(digest, result.key.blocks[block].hash);
        assert_int_equal(digest, cases[i].digest);
        inspection_free(&result);
        buffer_free(&body);
    }
}

RUN_TESTS(CASE(an_address_without_a_port_has_the_usual_one),
          CASE(the_cursor_keeps_nearly_its_budget_and_never_more),
          CASE(a_set_of_changes_yields_its_members_in_order),
          CASE(replicas_keep_to_their_own_targets_only_while_their_placements_cross),
          CASE(a_replica_with_most_of_the_traffic_is_hardly_kept_off_any_target),
          CASE(targets_are_dealt_by_load_in_a_lull_and_by_name_if_none_comes),
          CASE(the_format_changes_only_with_its_version),
          CASE(blocks_hash_differently_only_under_another_version_of_the_key_scheme),
          CASE(bodies_are_keyed_differently_only_under_another_version_of_the_key_scheme))
