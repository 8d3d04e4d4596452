"""A batch job from the official client, on two whole vLLMs."""

import json

from whole_vllm import MODEL, RUN_THE_MODEL

from harness import CHAT, chat, message, wait_until, worker_urls
from harness.batches import jsonl, line
from harness.official import openai_client

CAPITALS = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Germany": "Berlin"}
SYSTEM = message("system", "You answer questions about geography in one short sentence. " * 4)


def test_a_job_gets_the_models_answers_and_the_engines_counts(vllms, start_router):
    def counted():
        names = ["vllm:prompt_tokens_total", "vllm:generation_tokens_total"]
        return [sum(engine.metrics().total(name) for engine in vllms) for name in names]

    def ask(country, max_tokens=12):
        question = f"What is the capital of {country}?"
        return chat(SYSTEM, question, model=MODEL, max_tokens=max_tokens, temperature=0)

    for engine in vllms:
        engine.set_step_times(RUN_THE_MODEL)
    client = openai_client(start_router(worker_urls(*vllms), enable_batch_api=True))
    before = counted()

    rows = [line(country, ask(country)) for country in CAPITALS]
    rows.append(line("too long", ask("Peru", max_tokens=10_000_000)))
    file = client.files.create(file=jsonl(rows), purpose="batch")
    job = client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    wait_until(lambda: client.batches.retrieve(job.id).completed_at, "the job's end", timeout=240)
    job = client.batches.retrieve(job.id)

    def responses(file_id):
        results = map(json.loads, client.files.content(file_id).text.splitlines())
        return {result["custom_id"]: result["response"] for result in results}

    outputs = responses(job.output_file_id)
    assert set(outputs) == set(CAPITALS)
    for country, capital in CAPITALS.items():
        assert capital in outputs[country]["body"]["choices"][0]["message"]["content"]
    assert responses(job.error_file_id)["too long"]["status_code"] == 400

    used = [now - then for now, then in zip(counted(), before, strict=True)]
    assert [job.usage.input_tokens, job.usage.output_tokens] == used
