/*
 * Reads a job's input file, piece by piece. It checks every line, and finds an order for the lines
 * in which prompts that share a prefix follow each other. It does no I/O.
 */
#pragma once

#include "api/endpoint.h"
#include "base/buffer.h"

#define INPUT_FILE_BYTES_MAX (200 * MIB)
#define INPUT_LINE_BYTES_MAX (16 * MIB)
enum {
    INPUT_LINES_MAX = 50000,
    INPUT_ERRORS_MAX = 100,
    CUSTOM_ID_BYTES_MAX = 512,
};

/* The offsets are from the start of the file, and the id includes its quotes. */
struct input_line {
    uint32_t number;
    uint32_t id_offset;
    uint32_t id_length;
    uint32_t body_offset;
    uint32_t body_length;

    uint32_t order_offset; /* Into `orders`. */
    uint32_t order_length;
    uint64_t id_hash;
};

/* Set `endpoint`, and leave the rest zero. */
struct input_file {
    const struct endpoint *endpoint;

    /* What has been found. */
    struct buffer lines;  /* Of struct input_line. */
    struct buffer model;  /* As a JSON string, or empty if the lines name none. */
    struct buffer errors; /* OpenAI's error objects, with commas between them. */
    size_t error_count;
    bool has_no_memory;

    struct buffer unfinished; /* The start of a line whose end has not been read. */
    size_t offset;            /* Of that line. */
    uint32_t line_number;     /* Of the line before it. */
    bool follows_return;
    bool has_given_up;

    struct buffer orders; /* For each line, a few bits of each block of its prompt. */
    uint32_t *ids;        /* A hash table of positions in `lines`, counted from one. */
    uint64_t id_seed;
};

void input_file_read(struct input_file *file, struct slice piece);

/* Call after the last piece. Puts the lines in the order in which they are to run. */
void input_file_finish(struct input_file *file);

void input_file_free(struct input_file *file);

static inline size_t input_file_count(const struct input_file *file)
{
    return file->lines.length / sizeof(struct input_line);
}

static inline const struct input_line *input_file_line(const struct input_file *file, size_t index)
{
    return (const struct input_line *)(const void *)file->lines.data + index;
}
