/* Finds the credentials to use: a kubeconfig that was asked for, the pod's own, or kubectl's. */
#pragma once

#include "config/options.h"
#include "discovery/kubernetes/credentials.h"

/* Reads local files only. Call kube_credentials_free whatever the result. */
bool kube_account_find(struct kube_credentials *credentials, const struct options *options,
                       struct problem *problem);
