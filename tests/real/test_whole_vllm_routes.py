"""The router's table of routes, held against the routes that a whole vLLM serves."""

import re

from harness import run_kvroute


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
