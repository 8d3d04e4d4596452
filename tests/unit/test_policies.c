/* Each policy as a function, and what it reads of a request. Addresses here are only data. */
#include "unit.h"

#include "api/inspection.h"
#include "base/random.h"
#include "http/headers.h"
#include "key/ring_hash.h"
#include "policy/rings.h"
#include "policy/selection.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NO_FLAGS WORDS("--threads=1")
#define CHAT "/v1/chat/completions"
#define COMPLETIONS "/v1/completions"
#define URL_A "http://10.0.0.1:8000"
#define URL_B "http://10.0.0.2:8000"
#define URL_C "http://10.0.0.3:8000"
#define THREE WORDS(URL_A, URL_B, URL_C)

enum {
    A,
    B,
    C,
    ENGINES_MAX = 4
};

static struct scene {
    const struct policy *policy;
    struct options options;
    struct inspection inspection;
    struct candidate engines[ENGINES_MAX];
    struct policy_query query;
} scene;

static int clear_scene(void **state)
{
    (void)state;
    for (size_t i = 0; i < ENGINES_MAX; i++)
        free((void *)scene.engines[i].rings);
    inspection_free(&scene.inspection);
    options_free(&scene.options);
    scene = (struct scene){0};
    return 0;
}

/* Idle engines that hold nothing, and a prompt of 1000 tokens. */
static void set_scene(const struct policy *policy, const char *const *urls,
                      const char *const *flags)
{
    clear_scene(NULL);
    int flag_count = 0;
    while (flags[flag_count])
        flag_count++;
    struct problem problem;
    if (!options_read_arguments(&scene.options, 2, WORDS("--worker-urls", URL_A), &problem) ||
        !options_read_arguments(&scene.options, flag_count, flags, &problem) ||
        !options_complete(&scene.options, &problem))
        fail_msg("%s", problem.message);

    size_t count = 0;
    for (; urls[count]; count++)
        scene.engines[count] = (struct candidate){
            .name = urls[count], .rings = rings_create(urls[count]), .joined = count};
    scene.policy = policy;
    scene.query = (struct policy_query){
        .options = &scene.options,
        .key = &scene.inspection.key,
        .candidates = scene.engines,
        .count = count,
        .prompt_tokens = 1000,
        .tokens_per_byte = 0.25,
    };
}

static const struct routing_key *receive(const char *path, const char *headers, const char *body)
{
    struct inspection_input input = {
        .endpoint = endpoint_find(slice_of(path)),
        .format = BODY_JSON,
        .body = slice_of(body),
        .headers = slice_of(headers),
        .find_header = http_find_header,
        .options = &scene.options,
        .needs = scene.policy->needs,
    };
    struct problem problem;
    inspection_free(&scene.inspection);
    assert_int_equal(inspect_body(&input, &scene.inspection, &problem), INSPECTION_OK);
    return &scene.inspection.key;
}

static void receive_header(const char *name, const char *value)
{
    char headers[100];
    snprintf(headers, sizeof headers, "%s: %s\r\n", name, value);
    receive(CHAT, headers, "{}");
}

static void set_cached(uint32_t on_a, uint32_t on_b, uint32_t on_c)
{
    scene.engines[A].cached_tokens = on_a;
    scene.engines[B].cached_tokens = on_b;
    scene.engines[C].cached_tokens = on_c;
    scene.query.longest_match_tokens = MAX(on_a, MAX(on_b, on_c));
}

static void set_load(uint32_t on_a, uint32_t on_b, uint32_t on_c)
{
    scene.engines[A].in_flight = scene.engines[A].own_in_flight = on_a;
    scene.engines[B].in_flight = scene.engines[B].own_in_flight = on_b;
    scene.engines[C].in_flight = scene.engines[C].own_in_flight = on_c;
}

static void set_rates(double on_a, double on_b, double on_c)
{
    const double rates[] = {on_a, on_b, on_c};
    for (size_t i = 0; i < COUNT_OF(rates); i++) {
        scene.engines[i].recent_requests = rates[i];
        scene.engines[i].last_used = i + 1;
    }
}

