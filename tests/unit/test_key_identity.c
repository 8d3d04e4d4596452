/* Pairs of requests, and how much of an engine's cache their keys say that they share. */
#include "unit.h"

#include "api/inspection.h"
#include "http/headers.h"

#include <stdio.h>

#define CHAT "/v1/chat/completions"
#define MESSAGES "/v1/messages"
#define COMPLETIONS "/v1/completions"
#define RESPONSES "/v1/responses"

/* Bodies are written without their outer braces, and with ' for ". */
#define HELLO "{'role':'user','content':'Hello'}"
#define SAYS_HELLO "'messages':[" HELLO "]"
#define PARTS(parts) "'messages':[{'role':'user','content':[" parts "]}]"
#define IMAGE(url) "{'type':'image_url','image_url':{'url':'" url "'}}"
#define TEXT(text) "{'type':'text','text':'" text "'}"
#define SYSTEM(content) "'messages':[{'role':'system','content':" content "}," HELLO "]"
#define BILLING(value) "x-anthropic-billing-header: cch=" value ";"
#define TOOL(schema) "'tools':[{'function':{'name':'f','parameters':{" schema "}}}]," SAYS_HELLO
#define FORTY "0123456789012345678901234567890123456789"
#define SHARED_140 FORTY FORTY FORTY "01234567890123456789"

