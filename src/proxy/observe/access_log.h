/* One line for each request, as JSON or as name=value pairs. Any thread may write. */
#pragma once

#include "config/options.h"
#include "http/server.h"
#include "proxy/observe/record.h"

struct access_log;

/* Leaves `log` NULL if the options ask for none. */
bool access_log_open(const struct options *options, struct access_log **log,
                     struct problem *problem);
void access_log_close(struct access_log *log); /* Accepts NULL. */

/* Opens the path again, for a file that has been moved away. Accepts NULL. */
void access_log_reopen(struct access_log *log);

/* A line is begun while the request's head is at hand, and ended with what came of it.
 * `exchange` is NULL for a line of a batch job. */
struct buffer access_log_begin(const struct access_log *log, const struct http_exchange *exchange,
                               const struct http_request *request);

/* Both free `line`. The second is for a request that the router answered without placing it. */
void access_log_end(struct access_log *log, struct buffer *line, const struct record *record);
void access_log_end_briefly(struct access_log *log, struct buffer *line, const char *id,
                            int status);