static struct choice choose(void)
{
    struct choice choice = scene.policy->choose(&scene.query);
    assert_in_range(choice.candidate, 0, scene.query.count - 1);
    assert_true(
        decision_is_legal((struct decision){scene.policy->algorithm, choice.kind, choice.reason}));
    return choice;
}

/* Such as "B primary cache_hit". */
static const char *outcome(void)
{
    static char text[64];
    struct choice choice = choose();
    snprintf(text, sizeof text, "%c %s %s", (int)('A' + choice.candidate),
             decision_kind_name(choice.kind), reason_name(choice.reason));
    return text;
}

#define assert_outcome(expected) assert_string_equal(outcome(), expected)

static void assert_percentages(size_t on_a, size_t on_b, size_t on_c)
{
    const size_t expected[] = {on_a, on_b, on_c};
    size_t counts[ENGINES_MAX] = {0};
    struct random random = {7};
    for (int i = 0; i < 10000; i++) {
        scene.query.random = random_next(&random);
        counts[choose().candidate]++;
    }
    for (size_t i = 0; i < COUNT_OF(expected); i++) {
        size_t slack = expected[i] ? 200 : 0;
        assert_in_range(counts[i], expected[i] * 100 - slack, expected[i] * 100 + slack);
    }
}

/* `expected` has the character at `digit` of each session's URL. */
static void assert_homes(const char *const *sessions, size_t digit, const char *expected)
{
    char homes[16] = {0};
    for (size_t i = 0; sessions[i]; i++) {
        receive_header("X-Session-Id", sessions[i]);
        assert_int_equal(choose().reason, REASON_SESSION_AFFINITY);
        homes[i] = scene.engines[choose().candidate].name[digit];
    }
    assert_string_equal(homes, expected);
}

TEST(session_places_keys_as_production_stack_does)
{
    const char *const *keys =
        WORDS("alice", "bob", "carol", "erin", "session-1", "session-2", "", "42");
    set_scene(&policy_session, THREE, WORDS("--session-key=x-session-id"));
    assert_homes(keys, strlen("http://10.0.0."), "21223111");
    set_scene(&policy_session, WORDS(URL_A, URL_C), WORDS("--session-key=x-session-id"));
    assert_homes(keys, strlen("http://10.0.0."), "31313111");
}

TEST(the_hash_policies_place_keys_as_vllm_router_does)
{
    const char *const *urls =
        WORDS("http://127.0.0.1:8001", "http://127.0.0.1:8002", "http://127.0.0.1:8003");
    const char *const *keys = WORDS("a", "b", "c", "d", "e", "f");
    set_scene(&policy_consistent_hash, urls, NO_FLAGS);
    assert_homes(keys, strlen(urls[0]) - 1, "212223");
    set_scene(&policy_rendezvous_hash, urls, NO_FLAGS);
    assert_homes(keys, strlen(urls[0]) - 1, "111121");
}

TEST(a_key_that_falls_on_a_point_passes_it_on_one_ring_only)
{
    set_scene(&policy_session, THREE, WORDS("--session-key=id"));
    size_t passed = 0;
    char label[64];
    for (int i = 0; i < RING_POINTS; i++) {
        snprintf(label, sizeof label, URL_B "-%d", i);
        receive_header("id", label);
        passed += choose().candidate != B;
    }
    assert_in_range(passed, RING_POINTS / 2, RING_POINTS);

    set_scene(&policy_consistent_hash, THREE, NO_FLAGS);
    for (int i = 0; i < RING_POINTS; i++) {
        buffer_clear(&scene.inspection.key.session.hash_key);
        buffer_printf(&scene.inspection.key.session.hash_key, URL_B ":%d", i);
        assert_int_equal(choose().candidate, B);
    }
}

