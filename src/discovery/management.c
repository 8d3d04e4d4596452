#include "discovery/management.h"

#include "base/log.h"
#include "discovery/roster.h"

static enum order_result add(const struct control *control, struct order *order)
{
    struct engine *engine = roster_join(control, &order->url, SOURCE_MANAGEMENT, &order->problem);
    if (!engine)
        return ORDER_FAILED;
    engine_set_roles(engine, 1U << order->role);
    engine->bootstrap_port = order->bootstrap_port;
    log_info("engine %s is added", engine->url.text);
    return ORDER_DONE;
}

static enum order_result dismiss(const struct control *control, struct engine *engine)
{
    if (engine->sources & ~(1U << SOURCE_OPTIONS | 1U << SOURCE_MANAGEMENT))
        return ORDER_KEPT;
    engine->sources = 1U << SOURCE_MANAGEMENT;
    roster_leave(control, engine, SOURCE_MANAGEMENT);
    log_info("engine %s is removed", engine->url.text);
    return ORDER_DONE;
}

static enum order_result carry_out(const struct control *control, struct order *order)
{
    struct fleet_view *view = fleet_view(control->fleet);
    if (!view) {
        problem_set(&order->problem, "the router is out of memory");
        return ORDER_FAILED;
    }

    struct engine *engine = fleet_view_find_engine(view, order->url.text);
    enum order_result result = ORDER_DONE;
    if (order->kind == ORDER_ADD)
        result = engine ? ORDER_DUPLICATE : add(control, order);
    else if (engine)
        result = dismiss(control, engine);
    fleet_view_release(view);
    return result;
}

/* The lock is held throughout, so that no owner can free an order that is being carried out. */
static void run_orders(struct task *task)
{
    struct management *management = CONTAINER_OF(task, struct management, task);
    pthread_mutex_lock(&management->lock);
    management->is_posted = false;
    LIST_EACH (link, &management->orders) {
        struct order *order = CONTAINER_OF(link, struct order, link);
        list_remove(link);
        order->result = carry_out(management->control, order);
        loop_post(order->loop, &order->done);
    }
    pthread_mutex_unlock(&management->lock);
}

void management_init(struct management *management, const struct control *control)
{
    *management = (struct management){.control = control, .task.run = run_orders};
    pthread_mutex_init(&management->lock, NULL);
    list_init(&management->orders);
}

void management_stop(struct management *management)
{
    if (management->is_posted)
        loop_withdraw(management->control->loop, &management->task);
}

void management_post(struct management *management, struct order *order)
{
    list_init(&order->done.link);
    pthread_mutex_lock(&management->lock);
    list_append(&management->orders, &order->link);
    if (!management->is_posted)
        loop_post(management->control->loop, &management->task);
    management->is_posted = true;
    pthread_mutex_unlock(&management->lock);
}

void management_withdraw(struct management *management, struct order *order)
{
    pthread_mutex_lock(&management->lock);
    list_remove(&order->link);
    pthread_mutex_unlock(&management->lock);
    loop_withdraw(order->loop, &order->done);
}
