/* Which of a model route's models serves a request. Private to this folder. */
#pragma once

#include "proxy/request.h"

/*
 * Chooses the first model for a request that names `route`, and returns the model's name. The name
 * is absent if the request's tenant may use none of the models.
 */
struct slice model_route_begin(struct request *request, const struct model_route *route,
                               const struct fleet_view *view);

/* NULL if the request named no route, or a reload has removed the route. */
const struct model_route *model_route_of(const struct request *request);

/* The name of the model that was chosen last. Absent if a reload has removed the model. */
struct slice model_route_chosen(const struct request *request);

/*
 * For a request that would be refused, with CHOICE_NO_ENGINE or CHOICE_OVERLOAD as the cause. True
 * means that another model has been chosen, and the step should then go on in place of failing.
 */
bool model_route_fall_back(struct request *request, enum model_choice cause);
bool model_route_has_fallback(const struct request *request);

/* Whether the engine serves one of the models of the request's route. */
bool model_route_includes(const struct request *request, const struct fleet_view *view,
                          const struct engine *engine);

/*
 * Chooses the model of a stored response that has been searched for. `holder` is NULL if no engine
 * has the response, and `name` is the model that the holder's reply named, if any.
 */
void model_route_follow(struct request *request, const struct engine *holder, struct slice name);

/* Remembers that the request's model has written the stored response with that id. */
void model_route_note_response(const struct request *request, struct slice id);

/* Makes the leg's decision say why its model was chosen, where that matters more than its engine.
 */
void model_route_amend_decision(struct leg *leg);
