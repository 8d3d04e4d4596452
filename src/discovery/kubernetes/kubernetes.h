/*
 * Engines that are found in Kubernetes.
 *
 *     client -> requests -> follower -> reader -> object -> members -> the roster
 *
 * `account` and `kubeconfig` give the client its credentials, and `query` says what to ask for.
 */
#pragma once

#include "control/control.h"

extern const struct control_part kubernetes_part;
