"""Only inference is proxied: an engine's control routes stay out of a client's reach."""

from harness import MODEL, assert_error, worker_urls

BODY = {"model": MODEL}

CONTROL_ROUTES = [
    "/v1/load_lora_adapter",
    "/v1/unload_lora_adapter",
    "/v1/fault_tolerance/apply",
    "/v1/fault_tolerance/status",
    "/inference/v1/abort_requests",
    "/v1/set_lora",
    "/v1/merge_lora_weights",
    "/v1/unmerge_lora_weights",
    "/v1/list_loras",
    "/v1/omni/sleep",
    "/v1/omni/wakeup",
    "/adapters/name",
    "/abort_requests",
    "/collective_rpc",
    "/reset_prefix_cache",
    "/start_profile",
    "/stop_profile",
]

DISGUISED_CONTROL_ROUTES = [
    "/v1/../reset_prefix_cache",
    "/v1/%2e%2e/reset_prefix_cache",
    "/v1/.%2E/reset_prefix_cache",
    "/v1/..%2freset_prefix_cache",
    "/inference/../collective_rpc",
    "/v1/chat/../load_lora_adapter",
    "/v1/./load_lora_adapter",
    "/v1//load_lora_adapter",
    "//v1/load_lora_adapter",
    "/v1/load_lora_adapter/",
    "/v1/load_lora_adapter?x=1",
    "/v1/load_lora_adapter#x",
    "/v1/load%5Flora%5fadapter",
    "/v1%2fload_lora_adapter",
    "/v1/fault_tolerance%2Fapply",
    "/inference/v1/abort_requests%0A",
    "/reset_prefix_cache?/v1/completions",
    "http://localhost/reset_prefix_cache",
]


def test_control_routes_and_unknown_paths_get_404(engine, start_router, naming):
    router = start_router(naming(engine))
    for path in [*CONTROL_ROUTES, "/", "/v10/completions", "/tokenizer", "/inferences/x"]:
        assert_error(router.post(path, BODY), 404, path)
    assert engine.exchanges == []


def test_inference_is_proxied_wherever_it_lies(engine, start_router, naming):
    router = start_router(naming(engine))
    beside = ["/inference/v1/generate", "/v1/chat/completions/batch", "/v1/decisions"]
    outside = ["/v2/embed", "/cohere/v2/chat", "/generative_scoring", "/invocations", "/encode"]
    for path in beside + outside:
        assert router.served_by(path, BODY) == engine.url


def test_a_404_gives_the_advice_that_fits_its_path(router):
    assert_error(router.post("/chat/completions", BODY), 404, "base URL should end in /v1")
    assert_error(router.get("/models"), 404, "base URL should end in /v1")
    assert_error(router.get("/"), 404, "status page at /kvroute/")
    assert_error(router.post("/start_profile", BODY), 404, "--pass-through")


def test_a_path_is_judged_after_normalising(engine, router):
    for target in DISGUISED_CONTROL_ROUTES:
        response = router.post(target, BODY)
        assert engine.exchanges == [], target
        assert_error(response, 400 if response.status == 400 else 404)


def test_an_allowed_path_is_forwarded_as_it_was_spelt(engine, router):
    router.served_by("/v1/chat/%63ompletions", BODY)
    assert engine.next_exchange().target == "/v1/chat/%63ompletions"


def test_pass_through_opens_only_the_paths_that_it_names(engine, start_router):
    opened = ["/inference/v1/abort_requests", "/reset_prefix_cache", "/v1/load_lora_adapter"]
    flags = [word for path in opened for word in ("--pass-through", path)]
    router = start_router(worker_urls(engine) + flags)
    for path in [*CONTROL_ROUTES, "/reset_prefix_cache_too"]:
        assert router.post(path, BODY).status == (200 if path in opened else 404), path
    assert sorted(exchange.target for exchange in engine.exchanges) == opened


def test_routes_answer_with_and_without_the_root_path(engine, start_router):
    router = start_router([*worker_urls(engine), "--root-path", "/llm/"])
    for prefix in ("", "/llm"):
        assert router.get(f"{prefix}/liveness").status == 200
        router.served_by(f"{prefix}/v1/completions?a=1", BODY)
        assert engine.next_exchange().target == "/v1/completions?a=1"
    assert_error(router.post("/llmx/v1/completions", BODY), 404)
    assert_error(router.post("/llm/reset_prefix_cache", BODY), 404)
