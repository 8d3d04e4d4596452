/* Reads the settings again when their files change, or when asked. Belongs to the control loop. */
#pragma once

#include "app/service.h"

/* The caller fills in the first four, which are borrowed, and leaves the rest zero. */
struct reloader {
    struct options *options;
    struct service *service;
    int argument_count;
    const char *const *arguments;

    struct alarm *alarm;
    uint64_t tried; /* A hash of the files as they were at the last attempt. */
    uint64_t seen;  /* And at the last look. */
};

/* Sets the metric as a start does. A router without a reloader must call it itself. */
void reload_report_none_failed(void);

/* Call just before the service starts, and reloader_stop whatever the result. */
bool reloader_start(struct reloader *reloader, struct loop *loop, struct problem *problem);
void reloader_run(struct reloader *reloader);
void reloader_stop(struct reloader *reloader);
