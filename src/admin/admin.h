/* The routes that the router answers itself. Each ends the exchange, at once or later. */
#pragma once

#include "proxy/proxy.h"

void admin_health(struct proxy *proxy, struct http_exchange *exchange);
void admin_liveness(struct proxy *proxy, struct http_exchange *exchange);
void admin_readiness(struct proxy *proxy, struct http_exchange *exchange);
void admin_models(struct proxy *proxy, struct http_exchange *exchange);
void admin_drain(struct proxy *proxy, struct http_exchange *exchange);
void admin_resume(struct proxy *proxy, struct http_exchange *exchange);

/* production-stack's. */
void admin_engines(struct proxy *proxy, struct http_exchange *exchange);
void admin_version(struct proxy *proxy, struct http_exchange *exchange);
void admin_sleep(struct proxy *proxy, struct http_exchange *exchange);
void admin_wake_up(struct proxy *proxy, struct http_exchange *exchange);
void admin_is_sleeping(struct proxy *proxy, struct http_exchange *exchange);

/* vllm-project/router's. */
void admin_list_workers(struct proxy *proxy, struct http_exchange *exchange);
void admin_workers(struct proxy *proxy, struct http_exchange *exchange);
void admin_worker(struct proxy *proxy, struct http_exchange *exchange);
void admin_loads(struct proxy *proxy, struct http_exchange *exchange);
void admin_add_worker(struct proxy *proxy, struct http_exchange *exchange);
void admin_remove_worker(struct proxy *proxy, struct http_exchange *exchange);
void admin_create_worker(struct proxy *proxy, struct http_exchange *exchange);
void admin_delete_worker(struct proxy *proxy, struct http_exchange *exchange);
void admin_flush_cache(struct proxy *proxy, struct http_exchange *exchange);
void admin_model_info(struct proxy *proxy, struct http_exchange *exchange);
void admin_server_info(struct proxy *proxy, struct http_exchange *exchange);
void admin_health_generate(struct proxy *proxy, struct http_exchange *exchange);
void admin_scheduling(struct proxy *proxy, struct http_exchange *exchange);
void admin_finish_session(struct proxy *proxy, struct http_exchange *exchange);

/* False, with the exchange untouched, if no healthy engine is known to serve it. */
bool admin_model(struct proxy *proxy, struct http_exchange *exchange);

void admin_decisions(struct proxy *proxy, struct http_exchange *exchange);
void admin_decision(struct proxy *proxy, struct http_exchange *exchange);
void admin_explain(struct proxy *proxy, struct http_exchange *exchange);
void admin_status(struct proxy *proxy, struct http_exchange *exchange);
void admin_page(struct proxy *proxy, struct http_exchange *exchange);
void admin_page_asset(struct proxy *proxy, struct http_exchange *exchange);

void admin_metrics(struct proxy *proxy, struct http_exchange *exchange);

/* For the metrics port. On the main port a tenant sees only its own usage. */
void admin_all_metrics(struct proxy *proxy, struct http_exchange *exchange);
