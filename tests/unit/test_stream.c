/* No one connection may keep the loop for long. */
#include "unit.h"

#include "net/stream.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <unistd.h>

static void *read_to_end(void *descriptor)
{
    char space[65536];
    while (read(*(int *)descriptor, space, sizeof space) > 0)
        continue;
    return NULL;
}

TEST(a_write_ends_its_turn_even_if_the_peer_keeps_up)
{
    struct loop loop;
    int ends[2];
    assert_true(loop_init(&loop));
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    struct stream *stream = stream_open(&loop, ends[0]);

    /* A blocking socket takes all that it is offered, as one with a fast enough peer does. */
    fcntl(ends[0], F_SETFL, 0);
    pthread_t reader;
    pthread_create(&reader, NULL, read_to_end, &ends[1]);

    static char text[STREAM_TURN_BYTES_MAX - 1];
    struct slice part = {text, sizeof text};
    assert_int_equal(stream_write(stream, &part, 1), sizeof text);
    assert_int_equal(stream_write(stream, (struct slice[]){part, part, part}, 3),
                     STREAM_TURN_BYTES_MAX);

    stream_close(stream);
    pthread_join(reader, NULL);
    close(ends[1]);
    loop_finish(&loop);
    loop_run(&loop);
}

TEST(a_large_buffer_is_freed_by_a_helper)
{
    struct loop loop;
    assert_true(loop_init(&loop));
    struct buffer small = {0};
    struct buffer large = {0};
    assert_true(buffer_reserve(&small, MIB) && buffer_reserve(&large, 50 * MIB));

    loop_discard(&loop, &small);
    assert_int_equal(loop.uv.active_reqs.count, 0);
    loop_discard(&loop, &large);
    assert_int_equal(loop.uv.active_reqs.count, 1);
    assert_int_equal(small.capacity + large.capacity, 0);

    loop_finish(&loop);
    loop_run(&loop);
}

RUN_TESTS(CASE(a_write_ends_its_turn_even_if_the_peer_keeps_up),
          CASE(a_large_buffer_is_freed_by_a_helper))
