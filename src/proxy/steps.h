/* The steps that request.c runs, and what they offer each other. None of these frees the request.
 */
#pragma once

#include "proxy/request.h"

/* decompress.c */
enum step step_decompress(struct request *request);
void decompressing_free(struct decompressing *job); /* Accepts NULL. */

/* key.c and model.c */
enum step step_key(struct request *request);
enum step step_change_model(struct request *request);

/* These two set the request's provider, and return the name that its body must have. */
struct slice model_resolve_name(struct request *request, const struct fleet_view *view);
struct slice model_adopt(struct request *request, struct slice name);

/* Each is NULL if the request could not go to a provider, or to engines, under that name. */
const struct provided_model *model_find_provided(const struct request *request, struct slice name);
const struct pool *model_find_pool(const struct request *request, const struct fleet_view *view,
                                   struct slice name);

enum step model_settle(struct request *request, const struct fleet_view *view);

/* The targets for the model that the request names. NULL means that the model is unknown. */
const struct pool *request_pool(const struct request *request, const struct fleet_view *view);

/* tenancy.c. `meant` is what the name that the client asked for stands for. */
enum step tenancy_check_model(struct request *request, struct slice meant);
void tenancy_fill_ticket(struct request *request);

/* Once for each reading of the body: salts the prompt, and checks the objects that it names. */
enum step tenancy_prepare(struct request *request);
int64_t tenancy_engine_priority(const struct request *request);
void tenancy_edit_body(const struct leg *leg, struct edits *edits);
void tenancy_hide_usage(struct request *request, struct slice events);

/* billing.c */
enum step step_reserve(struct request *request);
void billing_settle(struct request *request);

/* A WebSocket may stay open for hours, so each of its replies is charged at once. */
void billing_charge_turn(struct request *request, const struct usage *usage);

/* ownership.c. Whether a reply must be sealed is asked as a tenant's successful reply begins. */
enum step ownership_check(struct request *request);
void ownership_edit_body(struct request *request, struct edits *edits);
bool ownership_must_seal(struct request *request);
void ownership_seal_reply(struct request *request, struct slice piece);
void sealing_free(struct sealing *sealing); /* Accepts NULL. */

/* wait.c. A wait ends by repeating the step, except in the retry phase, which then goes on. */
enum step step_admit(struct request *request);
enum step wait_for(struct request *request, struct flow_key flow, enum awaited awaited);
enum step wait_for_alarm(struct request *request, double wait_s);
void wait_stop(struct request *request);

/* For a stream whose head is due. True means that it has been refused, or has changed models. */
bool wait_refuse_if_futile(struct request *request);
void wait_note_departure(struct request *request);
void wait_init(struct request *request);
void wait_end(struct request *request);

/* Ends any wait, and gives the request new patience for another model. */
void wait_start_over(struct request *request);

/* pin.c. A dry run uses what the router remembers, and asks no engine. */
enum step step_pin(struct request *request);
struct engine *pin_queried_engine(const struct request *request); /* A reference, or NULL. */
enum step pin_by_query(struct request *request, const struct pool *pool);
void pin_edit_body(const struct request *request, struct edits *edits);
void pin_note_holder(struct request *request, struct slice reply);
void pin_free(struct pin *pin);

/* lookup.c. Recalling is for a dry run. */
enum step step_look_up(struct request *request);
enum step lookup_recall(struct request *request);
void lookup_free(struct lookup *lookup); /* Accepts NULL. */

/* vet.c, with which placing begins. */
enum step vet(struct request *request, const struct fleet_view *view);
void vetting_free(struct vetting *vetting); /* Accepts NULL. */

/* place.c */
enum step step_place(struct request *request);

/* Sets `role` to that of the leg that was placed, or that could not be. `pool` may be NULL. */
enum placement_result place_next_leg(struct request *request, const struct pool *pool,
                                     enum role *role);

/* leg.c */
enum step step_send(struct request *request);

/* retry.c. Reporting gives the client the last attempt's failure, of which there must be one. */
enum step step_retry(struct request *request);
enum step report_setback(struct request *request);

/* Ends the attempt that the client has left, and says how the request ended. */
enum outcome end_abandoned_attempt(struct request *request);

/* Ends the attempt whose reply the client has, and says how the request ended. */
enum outcome end_relayed_attempt(struct request *request);

/* relay.c. Offering a held reply takes it over, and makes it the next piece. */
enum step step_relay(struct request *request);
enum step relay_offer(struct request *request, struct held_reply *held);
const struct buffer *relay_write_headers(struct request *request, const struct http_head *head);
void relay_comment(struct request *request, const struct http_head *head, struct slice comment);
void relay_error(struct request *request, int status, const char *message);

/* tunnel.c. The last two are for a handshake's query, and false means out of memory. */
enum step step_tunnel(struct request *request);
bool tunnel_read_model(struct request *request);
bool tunnel_rename_model(struct request *request, struct slice model);

/* readers.c. Reading may replace the text of the reply's piece with an edited copy. */
void readers_choose(struct request *request, const struct http_head *head);
void readers_read(struct request *request);
void readers_replace_piece(struct request *request, struct buffer text); /* Takes `text` over. */
void readers_finish(struct request *request, bool is_whole);

/* Learns from the cached tokens in a leg's usage, while its lease is held. May fill in a zero. */
void readers_correct_cache(const struct leg *leg, struct usage *usage, bool is_whole);

/* heartbeat.c. Sending uses `head`, or else a head of our own, if the client has none yet. */
void heartbeat_start(struct request *request);
void heartbeat_send(struct request *request, const struct http_head *head, struct slice comment);

/* dry_run.c */
enum step step_recall(struct request *request);
enum step step_explain(struct request *request);
