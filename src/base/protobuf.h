/* The wire format of protocol buffers, as far as OTLP needs it. Fields may come in any order. */
#pragma once

#include "base/buffer.h"

void protobuf_write_varint(struct buffer *out, unsigned field, uint64_t value);
void protobuf_write_fixed32(struct buffer *out, unsigned field, uint32_t value);
void protobuf_write_fixed64(struct buffer *out, unsigned field, uint64_t value);
void protobuf_write_bytes(struct buffer *out, unsigned field, struct slice bytes);

/* A reader refuses a whole message for a string that is not UTF-8, so that is taken as Latin-1. */
void protobuf_write_string(struct buffer *out, unsigned field, struct slice text);

/* What is written between these two is the content of the field. */
size_t protobuf_open(struct buffer *out, unsigned field);
void protobuf_close(struct buffer *out, size_t opened);

/* The first such field of a message. Absent, or zero, if there is none that can be read. */
struct slice protobuf_find_bytes(struct slice message, unsigned field);
uint64_t protobuf_find_varint(struct slice message, unsigned field);
