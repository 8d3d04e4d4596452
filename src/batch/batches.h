/* OpenAI's Files and Batches APIs, and the running of their jobs. */
#pragma once

#include "proxy/proxy.h"

/* Leaves `batches` NULL without --enable-batch-api. Call batches_free whatever the result. */
bool batches_open(const struct options *options, struct batches **batches, struct problem *problem);

/* These accept NULL, and are for the main thread. Jobs run on the loop of `proxy`. */
bool batches_start(struct batches *batches, struct proxy *proxy, struct problem *problem);
void batches_stop(struct batches *batches); /* Before the workers stop. */
void batches_free(struct batches *batches); /* After they have stopped. */

/* Any thread. Appends a JSON object with the open jobs, or null. */
void batches_write_progress(struct batches *batches, struct buffer *out);

/* The routes. Each ends the exchange, at once or later. An upload's body is read in parts. */
void batch_upload_file(struct proxy *proxy, struct http_exchange *exchange);
void batch_list_files(struct proxy *proxy, struct http_exchange *exchange);
void batch_get_file(struct proxy *proxy, struct http_exchange *exchange);
void batch_delete_file(struct proxy *proxy, struct http_exchange *exchange);
void batch_create_job(struct proxy *proxy, struct http_exchange *exchange);
void batch_list_jobs(struct proxy *proxy, struct http_exchange *exchange);
void batch_get_job(struct proxy *proxy, struct http_exchange *exchange);
void batch_cancel_job(struct proxy *proxy, struct http_exchange *exchange);