TEST(a_named_session_is_hashed_as_python_would_print_it)
{
    static const char *const cases[][3] = {
        {"ID: head\r\n", "{\"id\":\"body\"}", "head"},
        {"id:\r\n", "{\"id\":\"body\"}", ""},
        {"id: caf\xe9\r\n", "{}", "caf\xc3\xa9"},
        {"", "{\"id\":\"caf\\u00e9\"}", "caf\xc3\xa9"},
        {"", "{\"id\":\"\"}", ""},
        {"", "{\"id\":\"first\",\"\\u0069d\":\"last\"}", "last"},
        {"", "{\"id\": 42 }", "42"},
        {"", "{\"id\":true}", "True"},
        {"", "{\"id\":false}", "False"},
        {"", "{\"id\":null}", NULL},
        {"x-session-id: a\r\n", "{\"ID\":\"a\",\"inner\":{\"id\":\"a\"}}", NULL},
    };
    set_scene(&policy_session, THREE, WORDS("--session-key=id"));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct session *session = &receive(CHAT, cases[i][0], cases[i][1])->session;
        assert_int_equal(session->has_named, cases[i][2] != NULL);
        if (cases[i][2])
            assert_int_equal(session->named_point, ring_hash_md5(slice_of(cases[i][2])));
    }
}

static struct slice hash_key(const char *path, const char *headers, const char *body)
{
    return buffer_slice(&receive(path, headers, body)->session.hash_key);
}

TEST(the_hash_key_comes_from_the_first_header_in_order)
{
    static const char *const names[] = {"x-trace-id",  "x-request-id", "x-correlation-id",
                                        "x-tenant-id", "x-user-id",    "x-session-id"};
    set_scene(&policy_consistent_hash, THREE, NO_FLAGS);
    char headers[200] = "";
    for (size_t i = 0, length = 0; i < COUNT_OF(names); i++) {
        char expected[64];
        length += (size_t)sprintf(headers + length, "%s: V%zu\r\n", names[i], i);
        snprintf(expected, sizeof expected, "header:%s:V%zu", names[i], i);
        assert_slice(hash_key(CHAT, headers, "{\"session_params\":{\"session_id\":\"s\"}}"),
                     expected);
    }
    assert_slice(hash_key(CHAT, "x-session-id:\r\nX-User-ID: u\r\n", "{}"), "header:x-user-id:u");
}

TEST(the_hash_key_comes_from_the_body_otherwise)
{
    static const char *const cases[][3] = {
        {CHAT, "{\"user\":\"u\",\"session_params\":{\"session_id\":\"s\"}}", "request:s"},
        {COMPLETIONS, "{\"user\":\"u\",\"session_params\":{\"session_id\":\"s\"}}", "session:s"},
        {COMPLETIONS, "{\"user_id\":\"i\",\"session_id\":\"s\",\"user\":\"u\"}", "user:u"},
        {COMPLETIONS, "{\"user_id\":\"i\",\"session_id\":\"s\"}", "session:s"},
        {COMPLETIONS, "{\"user_id\":17,\"user\":null,\"session_id\":\"\"}", "user:17"},
        {CHAT, "{\"session_params\":{\"session_id\":\" \"}}", ""},
        {COMPLETIONS, "{\"prompt\":\"{'user': 'u'} session_id: s\"}", ""},
    };
    set_scene(&policy_rendezvous_hash, THREE, NO_FLAGS);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_slice(hash_key(cases[i][0], "", cases[i][1]), cases[i][2]);
}

TEST(a_chat_session_id_over_100_bytes_is_hashed_first)
{
    set_scene(&policy_consistent_hash, THREE, NO_FLAGS);
    for (int length = 100; length <= 101; length++) {
        char id[128];
        char body[256];
        char expected[256];
        snprintf(id, sizeof id, "%0*d", length, 7);
        snprintf(body, sizeof body, "{\"session_params\":{\"session_id\":\"%s\"}}", id);
        if (length == 100)
            snprintf(expected, sizeof expected, "request:%s", id);
        else
            snprintf(expected, sizeof expected, "request_hash:%016" PRIx64,
                     ring_hash_furc(slice_of(id)));
        assert_slice(hash_key(CHAT, "", body), expected);
    }
}

