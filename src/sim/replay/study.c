#include "sim/replay/study.h"

#include <math.h>

static const double speed_min = 0x1p-6;
static const double speed_max = 0x1p12;
static const double search_precision = 1.005;
static const double curve_reach = 1.2;

bool study_ceilings(struct study *study)
{
    const struct experiment *experiment = &study->experiment;
    uint32_t each = experiment->engines[0].cache_tokens;
    uint64_t all = MAX(each, experiment->engines[0].offload_tokens) * experiment->engine_count;
    return score_one_cache(experiment->trace, all, each, &study->pooled_hit_rate) &&
           score_one_cache(experiment->trace, UINT64_MAX, each, &study->endless_hit_rate);
}

static bool try_speed(const struct study *study, const struct finding *finding, double speed,
                      struct score *score)
{
    if (study->progress)
        study->progress(finding, speed);
    return replay(&study->experiment, finding->policy, speed, score);
}

bool study_at_speed(struct study *study, double speed)
{
    for (size_t i = 0; i < study->count; i++) {
        if (!try_speed(study, &study->findings[i], speed, &study->findings[i].score))
            return false;
    }
    return true;
}

/* Doubles or halves until the objective is both met and missed, and then bisects. */
static bool find_capacity(const struct study *study, struct finding *finding)
{
    double met = 0;
    double missed = INFINITY;
    for (double speed = 1; missed > met * search_precision;) {
        struct score score;
        if (!try_speed(study, finding, speed, &score))
            return false;
        if (score.within_objective >= study->experiment.scored.share &&
            score.fates[FATE_REFUSED] == 0)
            met = speed;
        else
            missed = speed;
        if (met == speed || met == 0)
            finding->score = score;

        if (met >= speed_max || (met == 0 && missed <= speed_min)) {
            finding->capacity = met > 0 ? CAPACITY_UNREACHED : CAPACITY_NONE;
            return true;
        }
        if (met == 0)
            speed /= 2;
        else
            speed = isinf(missed) ? 2 * speed : sqrt(met * missed);
    }
    finding->capacity = CAPACITY_FOUND;
    return true;
}

bool study_capacities(struct study *study)
{
    for (size_t i = 0; i < study->count; i++) {
        if (!find_capacity(study, &study->findings[i]))
            return false;
    }
    return true;
}

bool study_curves(struct study *study)
{
    double highest = 0;
    for (size_t i = 0; i < study->count; i++)
        highest = MAX(highest, study->findings[i].score.speed);

    for (size_t i = 0; i < study->count; i++) {
        struct finding *finding = &study->findings[i];
        for (int point = 0; point < CURVE_POINTS; point++) {
            double speed = highest * curve_reach * (point + 1) / CURVE_POINTS;
            if (!try_speed(study, finding, speed, &finding->curve[point]))
                return false;
        }
    }
    return true;
}
