#include "sim/replay/senders.h"

#include <stdlib.h>

static const double value_min = 1e-3;
static const double value_max = 1e6;

/* The text is a part of an argument, so a comma or the argument's end follows it. */
static bool read_number(struct slice text, double *value)
{
    char *end = NULL;
    *value = text.length > 0 ? strtod(text.data, &end) : 0;
    return end == slice_end(text) && *value >= value_min && *value <= value_max;
}

bool sender_parse(struct sender *sender, struct slice text, struct problem *problem)
{
    *sender = (struct sender){slice_trim(slice_cut(&text, ',')), .weight = 1, .speed = 1};
    if (sender->name.length == 0 || memchr(sender->name.data, '=', sender->name.length))
        return problem_set(problem, "--tenant begins with a name, as in search,weight=3");

    while (text.length > 0) {
        struct slice setting = slice_trim(slice_cut(&text, ','));
        struct slice rest = setting;
        double sessions = 0;
        bool is_valid;
        if (slice_skip(&rest, "weight="))
            is_valid = read_number(rest, &sender->weight);
        else if (slice_skip(&rest, "speed="))
            is_valid = read_number(rest, &sender->speed);
        else if (slice_skip(&rest, "sessions="))
            is_valid = read_number(rest, &sessions) && sessions >= 1;
        else
            is_valid = sender->is_batch = slice_is(setting, "batch");

        if (!is_valid)
            return problem_set(problem,
                               "--tenant %.*s: '%.*s' is none of weight=NUMBER, speed=NUMBER, "
                               "sessions=N and batch, with a number from %g to %g",
                               SLICE_PRINT(sender->name), SLICE_PRINT(setting), value_min,
                               value_max);
        sender->sessions = sessions > 0 ? (size_t)sessions : sender->sessions;
    }
    return true;
}