TEST(without_a_session_the_lowest_rate_wins)
{
    set_scene(&policy_session, THREE, WORDS("--session-key=id"));
    set_rates(5, 2, 3);
    set_load(0, 9, 0);
    assert_outcome("B fallback missing_session");

    set_rates(2, 2, 2);
    scene.engines[A].joined = 9;
    assert_outcome("B fallback missing_session");

    set_rates(0, 0, 0);
    scene.engines[C].last_used = 0;
    assert_outcome("C fallback missing_session");
}

TEST(prefixaware_draws_among_the_longest_matches)
{
    set_scene(&policy_prefixaware, THREE, NO_FLAGS);
    assert_int_equal(choose().reason, REASON_PREFIX_MATCH);
    assert_percentages(33, 33, 33);
    set_cached(64, 32, 64);
    set_load(50, 0, 0);
    assert_percentages(50, 0, 50);
}

TEST(prefixaware_follows_a_match_of_just_the_least_length)
{
    set_scene(&policy_prefixaware, THREE, WORDS("--prefix-min-match-length=400"));
    set_rates(3, 2, 1);
    set_cached(0, 100, 0);
    assert_outcome("B primary prefix_match");
    set_cached(0, 99, 0);
    assert_outcome("C fallback below_threshold");
}

TEST(kvaware_judges_the_longest_match_wherever_it_is_listed)
{
    set_scene(&policy_kvaware, THREE, WORDS("--kv-aware-threshold=200"));
    set_rates(2, 1, 3);
    set_cached(900, 950, 850);
    assert_outcome("B primary cache_hit");
    set_cached(100, 200, 800);
    set_load(0, 0, 50);
    assert_outcome("C primary cache_hit");
    set_cached(100, 200, 799);
    assert_outcome("B fallback below_threshold");
    set_cached(900, 0, 900);
    set_load(2, 0, 1);
    assert_outcome("C primary cache_hit");
}

TEST(kvaware_follows_any_match_of_a_short_prompt)
{
    set_scene(&policy_kvaware, THREE, NO_FLAGS);
    set_cached(0, 0, 1);
    scene.query.prompt_tokens = 2001;
    assert_outcome("C primary cache_hit");
    scene.query.prompt_tokens = 2002;
    assert_outcome("A fallback below_threshold");
}

TEST(without_a_match_the_feed_policies_use_the_session_or_the_rate)
{
    const struct policy *policies[] = {&policy_kvaware, &policy_loadaware};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        set_scene(policies[i], THREE, WORDS("--session-key=id"));
        set_rates(2, 3, 1);
        set_load(0, 5, 5);
        assert_outcome("C fallback no_cache_match");
        receive_header("id", "alice");
        assert_outcome("B fallback no_cache_match");
        scene.query.held_elsewhere = true;
        assert_outcome("B fallback no_live_holder");
    }
}

TEST(loadaware_weighs_the_match_against_load)
{
    set_scene(&policy_loadaware, WORDS(URL_A, URL_B), WORDS("--loadaware-beta=1"));
    set_cached(800, 0, 0);
    set_load(3, 1, 0);
    assert_outcome("B primary load_aware");
    set_load(2, 1, 0);
    assert_outcome("A primary load_aware");

    /* Below a mean of one, load is not scaled up: one request costs exactly beta. */
    set_scene(&policy_loadaware, THREE, WORDS("--loadaware-beta=0.5", "--kv-aware-threshold=0"));
    set_load(0, 1, 0);
    set_cached(0, 510, 0);
    assert_outcome("B primary load_aware");
    set_cached(0, 490, 0);
    assert_outcome("A primary load_aware");
}

