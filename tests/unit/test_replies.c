/* Whatever reads a reply must not care where the network cut it. */
#include "unit.h"

#include "api/events.h"
#include "api/usage.h"
#include "http/reader.h"

static void assert_usage(const char *reply, uint32_t prompt, uint32_t output, uint32_t cached)
{
    struct slice whole = slice_of(reply);
    for (size_t step = 1; step <= whole.length; step++) {
        struct usage_reader reader = {0};
        for (size_t at = 0; at < whole.length; at += step)
            usage_read(&reader, slice_first(slice_after(whole, at), step));

        assert_int_equal(reader.usage.prompt_tokens, prompt);
        assert_int_equal(reader.usage.output_tokens, output);
        assert_int_equal(reader.usage.cached_tokens, cached);
        usage_reader_free(&reader);
    }
}

TEST(usage_is_found_in_each_format)
{
    assert_usage("{\"usage\":null}\n\n{\"usage\" : {\"prompt_tokens\":9,\"completion_tokens\":2,"
                 "\"prompt_tokens_details\":{\"cached_tokens\":4}}}",
                 9, 2, 4);
    assert_usage("{\"usage\":{\"input_tokens\":9,\"output_tokens\":2,"
                 "\"input_tokens_details\":{\"cached_tokens\":4}}}",
                 9, 2, 4);
    assert_usage("{\"usage\":{\"input_tokens\":5,\"cache_read_input_tokens\":4,"
                 "\"output_tokens\":1}}\n\n{\"usage\":{\"output_tokens\":2}}",
                 9, 2, 4);
}

TEST(generated_text_cannot_pass_for_usage)
{
    assert_usage("{\"text\":\"\\\"usage\\\":{\\\"prompt_tokens\\\":7}\",\"word\":\"usage\"}", 0, 0,
                 0);
}

TEST(a_member_named_usage_counts_only_where_the_api_puts_it)
{
    assert_usage("{\"usage\":{\"input_tokens\":9,\"output_tokens\":2},\"a\":[\"usage\",{"
                 "\"input_tokens\":1}],\"content\":[{\"text\":\"}}\\\\\",\"input\":{\"usage\":{"
                 "\"input_tokens\":0,\"output_tokens\":0}}}]}",
                 9, 2, 0);

    struct usage_reader reader = {"response", .reads_events = true};
    usage_read(&reader,
               SLICE(": an odd \" and {\n\ndata: {\"response\":{\"usage\":{"
                     "\"output_tokens\":3},\"metadata\":{\"usage\":{\"output_tokens\":1}}},"
                     "\"item\":{\"usage\":{\"output_tokens\":2}}}\n\n"));
    assert_int_equal(reader.usage.output_tokens, 3);
}

TEST(only_whole_events_are_released)
{
    static const char *const endings[] = {"\n\n", "\r\r", "\r\n\r\n"};
    for (size_t kind = 0; kind < COUNT_OF(endings); kind++) {
        struct buffer stream = {0};
        buffer_printf(&stream, "a: 1%.*sb: 2%s", (int)strlen(endings[kind]) / 2, endings[kind],
                      endings[kind]);
        size_t event_length = stream.length;
        buffer_append_text(&stream, "unfinished");

        for (size_t step = 1; step <= stream.length; step++) {
            struct event_framer framer = {0};
            size_t released = 0;
            for (size_t at = 0; at < stream.length; at += step) {
                struct slice piece = slice_first(slice_after(buffer_slice(&stream), at), step);
                struct buffer joined = {0};
                released += event_framer_take(&framer, piece, false, &joined).length;
                buffer_free(&joined);
                assert_true(released == 0 || released >= event_length - 1);
            }
            assert_int_equal(released, event_length);
            assert_slice(buffer_slice(&framer.held), "unfinished");
            event_framer_free(&framer);
        }
        buffer_free(&stream);
    }
}

TEST(a_chunked_reply_reads_the_same_in_any_pieces)
{
    static const char reply[] = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
                                "2\r\nab\r\n3;x=y\r\ncde\r\n0\r\nA: b\r\n\r\n";
    for (size_t step = 1; step < sizeof reply; step++) {
        char bytes[sizeof reply];
        memcpy(bytes, reply, sizeof reply);
        struct http_reader reader = {0};
        struct http_head head = {0};
        struct buffer body = {0};
        enum http_read result = HTTP_READ_MORE;
        http_reader_reset(&reader, HTTP_RESPONSE);

        for (size_t at = 0; at < sizeof reply - 1; at += step) {
            struct http_input input = {bytes + at, MIN(step, sizeof reply - 1 - at)};
            if (!reader.in_body && http_read_head(&reader, &input, &head) != HTTP_READ_DONE)
                continue;
            struct slice piece;
            result = http_read_body(&reader, &input, &piece);
            buffer_append(&body, piece);
        }
        assert_int_equal(result, HTTP_READ_DONE);
        assert_slice(head.headers, "Transfer-Encoding: chunked\r\n");
        assert_slice(buffer_slice(&body), "abcde");
        buffer_free(&head.text);
        buffer_free(&body);
    }
}

RUN_TESTS(CASE(usage_is_found_in_each_format), CASE(generated_text_cannot_pass_for_usage),
          CASE(a_member_named_usage_counts_only_where_the_api_puts_it),
          CASE(only_whole_events_are_released), CASE(a_chunked_reply_reads_the_same_in_any_pieces))
