/*
 * What a fake engine says, in the shapes and sizes of vLLM's replies.
 *
 * Each call is one write. It returns false when the socket did not take every byte: the peer has
 * left or stopped reading, and the caller should drop the connection.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct usage {
    size_t prompt_tokens;
    size_t completion_tokens;
};

bool answer_health(int socket);
bool answer_models(int socket);
bool answer_metrics(int socket, size_t running_requests);
bool answer_not_found(int socket);
bool answer_completion(int socket, struct usage usage, bool for_remote_decode);

/* vllm-router routes by these. One id stands for 64 bytes, where a real engine would send 16. */
bool answer_token_ids(int socket, const char *request_body);

/* A stream is a head, an event for each token, a usage event and the [DONE] event. */
bool answer_stream_head(int socket);
bool answer_stream_token(int socket, size_t position);
bool answer_stream_usage(int socket, struct usage usage);
bool answer_stream_done(int socket);
