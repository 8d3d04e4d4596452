"""The APIs of the simulated engines, through the router and the official clients."""

import json
import math
import re

import anthropic
import openai
import pytest

from harness import CHAT, Client, Process, message, prose
from harness.official import anthropic_client, openai_client
from harness.router import BINARY

MODEL = "simulated"
SENTENCE = "Simulated reply: no model wrote this text."
BLOCK = 512
AGENTS_LIMIT = 32000


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    command = [BINARY, "engines", "--engines", 2, "--engine-speeds", 100]
    engines = Process(command, tmp_path_factory.mktemp("engines") / "log")
    try:
        yield engines.wait_for_output(r"^http://127.0.0.1:(\d+) http://127.0.0.1:(\d+)\n").groups()
    finally:
        assert engines.terminate() == 0, engines.output


@pytest.fixture
def router(start_router, ports):
    return start_router(["--worker-urls", *(f"http://127.0.0.1:{port}" for port in ports)])


@pytest.fixture
def direct(ports, cleanup):
    """A plain client for each engine."""
    return [cleanup.enter_context(Client("127.0.0.1", int(port))) for port in ports]


@pytest.fixture
def claude(router, cleanup):
    return cleanup.enter_context(anthropic_client(router))


@pytest.fixture
def gpt(router, cleanup):
    return cleanup.enter_context(openai_client(router))


def test_an_agents_turns_end_by_themselves_and_hit_the_cache(claude):
    schema = {"type": "object", "properties": {"path": {"type": "string"}}}
    request = {
        "model": MODEL,
        "system": [{"type": "text", "text": prose("agent", 9000)}],
        "tools": [{"name": "read", "description": "Reads a file.", "input_schema": schema}],
        "messages": [message("user", "Read the notes.")],
    }
    counted = claude.messages.count_tokens(**request).input_tokens
    first = claude.messages.create(**request, max_tokens=1000)
    assert (first.content[0].text, first.stop_reason) == (SENTENCE, "end_turn")
    assert first.usage.cache_read_input_tokens == 0
    assert first.usage.cache_creation_input_tokens == 4 * BLOCK
    assert first.usage.input_tokens == counted - 4 * BLOCK

    call = {"type": "tool_use", "id": "t", "name": "read", "input": {"path": "notes"}}
    result = {"type": "tool_result", "tool_use_id": "t", "content": prose("notes", 4 * BLOCK)}
    request["messages"] += [message("assistant", [call]), message("user", [result])]
    with claude.messages.stream(**request, max_tokens=AGENTS_LIMIT) as stream:
        assert "".join(stream.text_stream) == SENTENCE
        second = stream.get_final_message()
    assert (second.stop_reason, second.usage.output_tokens) == ("end_turn", 8)
    assert second.usage.cache_read_input_tokens == 4 * BLOCK
    assert second.usage.cache_creation_input_tokens == BLOCK


def test_a_message_ends_at_a_limit_or_a_stop_string_or_is_refused(claude):
    request = {"model": MODEL, "messages": [message("user", "Hello")]}
    cut = claude.messages.create(**request, max_tokens=2)
    assert (cut.content[0].text, cut.stop_reason) == ("Simulated reply:", "max_tokens")

    with claude.messages.stream(**request, max_tokens=99, stop_sequences=["o mod"]) as stream:
        stopped = stream.get_final_message()
    assert stopped.content[0].text == "Simulated reply: n"
    assert (stopped.stop_reason, stopped.stop_sequence) == ("stop_sequence", "o mod")

    with pytest.raises(anthropic.BadRequestError, match="max_tokens") as refusal:
        claude.messages.create(**request, max_tokens=0)
    assert refusal.value.body["type"] == "error"


def test_responses_are_whole_or_streamed_and_report_the_cache(gpt):
    request = {"model": MODEL, "instructions": prose("responses", 9000)}
    first = gpt.responses.create(**request, input="Hello", max_output_tokens=AGENTS_LIMIT)
    assert (first.output_text, first.status) == (SENTENCE, "completed")
    assert first.usage.input_tokens_details.cached_tokens == 0

    history = [message("user", "Hello"), *first.output, message("user", "Go on.")]
    with gpt.responses.stream(**request, input=history) as stream:
        events = list(stream)
        second = stream.get_final_response()
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == SENTENCE
    assert second.output_text == SENTENCE
    assert second.usage.input_tokens_details.cached_tokens == 4 * BLOCK

    *_, last = gpt.responses.create(**request, input="Hello", max_output_tokens=1, stream=True)
    assert (last.type, last.response.output_text) == ("response.incomplete", "Simulated")
    with pytest.raises(openai.NotFoundError, match="stores no responses"):
        gpt.responses.create(model=MODEL, input="Hello", previous_response_id=first.id)


