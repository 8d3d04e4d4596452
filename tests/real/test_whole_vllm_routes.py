"""The router's table of routes, held against the routes that a whole vLLM serves."""

import re

from whole_vllm import MODEL

from harness import CHAT, message, run_kvroute


def listed_routes():
    return set(re.findall(r"^\| `(.+)` \|", run_kvroute("reference", "routes").stdout, re.M))


def test_the_table_has_every_route_of_a_whole_vllm(vllms):
    # The log also has the routes that are left out of the OpenAPI document.
    engine = vllms[0]
    served = set(re.findall(r"Route: (/\S*), (?:Methods|Endpoint)", engine.output))
    served |= set(engine.request("GET", "/openapi.json").json()["paths"])
    assert {"/v1/chat/completions", "/reset_prefix_cache", "/openapi.json"} <= served

    # A row that ends in {id} covers whatever is beneath it.
    rows = {re.sub(r"\{.*", "{id}", path) for path in served}
    assert rows - listed_routes() == set()


def test_a_whole_vllm_accepts_the_edits_of_a_split_fleet_and_of_priority(vllms, start_router):
    """With no KV connector, decode prefills again, but both engines still check each body."""
    roles = ["--vllm-pd-disaggregation", "--prefill", vllms[0].url, "--decode", vllms[1].url]
    router = start_router(roles, policy="priority")
    messages = [message("user", "Hello")]
    for path, body in [
        (CHAT, {"messages": messages, "max_completion_tokens": 4}),
        ("/v1/completions", {"prompt": "Hello", "max_tokens": 4}),
        ("/v1/messages", {"messages": messages, "max_tokens": 4}),
        ("/v1/responses", {"input": "Hello", "max_output_tokens": 4}),
    ]:
        # vLLM would refuse a priority that is out of its range, if the header reached it.
        headers = {"X-Request-Priority": -1, "X-Vllm-Priority": 2**70}
        response = router.post(path, {"model": MODEL, "min_tokens": 3, **body}, headers)
        assert response.status == 200, (path, response.body)
        usage = response.json()["usage"]
        assert usage.get("output_tokens", usage.get("completion_tokens")) == 4, path
