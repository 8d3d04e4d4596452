/*
 * Runs a fuzz target without libFuzzer: on its seeds, then on mutations of them that are the same
 * in every run. Each input is first written to LAST_INPUT, so that a failure leaves it behind.
 */
#include "../unit/unit.h"

#include "support.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    MUTANT_COUNT = 4000,
    CHANGES_MAX = 3,
    SPAN_BYTES_MAX = 24,
};

struct collection {
    struct buffer items[256];
    size_t count;
};

static struct collection seeds;
static struct collection words;
static struct random chance = {1};
static int last_input;

static struct buffer *add_to(struct collection *collection)
{
    INVARIANT(collection->count < COUNT_OF(collection->items));
    return &collection->items[collection->count++];
}

static void read_file(const char *path, struct buffer *out)
{
    FILE *file = fopen(path, "rb");
    INVARIANT(file);
    for (int byte; (byte = fgetc(file)) != EOF;)
        buffer_append_byte(out, (char)byte);
    fclose(file);
}

/* Each line is a quoted word, in which a backslash precedes a quote, a backslash or xNN. */
static void read_dictionary(void)
{
    struct buffer text = {0};
    read_file(DICTIONARY, &text);

    for (struct slice lines = buffer_slice(&text); lines.length > 0;) {
        struct slice line = slice_cut(&lines, '\n');
        if (!slice_skip(&line, "\""))
            continue;

        struct buffer *word = add_to(&words);
        while (line.length > 1) {
            if (slice_skip(&line, "\\x")) {
                int byte = hex_digit_value(line.data[0]) * 16 + hex_digit_value(line.data[1]);
                buffer_append_byte(word, (char)byte);
                line = slice_after(line, 2);
            } else {
                slice_skip(&line, "\\");
                buffer_append_byte(word, line.data[0]);
                line = slice_after(line, 1);
            }
        }
    }
    buffer_free(&text);
}

static void read_seeds(void)
{
    glob_t paths;
    INVARIANT(glob(SEEDS, 0, NULL, &paths) == 0);
    for (size_t i = 0; i < paths.gl_pathc; i++)
        read_file(paths.gl_pathv[i], add_to(&seeds));
    globfree(&paths);
}

static size_t below(size_t bound)
{
    INVARIANT(bound > 0);
    return random_next(&chance) % bound;
}

static struct slice pick(const struct collection *collection)
{
    return buffer_slice(&collection->items[below(collection->count)]);
}

static struct slice pick_span(struct slice text)
{
    struct slice rest = slice_after(text, below(text.length + 1));
    return slice_first(rest, 1 + below(SPAN_BYTES_MAX));
}

/* Replaces a span, which may be empty, by a byte, a word, a span of a seed or nothing. */
static void mutate(struct buffer *input)
{
    struct slice text = buffer_slice(input);
    struct slice removed = pick_span(text);
    struct slice added = SLICE("");
    char byte = (char)below(256);

    switch (below(6)) {
    case 0:
        added = (struct slice){&byte, 1};
        removed = slice_first(removed, 1);
        break;
    case 1:
        added = pick(&words);
        removed.length = 0;
        break;
    case 2:
        added = pick(&words);
        removed = slice_first(removed, added.length);
        break;
    case 3:
        added = pick_span(pick(&seeds));
        break;
    case 4:
        added = removed;
        removed.length = 0;
        break;
    default:
        break;
    }

    struct buffer changed = {0};
    buffer_append(&changed, slice_between(text.data, removed.data));
    buffer_append(&changed, added);
    buffer_append(&changed, slice_between(slice_end(removed), slice_end(text)));
    buffer_free(input);
    *input = changed;
}

static void run(struct slice input)
{
    INVARIANT(pwrite(last_input, input.data, input.length, 0) == (ssize_t)input.length);
    INVARIANT(ftruncate(last_input, (off_t)input.length) == 0);

    char *copy = exact_copy(input);
    LLVMFuzzerTestOneInput((const uint8_t *)copy, input.length);
    free(copy);
}

TEST(the_properties_hold_for_the_seeds)
{
    run(SLICE(""));
    for (size_t i = 0; i < seeds.count; i++)
        run(buffer_slice(&seeds.items[i]));
}

TEST(the_properties_hold_for_mutations_of_the_seeds)
{
    for (size_t i = 0; i < MUTANT_COUNT; i++) {
        struct buffer input = {0};
        buffer_append(&input, pick(&seeds));
        for (size_t changes = 1 + below(CHANGES_MAX); changes > 0; changes--)
            mutate(&input);
        run(buffer_slice(&input));
        buffer_free(&input);
    }
}

int main(void)
{
    const struct CMUnitTest on_seeds[] = {CASE(the_properties_hold_for_the_seeds)};
    const struct CMUnitTest on_mutations[] = {CASE(the_properties_hold_for_mutations_of_the_seeds)};
    read_seeds();
    read_dictionary();
    last_input = open(LAST_INPUT, O_WRONLY | O_CREAT | O_CLOEXEC, 0644);
    INVARIANT(last_input >= 0);

    /* cmocka survives a crash, which may leave a lock held, so nothing runs after a failure. */
    int failures = cmocka_run_group_tests(on_seeds, NULL, NULL);
    if (failures == 0)
        failures = cmocka_run_group_tests(on_mutations, NULL, NULL);
    if (failures == 0)
        unlink(LAST_INPUT);
    return failures;
}
