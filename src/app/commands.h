/* Subcommands. Each takes the arguments after its name and returns the exit status. */
#pragma once

#include "base/buffer.h"
#include "base/problem.h"
#include "base/url.h"
#include "config/completion.h"
#include "config/options.h"

enum {
    EXIT_USAGE = 2
};

int command_serve(int count, const char *const *arguments);
int command_check(int count, const char *const *arguments);
int command_demo(int count, const char *const *arguments);
int command_simulate(int count, const char *const *arguments);
int command_plan(int count, const char *const *arguments);
int command_calibrate(int count, const char *const *arguments);
int command_status(int count, const char *const *arguments);
int command_engines(int count, const char *const *arguments);
int command_keygen(int count, const char *const *arguments);
int command_reference(int count, const char *const *arguments);
int command_help(int count, const char *const *arguments);

extern const struct subcommand commands[];
extern const size_t command_count;

/* NULL if no subcommand has that name. */
const struct subcommand *command_find(const char *name);

/* Appends the text of `kvroute help all`. */
void command_write_all_help(struct buffer *text);

/* Prints the problem, and returns `status`. */
int command_refuse(int status, const struct problem *problem);

/* Prints and frees `text`, and returns the exit status. */
int command_print(struct buffer *text);

bool command_save(const struct buffer *text, const char *path, struct problem *problem);

/* Gives an https URL the system's authorities, in a `tls_context` for the caller to destroy. */
bool command_trust(struct url *url, struct problem *problem);

/* Reads and completes the options. Returns 0, or the exit status after saying what is wrong. */
int command_read_options(struct options *options, int count, const char *const *arguments);