TEST(priority_is_read_from_the_header_then_the_body_then_the_default)
{
    static const struct {
        const char *headers;
        const char *body;
        int64_t priority;
    } cases[] = {
        {"X-Request-Priority: -3\r\n", "{\"priority\":5}", -3},
        {"x-request-priority: +4\r\n", "{}", 4},
        {"x-request-priority: 1.5\r\n", "{\"priority\":5}", 5},
        {"x-request-priority: high\r\n", "{\"priority\":\" -6 \"}", -6},
        {"x-request-priority:\r\n", "{\"priority\":true}", 1},
        {"", "{\"priority\":false}", 0},
        {"", "{\"priority\":-2.9}", -2},
        {"", "{\"priority\":1e2 }", 100},
        {"", "{\"priority\":9007199254740993}", 9007199254740993},
        {"", "{\"priority\":\"2.5\"}", 7},
        {"", "{\"priority\":null}", 7},
        {"", "{\"priority\":[1]}", 7},
        {"", "{\"priority\":NaN}", 7},
        {"", "{\"priority\":-Infinity}", 7},
        {"", "{}", 7},
    };
    set_scene(&policy_priority, THREE, WORDS("--priority-default=7"));
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(receive(CHAT, cases[i].headers, cases[i].body)->priority,
                         cases[i].priority);
}

static void assert_urgent_below(const char *const *flags, int64_t threshold)
{
    set_scene(&policy_priority, THREE, flags);
    set_load(2, 1, 1);
    scene.query.turn = 5;
    scene.inspection.key.priority = threshold - 1;
    assert_outcome("B primary priority");
    scene.inspection.key.priority = threshold;
    assert_outcome("C fallback round_robin");
}

TEST(priority_is_urgent_strictly_below_the_threshold)
{
    assert_urgent_below(NO_FLAGS, 0);
    assert_urgent_below(WORDS("--priority-default=10"), 10);
    assert_urgent_below(WORDS("--priority-default=10", "--priority-threshold=0"), 0);
    assert_urgent_below(WORDS("--priority-threshold", "-4"), -4);
}

TEST(random_is_uniform_whatever_the_load)
{
    set_scene(&policy_random, THREE, NO_FLAGS);
    set_load(9, 0, 0);
    assert_percentages(33, 33, 33);
    assert_int_equal(choose().reason, REASON_RANDOM);
}

TEST(power_of_two_takes_the_lighter_of_two_different_engines)
{
    set_scene(&policy_power_of_two, THREE, NO_FLAGS);
    assert_percentages(33, 33, 33);
    set_load(2, 0, 1);
    assert_percentages(0, 67, 33);
    scene.engines[B].in_flight = 5; /* Other clients' requests. */
    assert_percentages(33, 0, 67);
}

TEST(cache_aware_follows_a_match_strictly_above_the_threshold)
{
    set_scene(&policy_cache_aware, THREE, NO_FLAGS);
    set_load(9, 4, 1);
    assert_outcome("C fallback no_cache_match");
    set_cached(300, 0, 0);
    assert_outcome("C fallback below_threshold");
    set_cached(301, 300, 0);
    assert_outcome("A primary cache_hit");
    set_cached(301, 301, 0);
    assert_outcome("B primary cache_hit");
    receive(CHAT, "", "{\"session_params\":{\"session_id\":\"s\"}}");
    assert_outcome("B primary session_affinity");
}

TEST(cache_aware_gives_up_a_match_only_past_both_balance_thresholds)
{
    set_scene(&policy_cache_aware, THREE, NO_FLAGS);
    set_cached(1000, 0, 0);
    set_load(64, 1, 0);
    assert_outcome("A primary cache_hit");
    set_load(65, 1, 0);
    assert_outcome("C fallback load_aware");
    set_load(300, 200, 250);
    assert_outcome("A primary cache_hit");
    set_load(301, 200, 250);
    assert_outcome("B fallback load_aware");
}