static enum inspection_status inspect(const char *path, const char *members, unsigned needs,
                                      struct inspection *result, struct problem *problem)
{
    static const struct options options = {.priority_header = "x-priority", .priority_field = "p"};
    static char body[2048];
    int length = snprintf(body, sizeof body, "{%s}", members);
    for (char *quote = strchr(body, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';

    struct inspection_input input = {
        .endpoint = endpoint_find(slice_of(path)),
        .format = BODY_JSON,
        .body = {body, (size_t)length},
        .find_header = http_find_header,
        .options = &options,
        .needs = needs,
        .wants_token_ids = true,
    };
    return inspect_body(&input, result, problem);
}

static struct inspection keyed(const char *path, const char *members)
{
    struct inspection result;
    struct problem problem;
    if (inspect(path, members, NEEDS_PROMPT, &result, &problem) != INSPECTION_OK)
        fail_msg("%s: %s", members, problem.message);
    return result;
}

enum sharing {
    NOTHING,
    START,
    ALL,
};

struct pair {
    const char *path;
    const char *first;
    const char *second;
};

static enum sharing find_sharing(const struct routing_key *first, const struct routing_key *second)
{
    uint32_t shared = 0;
    while (first->salt == second->salt && shared < MIN(first->count, second->count) &&
           first->blocks[shared].hash == second->blocks[shared].hash)
        shared++;
    if (shared == 0)
        return NOTHING;
    return shared == MAX(first->count, second->count) ? ALL : START;
}

static void assert_pairs(const struct pair *pairs, size_t count, enum sharing expected)
{
    for (const struct pair *pair = pairs; pair < pairs + count; pair++) {
        struct inspection first = keyed(pair->path, pair->first);
        struct inspection second = keyed(pair->path, pair->second);
        if (first.key.count == 0 || find_sharing(&first.key, &second.key) != expected)
            fail_msg("%s: {%s} and {%s}", pair->path, pair->first, pair->second);
        inspection_free(&first);
        inspection_free(&second);
    }
}

/* clang-format off */
#define WITH(path, prompt, member) {path, prompt, prompt "," member}
/* clang-format on */

TEST(what_the_engine_drops_is_not_in_the_key)
{
    static const struct pair pairs[] = {
        {MESSAGES, "'system':[" TEXT(BILLING("1") "\\nMore") "," TEXT("Be brief.") "]," SAYS_HELLO,
         "'system':'Be brief.'," SAYS_HELLO},
        {MESSAGES, "'system':[" TEXT(BILLING("1")) "]," SAYS_HELLO, SAYS_HELLO},
        {MESSAGES, "'system':'" BILLING("1") "\\nBe brief.'," SAYS_HELLO,
         "'system':'Be brief.'," SAYS_HELLO},
        {MESSAGES, SYSTEM("'" BILLING("1") "\\nMore'"), SAYS_HELLO},
        {CHAT, SYSTEM("'" BILLING("1") "\\nBe brief.'"), SYSTEM("'Be brief.'")},
        {CHAT, SYSTEM("[" TEXT(BILLING("1")) "," TEXT("Be brief.") "]"), SYSTEM("'Be brief.'")},
        {MESSAGES, PARTS("{'type':'thinking','thinking':'Hm','signature':'a'}"),
         PARTS("{'type':'thinking','thinking':'Hm','signature':'b'}")},
        {MESSAGES, PARTS("{'type':'redacted_thinking','data':'a'}," TEXT("Hi")), PARTS(TEXT("Hi"))},
        {RESPONSES, "'input':'Hello'", "'input':[" HELLO "]"},
        {RESPONSES, "'input':[{'call_id':'1','name':'f','id':'a','status':'completed'}]",
         "'input':[{'call_id':'1','name':'f'}]"},
        {CHAT, PARTS("{'image_url':{'url':'a'},'uuid':'1'}"),
         PARTS("{'image_url':null,'uuid':'1'}")},
        {CHAT, PARTS(IMAGE("a")), PARTS("{'image_url':{'url':'a','detail':'auto'}}")},
        {CHAT, "'input_ids':[1,2]", "'input_ids':[1,2]," SAYS_HELLO},
        WITH(CHAT, SAYS_HELLO, "'functions':[{'name':'f'}]"),
        WITH(CHAT, SAYS_HELLO,
             "'tools':[],'lora_path':null,'extra_key':'','chat_template_kwargs':{}"),
        WITH(CHAT, SAYS_HELLO, "'mm_processor_kwargs':{'fps':1}"),
        WITH(CHAT, SAYS_HELLO, "'chat_template_kwargs':{'enable_thinking':false}"),
        WITH(CHAT, SAYS_HELLO, "'reasoning_effort':'none'"),
        WITH(CHAT, SAYS_HELLO, "'add_special_tokens':false"),
        WITH(CHAT, SAYS_HELLO, "'truncate_prompt_tokens':100"),
        WITH(CHAT, SAYS_HELLO, "'session_params':{'session_id':'a'}"),
        {CHAT, SAYS_HELLO ",'reasoning_effort':'low'",
         SAYS_HELLO ",'chat_template_kwargs':{'reasoning_effort':'low'}"},
    };
    assert_pairs(pairs, COUNT_OF(pairs), ALL);
}

TEST(what_separates_caches_or_changes_the_first_token_is_in_the_key)
{
    static const struct pair pairs[] = {
        WITH(CHAT, SAYS_HELLO, "'lora_path':'a'"),
        WITH(CHAT, SAYS_HELLO, "'extra_key':'a'"),
        WITH(CHAT, SAYS_HELLO, "'chat_template':'a'"),
        WITH(CHAT, SAYS_HELLO, "'chat_template_kwargs':{'date':'today'}"),
        WITH(CHAT, SAYS_HELLO, "'reasoning_effort':'high'"),
        WITH(CHAT, SAYS_HELLO, "'add_special_tokens':true"),
        WITH(MESSAGES, SAYS_HELLO, "'output_config':{'effort':'high'}"),
        WITH(RESPONSES, "'input':'Hello'", "'reasoning':{'effort':'high'}"),
        WITH(RESPONSES, "'input':'Hello'", "'previous_response_id':'resp_1'"),
        WITH(COMPLETIONS, "'prompt':'Hello'", "'prompt_embeds':'AAAA'"),
        WITH("/generate", "'text':'Hello'", "'cache_salt':['a']"),
        WITH("/generate", "'text':'Hello'", "'session_params':{'id':'a'}"),
        WITH("/generate", "'text':'Hello'", "'image_data':['a']"),
        WITH("/v1/rerank", "'query':'Hello'", "'instruction':'Judge'"),
        {CHAT, SAYS_HELLO ",'lora_path':'a'", SAYS_HELLO ",'extra_key':'a'"},
        {CHAT, SAYS_HELLO ",'documents':[{'title':'a','text':'t'}]",
         SAYS_HELLO ",'documents':[{'title':'b','text':'t'}]"},
        {CHAT, TOOL("'a':1,'b':2"), TOOL("'b':2,'a':1")},
        {CHAT, "'messages':[{'role':'user','content':'" BILLING("1") "'}]",
         "'messages':[{'role':'user','content':'" BILLING("2") "'}]"},
        {COMPLETIONS, "'truncate_prompt_tokens':9,'prompt':'" SHARED_140 "a'",
         "'truncate_prompt_tokens':9,'prompt':'" SHARED_140 "b'"},
        {"/inference/v1/generate", "'token_ids':[1],'features':{'mm_hashes':{'image':['a']}}",
         "'token_ids':[1],'features':{'mm_hashes':{'image':['b']}}"},
        {"/score", "'data_1':'a','data_2':'c'", "'data_1':'b','data_2':'c'"},
    };
    assert_pairs(pairs, COUNT_OF(pairs), NOTHING);
}

TEST(what_comes_before_a_difference_is_shared)
{
    static const struct pair pairs[] = {
        {COMPLETIONS, "'prompt':'" SHARED_140 "a'", "'prompt':'" SHARED_140 "b'"},
        {CHAT, PARTS(TEXT(SHARED_140 "a")), PARTS(TEXT(SHARED_140 "b"))},
        {"/v1/embeddings", "'truncate_prompt_tokens':9,'input':'" SHARED_140 "a'",
         "'truncate_prompt_tokens':9,'input':'" SHARED_140 "b'"},
        {CHAT, PARTS("{'image_url':{'url':'a'},'uuid':'1'}"),
         PARTS("{'image_url':{'url':'a'},'uuid':'2'}")},
        WITH(CHAT, PARTS(TEXT("Look") "," IMAGE("a")), "'mm_processor_kwargs':{'fps':1}"),
        WITH(CHAT, PARTS(TEXT("Look") "," IMAGE("a")), "'media_io_kwargs':{'video':{'fps':1}}"),
        WITH(COMPLETIONS, "'prompt':'Hello'", "'suffix':'there'"),
        {CHAT, "'messages':[" HELLO ",{'role':'assistant','content':'Hi','reasoning':'a'}]",
         "'messages':[" HELLO ",{'role':'assistant','content':'Hi','reasoning':'b'}]"},
        {RESPONSES, "'input':[" HELLO ",{'call_id':'1','output':'a'}]",
         "'input':[" HELLO ",{'call_id':'1','output':'b'}]"},
    };
    assert_pairs(pairs, COUNT_OF(pairs), START);
}

TEST(some_requests_read_no_cache_and_some_are_not_identified_by_their_tokens)
{
    static const struct {
        const char *path;
        const char *members;
        bool skips_cache;
        bool is_beyond_tokens;
    } cases[] = {
        {COMPLETIONS, "'prompt':[1],'echo':true,'cache_salt':'a'", false, false},
        {COMPLETIONS, "'prompt':[1],'echo':true,'logprobs':0", true, false},
        {CHAT, SAYS_HELLO ",'prompt_logprobs':0", true, false},
        {"/generate", "'text':'a','return_logprob':true", false, false},
        {"/generate", "'text':'a','return_logprob':true,'logprob_start_len':0", true, false},
        {"/inference/v1/generate", "'sampling_params':{'skip_reading_prefix_cache':true}", true,
         false},
        {"/pooling", "'input':'a','task':'token_embed'", true, false},
        {COMPLETIONS, "'prompt':[1],'extra_key':'a'", false, true},
        {"/generate", "'input_ids':[1],'image_data':'a'", false, true},
        {RESPONSES, "'input':'a','previous_response_id':'resp_1'", false, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct inspection result = keyed(cases[i].path, cases[i].members);
        if (result.key.skips_cache != cases[i].skips_cache ||
            result.is_beyond_tokens != cases[i].is_beyond_tokens)
            fail_msg("%s", cases[i].members);
        inspection_free(&result);
    }
}

TEST(what_cannot_reach_the_engine_core_is_refused_under_every_policy)
{
    static const struct {
        const char *members;
        const char *complaint; /* NULL if the request passes. */
    } cases[] = {
        {"'stop':'\\ud83d'", "'stop' holds a lone surrogate"},
        {"'st\\u006fp':['a','b\\uDE00\\ud83d']", "'stop' holds a lone surrogate"},
        {"'messages':[[{'content':[{'image_url':'a','uuid':'\\udc00'}]}]]", "'uuid' holds a lone"},
        {"'vllm_xargs':{'\\udc00':1}", "'vllm_xargs' holds a lone surrogate"},
        {PARTS("{'image_url':'a','uuid':'\\ud83d'}"), "'uuid' holds a lone surrogate"},
        {"'vllm_xargs':{'a':18446744073709551616}", "'vllm_xargs' holds an integer of more"},
        {"'vllm_xargs':{'a':-9223372036854775809}", "'vllm_xargs' holds an integer of more"},
        {"'thinking':{'budget_tokens':'18446744073709551616'}", "'thinking' holds an integer"},
        {TOOL("'maximum':18446744073709551616") ",'tool_choice':'required'",
         "'tools' holds an integer"},
        {TOOL("'maximum':18446744073709551616") ",'tool_choice':{'type':'auto'}", NULL},
        {TOOL("'title':'\\ud83d'") ",'tool_choice':'required'", NULL},
        {"'vllm_xargs':{'a':[18446744073709551615,-9223372036854775808]}", NULL},
        {"'vllm_xargs':{'a':0.123456789012345678901234567890}", NULL},
        {"'stop':['\\ud83d\\ude00','\\\\ud83d','\\ud7ff','\\ufffd']", NULL},
        {"'stop':'\\ud83d','stop':'a'", NULL},
        {"'user':'\\ud83d'," PARTS(TEXT("\\ud83d") "," IMAGE("a")), NULL},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        const char *complaint = cases[i / 2].complaint;
        struct inspection result;
        struct problem problem = {0};
        enum inspection_status status =
            inspect(CHAT, cases[i / 2].members, i % 2 ? NEEDS_PROMPT : 0, &result, &problem);
        if (status != (complaint ? INSPECTION_INVALID : INSPECTION_OK) ||
            (complaint && !strstr(problem.message, complaint)))
            fail_msg("%s: %s", cases[i / 2].members, problem.message);
        inspection_free(&result);
    }
}

RUN_TESTS(CASE(what_the_engine_drops_is_not_in_the_key),
          CASE(what_separates_caches_or_changes_the_first_token_is_in_the_key),
          CASE(what_comes_before_a_difference_is_shared),
          CASE(some_requests_read_no_cache_and_some_are_not_identified_by_their_tokens),
          CASE(what_cannot_reach_the_engine_core_is_refused_under_every_policy))
