/* Keeps production-stack's label `sleeping=true` on the pods or Services whose engines sleep. */
#pragma once

#include "discovery/kubernetes/client.h"
#include "discovery/kubernetes/members.h"

struct sleep_labels;

/* Borrows its arguments. NULL means out of memory. */
struct sleep_labels *sleep_labels_start(struct kube_client *client, struct kube_members *members);
void sleep_labels_stop(struct sleep_labels *labels); /* Accepts NULL. */
