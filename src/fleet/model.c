#include "fleet/model.h"

#include "base/hash.h"
#include "base/macros.h"
#include "metrics/metrics.h"

#include <stdlib.h>

static const double first_tokens_per_byte = 0.25;

uint64_t model_name_hash(struct slice name)
{
    return hash_bytes(name, 0);
}

struct model *model_create(struct slice name)
{
    struct model *model = calloc(1, sizeof *model + name.length + 1);
    if (model) {
        model->references = 1;
        model->tokens_per_byte = first_tokens_per_byte;
        model->name_hash = model_name_hash(name);
        memcpy(model->name, name.data, name.length);
    }
    return model;
}

void model_release(struct model *model)
{
    if (!model || atomic_fetch_sub(&model->references, 1) > 1)
        return;
    metrics_forget(model->name);
    free(model);
}

void model_learn(struct model *model, uint32_t text_bytes, uint32_t prompt_tokens)
{
    if (text_bytes == 0 || prompt_tokens == 0)
        return;

    /* A short prompt is mostly chat template, so it teaches little. A lost update is harmless. */
    double weight = MIN(text_bytes / 65536.0, 0.25);
    double seen = MIN(MAX((double)prompt_tokens / text_bytes, 1.0 / 8), 1);
    double known = atomic_load_explicit(&model->tokens_per_byte, memory_order_relaxed);
    atomic_store_explicit(&model->tokens_per_byte, known + weight * (seen - known),
                          memory_order_relaxed);
}
