#include "replicas/open_uses.h"

struct open_use {
    uint64_t prompt;
    struct holder holder;
    uint64_t stamp;
};

static size_t count_of(const struct open_uses *uses)
{
    return uses->list.length / sizeof(struct open_use);
}

static void end_at(struct open_uses *uses, struct history *history, size_t position, double ended_s)
{
    struct open_use *use = (struct open_use *)uses->list.data + position;
    history_end_use(history, &(struct history_receipt){use->holder, use->stamp}, ended_s);
    uses->list.length -= sizeof *use;
    memmove(use, use + 1, (count_of(uses) - position) * sizeof *use);
}

void open_uses_add(struct open_uses *uses, struct history *history, uint64_t prompt,
                   const struct history_receipt *receipt, double now_s)
{
    if (receipt->stamp == 0)
        return;
    if (count_of(uses) == OPEN_USES_MAX)
        end_at(uses, history, 0, now_s);

    struct open_use use = {prompt, receipt->holder, receipt->stamp};
    if (buffer_reserve(&uses->list, sizeof use))
        BUFFER_PUSH(&uses->list, use);
    else
        history_end_use(history, receipt, now_s);
}

void open_uses_end(struct open_uses *uses, struct history *history, uint64_t prompt, double ended_s)
{
    const struct open_use *list = (const struct open_use *)uses->list.data;
    for (size_t i = 0; i < count_of(uses); i++) {
        if (list[i].prompt == prompt) {
            end_at(uses, history, i, ended_s);
            return;
        }
    }
}

void open_uses_keep(struct open_uses *uses, struct history *history, size_t count, double now_s)
{
    while (count_of(uses) > count)
        end_at(uses, history, 0, now_s);
    if (count == 0)
        buffer_free(&uses->list);
}
