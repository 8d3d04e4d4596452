/* Keeps a reload that is refused from leaving a removed key in force. On the control loop. */
#pragma once

#include "app/reconfigure.h"

/*
 * Puts in force the client keys and the admin key that can still be read from the arguments, the
 * files and the environment, whatever else is wrong there. A guard that is left with no key refuses
 * everyone. False means that a shortage of descriptors or memory has left the client keys as they
 * were.
 */
bool revocation_apply(const struct running *running, struct options *live, int argument_count,
                      const char *const *arguments);
