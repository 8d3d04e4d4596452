#include "load/options.h"

#include <err.h>
#include <getopt.h>
#include <stdlib.h>

#include "common/argument.h"
#include "common/held.h"

static _Noreturn void exit_with_usage(void)
{
    errx(EXIT_FAILURE, "usage: bench_load --port N [--connections N] [--chats N] "
                       "[--milliseconds N] [--messages N] [--grow] [--hold] "
                       "[--body-bytes N] [--max-tokens N] [--stream] [--keys N] "
                       "[--timeout-seconds N]");
}

struct options options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        {"port", required_argument, NULL, 'p'},
        {"connections", required_argument, NULL, 'c'},
        {"chats", required_argument, NULL, 'r'},
        {"milliseconds", required_argument, NULL, 'd'},
        {"messages", required_argument, NULL, 'n'},
        {"grow", no_argument, NULL, 'g'},
        {"hold", no_argument, NULL, 'h'},
        {"body-bytes", required_argument, NULL, 'b'},
        {"max-tokens", required_argument, NULL, 'm'},
        {"stream", no_argument, NULL, 's'},
        {"keys", required_argument, NULL, 'k'},
        {"timeout-seconds", required_argument, NULL, 't'},
        {0},
    };
    struct options options = {
        .connections = 1,
        .chats = SIZE_MAX,
        .duration_ms = SIZE_MAX,
        .timeout_s = 60,
        .shape = {.body_bytes = 1024, .max_tokens = 16, .keys = 1},
    };

    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;) {
        switch (letter) {
        case 'p':
            options.port = (uint16_t)argument_number("--port", optarg, 1, UINT16_MAX);
            break;
        case 'c':
            options.connections = argument_number("--connections", optarg, 1, 10000);
            break;
        case 'r':
            options.chats = argument_number("--chats", optarg, 1, 100000000);
            break;
        case 'd':
            options.duration_ms = argument_number("--milliseconds", optarg, 1, 3600000);
            break;
        case 'n':
            options.shape.messages = argument_number("--messages", optarg, 2, REQUEST_MESSAGES_MAX);
            break;
        case 'g':
            options.shape.grows = true;
            break;
        case 'h':
            options.holds = true;
            break;
        case 'b':
            options.shape.body_bytes =
                argument_number("--body-bytes", optarg, REQUEST_BODY_BYTES_MIN, 64 << 20);
            break;
        case 'm':
            options.shape.max_tokens = argument_number("--max-tokens", optarg, 1, 100000);
            break;
        case 's':
            options.shape.stream = true;
            break;
        case 'k':
            options.shape.keys = argument_number("--keys", optarg, 1, 1000000);
            break;
        case 't':
            options.timeout_s = (unsigned)argument_number("--timeout-seconds", optarg, 1, 3600);
            break;
        default:
            exit_with_usage();
        }
    }
    if (options.port == 0 || optind != argc)
        exit_with_usage();
    if (options.holds) {
        options.shape.stream = true;
        options.shape.max_tokens = HELD_STREAM_TOKENS;
    }
    return options;
}
