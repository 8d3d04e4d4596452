#include "metrics/gauge.h"

#include "metrics/series.h"

/* It only grows, and at the front, so reading it takes no lock. */
static struct gauge *_Atomic listed;

static void list(struct gauge *gauge)
{
    if (gauge->is_listed || atomic_exchange(&gauge->is_listed, true))
        return;
    gauge->next = listed;
    while (!atomic_compare_exchange_weak(&listed, &gauge->next, gauge))
        continue;
}

void gauge_add(struct gauge *gauge, int64_t change)
{
    list(gauge);
    gauge->value += change;
}

void gauge_set(struct gauge *gauge, int64_t value)
{
    gauge->value = value;
    list(gauge);
}

void gauges_collect(struct buffer *all)
{
    for (const struct gauge *gauge = listed; gauge; gauge = gauge->next) {
        struct series series = {gauge->metric, gauge->labels, (double)gauge->value};
        BUFFER_PUSH(all, series);
    }
}
