#include "policy/rings.h"

#include "key/ring_hash.h"

#include <stdio.h>
#include <stdlib.h>

static int compare_points(const void *left, const void *right)
{
    uint64_t first = *(const uint64_t *)left;
    uint64_t second = *(const uint64_t *)right;
    return (first > second) - (first < second);
}

struct rings *rings_create(const char *name)
{
    struct rings *rings = malloc(sizeof *rings);
    if (!rings)
        return NULL;

    char label[1024];
    for (int i = 0; i < RING_POINTS; i++) {
        snprintf(label, sizeof label, "%s-%d", name, i);
        rings->points[RING_MD5][i] = ring_hash_md5(slice_of(label));
        snprintf(label, sizeof label, "%s:%d", name, i);
        rings->points[RING_FURC][i] = ring_hash_furc(slice_of(label));
    }
    for (size_t ring = 0; ring < RING_COUNT; ring++)
        qsort(rings->points[ring], RING_POINTS, sizeof(uint64_t), compare_points);
    return rings;
}

static uint64_t distance_to_next(const uint64_t *points, uint64_t position)
{
    size_t low = 0;
    size_t high = RING_POINTS;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (points[middle] < position)
            low = middle + 1;
        else
            high = middle;
    }
    return points[low % RING_POINTS] - position; /* Unsigned, so it wraps as the ring does. */
}

size_t ring_owner(const struct policy_query *query, enum ring ring, uint64_t position)
{
    size_t owner = 0;
    uint64_t least = UINT64_MAX;
    for (size_t i = 0; i < query->count; i++) {
        uint64_t distance = distance_to_next(query->candidates[i].rings->points[ring], position);
        if (distance < least) {
            owner = i;
            least = distance;
        }
    }
    return owner;
}