TEST(every_policy_makes_a_legal_choice_from_any_fleet)
{
#define AS_ADDRESS(name, decisions) &policy_##name,
    const struct policy *policies[] = {POLICIES(AS_ADDRESS)};
    struct random random = {11};
    for (size_t i = 0; i < COUNT_OF(policies); i++) {
        /* Placement gives these their reason, which is the leg's role. */
        if (policies[i]->algorithm == ALGORITHM_disaggregated_prefill ||
            policies[i]->algorithm == ALGORITHM_disaggregated_prefill_orchestrated)
            continue;
        set_scene(policies[i], THREE, WORDS("--session-key=x-user-id", "--kv-aware-threshold=1"));
        for (int round = 0; round < 2000; round++) {
            uint64_t bits = scene.query.random = scene.query.turn = random_next(&random);
            receive(CHAT, bits & 1 ? "x-user-id: u\r\nx-request-priority: -1\r\n" : "", "{}");
            scene.query.count = 1 + (bits >> 1) % 3;
            scene.query.prompt_tokens = bits >> 8 & 3;
            uint32_t cached[3] = {0};
            for (size_t engine = 0; engine < scene.query.count; engine++)
                cached[engine] = (uint32_t)(random_next(&random) % (scene.query.prompt_tokens + 1));
            set_cached(cached[A], cached[B], cached[C]);
            set_load(bits >> 16 & 127, bits >> 24 & 1, bits >> 32 & 127);
            choose();
        }
    }
}

TEST(a_model_gets_the_last_policy_named_for_it)
{
    set_scene(&policy_random, THREE,
              WORDS("--policy=random", "--model-policy", "a=kv_aware", "b=x=priority",
                    "--model-policy", "a=round_robin"));
    struct policy_selection selection;
    struct problem problem;
    assert_true(policy_selection_read(&selection, &scene.options, &problem));
    assert_ptr_equal(policy_select(&selection, SLICE("a"), STAGE_WHOLE), &policy_roundrobin);
    assert_ptr_equal(policy_select(&selection, SLICE("b=x"), STAGE_WHOLE), &policy_priority);
    assert_ptr_equal(policy_select(&selection, SLICE("b"), STAGE_WHOLE), &policy_random);
    assert_ptr_equal(policy_select(&selection, NO_SLICE, STAGE_WHOLE), &policy_random);
}

#define SCENE(name) cmocka_unit_test_teardown(name, clear_scene)

RUN_TESTS(SCENE(session_places_keys_as_production_stack_does),
          SCENE(the_hash_policies_place_keys_as_vllm_router_does),
          SCENE(a_key_that_falls_on_a_point_passes_it_on_one_ring_only),
          SCENE(a_named_session_is_hashed_as_python_would_print_it),
          SCENE(the_hash_key_comes_from_the_first_header_in_order),
          SCENE(the_hash_key_comes_from_the_body_otherwise),
          SCENE(a_chat_session_id_over_100_bytes_is_hashed_first),
          SCENE(without_a_session_the_lowest_rate_wins),
          SCENE(prefixaware_draws_among_the_longest_matches),
          SCENE(prefixaware_follows_a_match_of_just_the_least_length),
          SCENE(kvaware_judges_the_longest_match_wherever_it_is_listed),
          SCENE(kvaware_follows_any_match_of_a_short_prompt),
          SCENE(without_a_match_the_feed_policies_use_the_session_or_the_rate),
          SCENE(loadaware_weighs_the_match_against_load),
          SCENE(priority_is_read_from_the_header_then_the_body_then_the_default),
          SCENE(priority_is_urgent_strictly_below_the_threshold),
          SCENE(random_is_uniform_whatever_the_load),
          SCENE(power_of_two_takes_the_lighter_of_two_different_engines),
          SCENE(cache_aware_follows_a_match_strictly_above_the_threshold),
          SCENE(cache_aware_gives_up_a_match_only_past_both_balance_thresholds),
          SCENE(every_policy_makes_a_legal_choice_from_any_fleet),
          SCENE(a_model_gets_the_last_policy_named_for_it))
