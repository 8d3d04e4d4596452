#include "load/samples.h"

#include <err.h>
#include <stdlib.h>

void samples_add(struct samples *samples, double value)
{
    if (samples->count == samples->capacity) {
        samples->capacity = samples->capacity ? 2 * samples->capacity : 65536;
        double *values = reallocarray(samples->values, samples->capacity, sizeof value);
        if (!values)
            err(EXIT_FAILURE, "realloc");
        samples->values = values;
    }
    samples->values[samples->count++] = value;
}

static int compare(const void *left, const void *right)
{
    double difference = *(const double *)left - *(const double *)right;
    return (difference > 0) - (difference < 0);
}

double samples_quantile(struct samples *samples, double share)
{
    if (samples->count == 0)
        return 0;
    qsort(samples->values, samples->count, sizeof *samples->values, compare);
    return samples->values[(size_t)(share * (double)samples->count)];
}
