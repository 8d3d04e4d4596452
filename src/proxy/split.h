/* The second leg of a request in a split fleet. */
#pragma once

#include "proxy/request.h"

/* As place_next_leg. A request that goes on one leg alone is left with no `split`. */
enum placement_result split_place(struct request *request, const struct pool *pool,
                                  enum role *role);
enum placement_result split_place_decode(struct request *request, const struct pool *pool);

/* Follows the placing of the prefill, and places the decode too if the two legs are paired. */
enum placement_result split_pair(struct request *request, const struct pool *pool);

/* Sends whichever legs are due. */
enum step split_send(struct request *request);

/* More has come of a reply that has output. */
enum step split_received(struct leg *leg);

/* NULL unless the request has a prefill leg that is under way. */
struct leg *split_open_prefill(const struct request *request);

/* Undoes whatever cannot outlive that leg's attempt. */
void split_unwind(struct leg *leg);

void split_free(struct request *request);
