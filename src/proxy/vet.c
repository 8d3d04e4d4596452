/*
 * Keeps a request that brings engines down from a third engine. Once two engines have broken down
 * on a request, both are probed at once, since the regular probes would come seconds too late.
 */
#include "proxy/steps.h"

#include "base/clock.h"
#include "base/log.h"
#include "http/headers.h"
#include "proxy/fanout.h"

#include <stdlib.h>

struct vetting {
    struct fanout *fanout;
    enum role role;
    char path[]; /* A copy, since a reload may replace the option. */
};

void vetting_free(struct vetting *vetting)
{
    if (vetting)
        fanout_destroy(vetting->fanout);
    free(vetting);
}

static bool on_probed(void *owner, struct engine *engine, const char *path,
                      const struct http_fetched *answer)
{
    (void)path;
    struct request *request = owner;
    bool is_alive =
        answer->status != 0 ? answer->status < 500 : answer->failure == CALL_FAILURE_LOCAL;
    quarantine_learn(&request->proxy->router->placement->lease_table,
                     request_fingerprint(request, request->routing.vetting->role), engine, is_alive,
                     clock_now_s());
    return true;
}

static void on_all_probed(void *owner)
{
    struct request *request = owner;
    vetting_free(request->routing.vetting);
    request->routing.vetting = NULL;
    request->routing.is_vetted = true;
    request_repeat_step(request);
}

static bool start_probes(struct request *request, enum role role,
                         const struct quarantine_check *check)
{
    const struct options *options = request->proxy->router->options;
    size_t path_bytes = strlen(options->health_path) + 1;
    struct vetting *vetting = request->routing.vetting = malloc(sizeof *vetting + path_bytes);
    if (!vetting)
        return false;
    memcpy(vetting->path, options->health_path, path_bytes);
    vetting->role = role;

    struct buffer headers = {0};
    if (options->api_key && options->api_key[0])
        http_write_bearer(&headers, options->api_key);
    struct fanout_plan plan = {
        .headers = buffer_slice(&headers),
        .discards_replies = true,
        .delay_s = check->delay_s,
        .timeout_s = options->health_timeout_s,
        .heard = on_probed,
        .finished = on_all_probed,
        .owner = request,
    };
    vetting->fanout = headers.failed ? NULL : fanout_create(&request->proxy->pool, &plan);
    buffer_free(&headers);

    bool has_room = vetting->fanout != NULL;
    for (uint32_t i = 0; i < check->doubtful_count && has_room; i++)
        has_room = fanout_ask(vetting->fanout, check->doubtful[i], "GET", vetting->path);
    return has_room;
}

static enum step vet_role(struct request *request, const struct fleet_view *view, enum role role)
{
    struct quarantine_check check =
        quarantine_check(&request->proxy->router->placement->lease_table, view,
                         request_fingerprint(request, role), clock_now_s());
    if (check.is_quarantined) {
        log_warning("request %s is quarantined: it has brought down two engines", request->id.text);
        return request_fail(
            request, OUTCOME_QUARANTINED,
            "this request is quarantined for ten minutes, because two engines went down "
            "as soon as it reached them");
    }
    if (check.doubtful_count == 0 || request->routing.is_vetted)
        return STEP_GO_ON;

    wait_stop(request);
    return start_probes(request, role, &check) ? STEP_WAIT : request_out_of_memory(request);
}

enum step vet(struct request *request, const struct fleet_view *view)
{
    enum step step = vet_role(request, view, request->leg.role);
    return step == STEP_GO_ON && request->routing.connector ? vet_role(request, view, ROLE_PREFILL)
                                                            : step;
}
