#include "app/engine_model.h"

bool engine_model_read(struct sim_settings *settings, const struct simulation_options *flags,
                       size_t position, double speed, struct problem *problem)
{
    if (flags->kv_tokens < flags->block_tokens)
        return problem_set(problem, "--kv-tokens is less than one block (--block-tokens)");

    const struct strings *speeds = &flags->engine_speeds;
    const char *text = speeds->count > 0 ? speeds->items[position % speeds->count] : NULL;
    if (text && !(slice_to_double(slice_of(text), &speed) && speed >= 0.001 && speed <= 1000))
        return problem_set(problem, "--engine-speeds cannot hold '%s': each is from 0.001 to 1000",
                           text);

    *settings = (struct sim_settings){
        .step_tokens_max = (uint32_t)flags->step_tokens_max,
        .running_max = (uint32_t)flags->running_max,
        .block_tokens = (uint32_t)flags->block_tokens,
        .cache_tokens = (uint32_t)flags->kv_tokens,
        .offload_tokens = (uint32_t)flags->offload_tokens,
        .step_s = flags->step_s / speed,
        .prefill_tokens_per_s = flags->prefill_tokens_per_s * speed,
        .prefill_length_weight =
            flags->attention_tokens > 0 ? 1 / (double)flags->attention_tokens : 0,
        .offload_token_s = sim_default_settings.offload_token_s / speed,
        .context_token_s = flags->context_s / 1e6 / speed,
        .transfer_token_s = sim_default_settings.transfer_token_s / speed,
    };
    return true;
}
