/* Whether an engine has time for a request. Private to this folder. All of it needs the lock. */
#pragma once

#include "placement/survey.h"

/* A decision about holding one request. */
struct holding {
    const struct survey *survey;
    const struct placement_request *request;
    struct hold *hold;
    struct traffic *traffic;
    double objective_s; /* For the first token: as told, or else by the engines' speed. */
    double patience_s;  /* Zero unless clients are timing out. */
    double prefill_s;   /* The request's, at the chosen candidate. */
    double refill_s;    /* To prefill that candidate's whole cache. */
    bool is_told;
};

/* From the most lenient to the strictest. */
enum room {
    ROOM_QUIET, /* For the background, while nothing else is running. */
    ROOM_USUAL,
    ROOM_SPARE, /* For requests that are late anyway. */
    ROOM_IDLE,  /* For those that must cost others nothing. */
};

bool has_room(const struct holding *holding, enum room room);
bool background_has_room(const struct holding *holding);

/* Whether a policy that ignores backlogs has chosen an engine with far too long a one. */
bool is_overfull(const struct holding *holding);

/* The same, while another engine has room that the requests behind this one could use. */
bool is_stuck(const struct holding *holding);

/* Whether it is a job's line with a new prefix, in a fleet that has only background requests. */
bool starts_prefix(const struct holding *holding);

/* An engine with room stands in for the policy's choice, unless the request needs that engine. */
void divert(struct survey *survey, struct holding *holding, enum room room);
