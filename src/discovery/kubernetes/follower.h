/* Keeps the members current with one resource, by listing it and then watching it. */
#pragma once

#include "discovery/kubernetes/client.h"
#include "discovery/kubernetes/members.h"

struct kube_follower;

/* Borrows its arguments, and keeps the port shut until its first list has been tried. */
struct kube_follower *kube_follow(struct kube_client *client, struct kube_members *members,
                                  enum discovered kind); /* NULL means out of memory. */
void kube_follower_stop(struct kube_follower *follower); /* Accepts NULL. */
