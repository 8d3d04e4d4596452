#include "unit.h"

#include "api/endpoint.h"
#include "base/url.h"

TEST(urls_are_read_as_people_write_them)
{
    static const struct {
        const char *given, *text, *host, *path;
        uint16_t port;
    } cases[] = {
        {"http://vllm:8000", "http://vllm:8000", "vllm", "", 8000},
        {" http://10.0.0.1:8000/v1/ ", "http://10.0.0.1:8000", "10.0.0.1", "", 8000},
        {"http://[::1]:8000/", "http://[::1]:8000", "::1", "", 8000},
        {"https://[::1]", "https://[::1]", "::1", "", 443},
        {"HTTP://a.example/llm/v1", "HTTP://a.example/llm", "a.example", "/llm", 80},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct url url;
        struct problem problem;
        assert_true(url_parse(slice_of(cases[i].given), &url, &problem));
        assert_string_equal(url.text, cases[i].text);
        assert_string_equal(url.host, cases[i].host);
        assert_string_equal(url.path, cases[i].path);
        assert_int_equal(url.port, cases[i].port);
    }
}

TEST(a_bad_url_is_refused_with_its_cause)
{
    static const char *const cases[][2] = {
        {"vllm:8000", "http://"},
        {"http://", "host"},
        {"http://::1:80", "brackets"},
        {"http://a:0", "port"},
        {"http://a:1,http://b", "comma"},
        {"http://a/?x", "query"},
        {"http://me:secret@a", "credentials"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct url url;
        struct problem problem;
        assert_false(url_parse(slice_of(cases[i][0]), &url, &problem));
        assert_non_null(strstr(problem.message, cases[i][1]));
        assert_null(strstr(problem.message, "secret"));
    }
}

TEST(paths_are_judged_after_normalising)
{
    static const char *const cases[][2] = {
        {"/v1/completions?a=/../b", "/v1/completions"},
        {"//v1/./x/../models/", "/v1/models"},
        {"/v1/%2e%2E%2fsleep", "/sleep"},
        {"/../..", "/"},
        {"/v1/100%", "/v1/100%"},
    };
    char storage[PATH_BYTES_MAX];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_slice(path_normalise(slice_of(cases[i][0]), storage), cases[i][1]);
    assert_null(path_normalise(SLICE("/sleep#/../v1/x"), storage).data);
}

RUN_TESTS(CASE(urls_are_read_as_people_write_them), CASE(a_bad_url_is_refused_with_its_cause),
          CASE(paths_are_judged_after_normalising))
