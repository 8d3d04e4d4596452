/* Engines join and leave the fleet here, whoever names them. Only on the control loop. */
#pragma once

#include "control/control.h"

/* Finds or adds the engine, and has it watched. NULL means that `problem` is set. */
struct engine *roster_join(const struct control *control, const struct url *url,
                           enum engine_source source, struct problem *problem);

/* Takes every engine from the source but those that `keeps`, which may be NULL, speaks for. */
typedef bool roster_test(const void *context, const struct engine *engine);
void roster_keep_only(const struct control *control, enum engine_source source, roster_test *keeps,
                      const void *context);

/* Open requests finish. The caller needs a reference of its own to use the engine further. */
void roster_leave(const struct control *control, struct engine *engine, enum engine_source source);
