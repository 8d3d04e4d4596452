#include "unit.h"

#include "base/hash.h"
#include "base/random.h"
#include "cache/token_memory.h"

#include <pthread.h>

enum {
    TURNS = 4,
    IDS = 1000,
    ROOM_FOR_THREE = sizeof(uint32_t) * IDS * 7 / 2
};

struct chat {
    struct key_block blocks[TURNS];
    struct routing_key key;
};

static const struct routing_key *chat_key(struct chat *chat, uint64_t seed, uint32_t turns)
{
    for (size_t i = 0; i < TURNS; i++)
        chat->blocks[i].hash = hash_scramble(seed * TURNS + i + 1);
    chat->key = (struct routing_key){chat->blocks, turns, .scope = 1, .rendering = 2};
    return &chat->key;
}

#define KEY(seed, turns) chat_key(&(struct chat){0}, seed, turns)

/* Files `count` ids that are all `id`. */
static struct token_list *add(struct token_memory *memory, const struct routing_key *key,
                              uint32_t id, size_t count)
{
    struct buffer ids = {0};
    for (size_t i = 0; i < count; i++)
        BUFFER_PUSH(&ids, id);
    struct token_list *list =
        token_memory_add(memory, token_memory_name(key, key->count), buffer_slice(&ids));
    buffer_free(&ids);
    return list;
}

static void remember(struct token_memory *memory, const struct routing_key *key, uint32_t id)
{
    token_list_release(add(memory, key, id, IDS));
}

/* The last id of what is found, or zero. */
static uint32_t recall(struct token_memory *memory, const struct routing_key *key)
{
    struct token_list *list = token_memory_find(memory, key);
    uint32_t id = list ? list->ids[list->count - 1] : 0;
    token_list_release(list);
    return id;
}

TEST(a_prompt_finds_itself_or_the_longest_that_it_continues)
{
    struct token_memory *memory = token_memory_create(MIB);
    remember(memory, KEY(1, 3), 30);
    assert_int_equal(recall(memory, KEY(1, 2)), 0);
    remember(memory, KEY(1, 1), 10);
    assert_int_equal(recall(memory, KEY(1, 2)), 10);
    assert_int_equal(recall(memory, KEY(1, 3)), 30);
    assert_int_equal(recall(memory, KEY(1, 4)), 30);
    assert_int_equal(recall(memory, KEY(2, 4)), 0);
    assert_int_equal(recall(memory, KEY(1, 0)), 0);
    token_memory_destroy(memory);
}

TEST(another_scope_or_rendering_is_another_prompt)
{
    struct token_memory *memory = token_memory_create(MIB);
    struct chat chat;
    remember(memory, chat_key(&chat, 1, 2), 5);
    chat.key.scope = 9;
    assert_int_equal(recall(memory, &chat.key), 0);
    chat_key(&chat, 1, 2);
    chat.key.rendering = 9;
    assert_int_equal(recall(memory, &chat.key), 0);
    token_memory_destroy(memory);
}

TEST(the_least_recently_used_makes_room)
{
    struct token_memory *memory = token_memory_create(ROOM_FOR_THREE);
    for (uint32_t i = 1; i <= 3; i++)
        remember(memory, KEY(i, 1), i);
    assert_int_equal(recall(memory, KEY(1, 1)), 1);
    remember(memory, KEY(4, 1), 4);
    for (uint32_t i = 1; i <= 4; i++)
        assert_int_equal(recall(memory, KEY(i, 1)), i == 2 ? 0 : i);
    token_memory_destroy(memory);
}

TEST(a_second_answer_replaces_the_first_and_takes_no_more_room)
{
    struct token_memory *memory = token_memory_create(ROOM_FOR_THREE);
    remember(memory, KEY(1, 1), 1);
    for (uint32_t id = 10; id <= 20; id++)
        remember(memory, KEY(2, 1), id);
    assert_int_equal(recall(memory, KEY(1, 1)), 1);
    assert_int_equal(recall(memory, KEY(2, 1)), 20);
    token_memory_destroy(memory);
}

TEST(a_list_too_big_to_keep_serves_its_caller_and_evicts_nothing)
{
    struct token_memory *memory = token_memory_create(ROOM_FOR_THREE);
    remember(memory, KEY(1, 1), 1);
    struct token_list *list = add(memory, KEY(2, 1), 2, 4 * IDS);
    assert_int_equal(recall(memory, KEY(2, 1)), 0);
    assert_int_equal(recall(memory, KEY(1, 1)), 1);
    token_memory_destroy(memory);

    assert_int_equal(list->count, 4 * IDS);
    assert_int_equal(list->ids[4 * IDS - 1], 2);
    token_list_release(list);
}

struct user {
    pthread_t thread;
    struct token_memory *memory;
    struct random random;
    size_t found;
    size_t wrong;
};

static void *use(void *argument)
{
    struct user *user = argument;
    for (int i = 0; i < 3000; i++) {
        uint32_t id = 1 + (uint32_t)(random_next(&user->random) % 6);
        uint32_t found = recall(user->memory, KEY(id, 2));
        user->found += found == id;
        user->wrong += found != id && found != 0;
        remember(user->memory, KEY(id, 1), id);
    }
    return NULL;
}

TEST(threads_get_only_their_own_prompts_tokens)
{
    struct token_memory *memory = token_memory_create(ROOM_FOR_THREE);
    struct user users[4];
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        users[i] = (struct user){.memory = memory, .random = {i}};
        pthread_create(&users[i].thread, NULL, use, &users[i]);
    }
    for (size_t i = 0; i < COUNT_OF(users); i++)
        pthread_join(users[i].thread, NULL);
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        assert_true(users[i].found > 0);
        assert_int_equal(users[i].wrong, 0);
    }
    token_memory_destroy(memory);
}

RUN_TESTS(CASE(a_prompt_finds_itself_or_the_longest_that_it_continues),
          CASE(another_scope_or_rendering_is_another_prompt),
          CASE(the_least_recently_used_makes_room),
          CASE(a_second_answer_replaces_the_first_and_takes_no_more_room),
          CASE(a_list_too_big_to_keep_serves_its_caller_and_evicts_nothing),
          CASE(threads_get_only_their_own_prompts_tokens))
