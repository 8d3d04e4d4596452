#include "placement/adapters.h"

#include "placement/survey.h"

/* The adapter's position, or else the count. */
static uint32_t find_adapter(const struct load *load, uint64_t adapter)
{
    uint32_t position = 0;
    while (position < load->adapter_count && load->adapters[position].name_hash != adapter)
        position++;
    return position;
}

bool adapter_enter(struct load *load, uint64_t adapter)
{
    uint32_t position = find_adapter(load, adapter);
    if (position == ADAPTERS_MAX)
        return false;
    if (position == load->adapter_count)
        load->adapters[load->adapter_count++] = (struct adapter_use){adapter};
    load->adapters[position].requests++;
    return true;
}

void adapter_leave(struct load *load, uint64_t adapter)
{
    struct adapter_use *use = &load->adapters[find_adapter(load, adapter)];
    if (--use->requests == 0)
        *use = load->adapters[--load->adapter_count];
}

struct slot_use {
    uint32_t adapters;
    uint32_t requests; /* For the adapter in question. */
};

static struct slot_use count_slots(const struct target *target, uint64_t adapter,
                                   bool has_other_clients)
{
    const struct load *load = &target->load;
    uint32_t position = find_adapter(load, adapter);
    struct slot_use use = {load->adapter_count,
                           position < load->adapter_count ? load->adapters[position].requests : 0};

    /* The engine's list is seconds old, so it counts only for work that our leases cannot show. */
    const struct engine *engine = target->engine;
    for (uint32_t i = 0; has_other_clients && i < engine->scraped_adapter_count; i++) {
        uint64_t scraped = engine->scraped_adapters[i];
        use.adapters += find_adapter(load, scraped) == load->adapter_count;
        use.requests = MAX(use.requests, scraped == adapter);
    }
    return use;
}

void survey_adapters(struct survey *survey, uint64_t adapter)
{
    uint32_t requests = 0;
    uint32_t hosts = 0;
    for (size_t i = 0; i < survey->query.count; i++) {
        const struct target *target = survey->targets[i];
        struct candidate *candidate = &survey->candidates[i];
        uint32_t slots = target->engine->adapter_slots;
        if (slots == 0 || target->engine->listed_adapters <= slots)
            continue;

        bool has_other_clients =
            target->peers.in_flight > 0 || candidate->in_flight > candidate->own_in_flight;
        struct slot_use use = count_slots(target, adapter, has_other_clients);
        requests += use.requests;
        hosts += use.requests > 0;
        candidate->takes_adapter_slot = use.requests == 0;
        if (use.requests == 0 && use.adapters >= slots)
            candidate->adapters_ahead = use.adapters - slots + 1;
    }
    survey->query.adapter_sharers = requests / MAX(hosts, 1);
}
