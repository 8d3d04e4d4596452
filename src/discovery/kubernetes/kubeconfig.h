/* kubectl's configuration files. */
#pragma once

#include "discovery/kubernetes/credentials.h"

/*
 * `paths` is one file, or several separated by colons, of which the first to define a name wins.
 * A NULL `context` means the files' current one.
 */
bool kubeconfig_read(struct kube_credentials *credentials, const char *paths, const char *context,
                     struct problem *problem);
