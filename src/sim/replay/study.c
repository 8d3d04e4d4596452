#include "sim/replay/study.h"

#include <math.h>
#include <stdlib.h>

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
        study->progress(finding, study->experiment.engine_count, speed);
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

static bool is_met(const struct study *study, const struct score *score)
{
    return score->within_objective >= study->experiment.scored.share &&
           score->fates[FATE_REFUSED] == 0;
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
        if (is_met(study, &score))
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

/* Doubles until the objective is met, and then bisects. It leaves the engines' count changed. */
static bool find_fleet(struct study *study, const struct finding *finding, double speed,
                       size_t engines_max, struct fleet_size *size)
{
    size_t *engines = &study->experiment.engine_count;
    for (size_t missed = 0; size->engines != missed + 1 && missed < engines_max;) {
        struct score score;
        if (!try_speed(study, finding, speed, &score))
            return false;
        if (is_met(study, &score))
            size->engines = *engines;
        else
            missed = *engines;
        if (size->engines == *engines || size->engines == 0)
            size->score = score;
        *engines = size->engines > 0 ? (missed + size->engines) / 2 : MIN(2 * missed, engines_max);
    }
    return true;
}

bool study_fleets(struct study *study, double speed, size_t engines_max)
{
    const struct experiment given = study->experiment;
    struct sim_settings *doubled = calloc(engines_max, sizeof *doubled);
    for (size_t i = 0; doubled && i < engines_max; i++) {
        doubled[i] = given.engines[i];
        doubled[i].cache_tokens *= 2;
        doubled[i].offload_tokens *= 2;
    }
    struct options told_doubled = *given.options;
    told_doubled.engine_cache_tokens *= 2;

    bool done = doubled != NULL;
    for (size_t i = 0; done && i < study->count; i++) {
        struct finding *finding = &study->findings[i];
        done = find_fleet(study, finding, speed, engines_max, &finding->fleet);
        finding->score = finding->fleet.score;

        study->experiment.engines = doubled;
        study->experiment.options = &told_doubled;
        study->experiment.engine_count =
            finding->fleet.engines ? finding->fleet.engines : given.engine_count;
        done = done &&
               find_fleet(study, finding, speed, engines_max, &finding->fleet_with_double_cache);
        study->experiment = given;
    }
    free(doubled);
    return done;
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