def test_each_input_gets_its_own_unit_vector_in_either_encoding(gpt):
    reply = gpt.embeddings.create(model=MODEL, input=["four", "five", "four"])
    one, other, again = (item.embedding for item in reply.data)
    assert one == again != other
    assert math.hypot(*one) == pytest.approx(1)
    assert reply.usage.prompt_tokens == 3

    plain = gpt.embeddings.create(model=MODEL, input="four", encoding_format="float")
    assert plain.data[0].embedding == pytest.approx(one)
    (of_ids,) = gpt.embeddings.create(model=MODEL, input=[1, 2, 3], dimensions=4096).data
    assert len(of_ids.embedding) == 4096
    with pytest.raises(openai.BadRequestError, match="dimensions"):
        gpt.embeddings.create(model=MODEL, input="four", dimensions=4097)


def test_the_apis_share_a_cache_that_ignores_claude_codes_header(direct):
    text, messages = prose("shared", 9000), [message("user", "Hello")]
    direct[0].post(CHAT, {"messages": [message("system", text), *messages]})

    header = {"type": "text", "text": "x-anthropic-billing-header: cch=1"}
    marked = {"type": "text", "text": text, "cache_control": {"type": "ephemeral"}}
    body = {"system": [header, marked], "messages": messages, "max_tokens": 1}
    usage = direct[0].post("/v1/messages", body).json()["usage"]
    assert usage["cache_read_input_tokens"] == 4 * BLOCK

    usage = (
        direct[0].post("/v1/responses", {"instructions": text, "input": "Hello"}).json()["usage"]
    )
    assert usage["input_tokens_details"]["cached_tokens"] == 4 * BLOCK


def chat_pieces(client, said="", question="Hello", **fields):
    body = {"messages": [message("user", question)], "stream": True, **fields}
    if said:
        body["messages"].append(message("assistant", said))
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    return [choice["delta"]["content"] for choice in choices(client.post(CHAT, body))[1:]]


def completion_pieces(client, said="", question="Say hello:", **fields):
    body = {"prompt": question + said, "stream": True, **fields}
    return [choice["text"] for choice in choices(client.post("/v1/completions", body))]


def choices(reply):
    return [json.loads(data)["choices"][0] for data in re.findall(rb"data: (\{.*)", reply.body)]


@pytest.mark.parametrize("pieces_of", [chat_pieces, completion_pieces])
def test_another_engine_carries_on_a_reply_from_any_byte(direct, pieces_of):
    pieces = pieces_of(direct[0], max_tokens=20)
    whole = "".join(pieces)
    assert whole != "".join(pieces_of(direct[0], question="Another", max_tokens=20))

    for sent, piece in enumerate(pieces):
        for part in range(len(piece)):
            said = "".join(pieces[:sent]) + piece[:part]
            assert said + "".join(pieces_of(direct[1], said, max_tokens=20 - sent)) == whole


def test_a_continued_reply_keeps_its_end_and_misses_a_stop_string_across_the_break(direct):
    assert "".join(chat_pieces(direct[0], "Simulated reply: no")) == " model wrote this text."
    assert chat_pieces(direct[0], SENTENCE) == [""]
    assert len(chat_pieces(direct[0], SENTENCE, min_tokens=3)) == 4
    assert "".join(chat_pieces(direct[0], "Simulated reply: no", stop="no model")).endswith("text.")

    body = {"messages": [message("assistant", "Simulated")], "continue_final_message": True}
    assert "add_generation_prompt" in direct[0].post(CHAT, body).json()["error"]["message"]

    unfinished = {**message("assistant", "Simulated reply: no model"), "status": "incomplete"}
    reply = direct[0].post("/v1/responses", {"input": [message("user", "Hello"), unfinished]})
    assert reply.json()["output"][0]["content"][0]["text"] == " wrote this text."
    assert direct[0].request("GET", "/v1/models").json()["data"][0]["owned_by"] == "vllm"
