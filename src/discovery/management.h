/* Carries an operator's changes to the fleet from a worker's loop to the control loop, and back. */
#pragma once

#include "control/control.h"

enum order_kind {
    ORDER_ADD,
    ORDER_REMOVE,
};

enum order_result {
    ORDER_DONE,      /* Also when there was nothing to remove. */
    ORDER_DUPLICATE, /* It is in the fleet already. */
    ORDER_KEPT,      /* The engine was discovered, so only its source may remove it. */
    ORDER_FAILED,
};

/* Its owner fills in the first part, and leaves it alone from posting until `done` runs. */
struct order {
    enum order_kind kind;
    struct url url;
    enum role role;
    uint16_t bootstrap_port;
    struct loop *loop;
    struct task done;

    enum order_result result;
    struct problem problem; /* After ORDER_FAILED. */
    struct list link;
};

struct management {
    const struct control *control;
    pthread_mutex_t lock;
    struct list orders;
    struct task task;
    bool is_posted;
};

/* These two are for the control loop. Stop once no order is left. */
void management_init(struct management *management, const struct control *control);
void management_stop(struct management *management);

/* These two are for the order's loop. A withdrawn order may or may not have been carried out. */
void management_post(struct management *management, struct order *order);
void management_withdraw(struct management *management, struct order *order);
