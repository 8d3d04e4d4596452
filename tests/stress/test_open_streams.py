"""Many streams held open at once, and then finished."""

import resource

from harness import SANITIZED, worker_urls

from . import KIB, LONG, MIB
from .answers import Fate
from .processes import wait_until_drained
from .traffic import Traffic

STREAMS = 10_000 if LONG else 1_000
SPARE_DESCRIPTORS = 50


def test_open_streams(spawn_engine, start_router, figure):
    descriptor_limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    count = min(STREAMS, (descriptor_limit - SPARE_DESCRIPTORS) // 2)
    engine = spawn_engine("holding")
    router = start_router(worker_urls(engine), threads=2, index_memory="1M")
    before = router.resident_bytes()

    with Traffic(router, clients=count, requests=count, streamed=1) as traffic:
        traffic.wait_until(lambda: traffic.begun + traffic.ended >= count, "every first event")
        assert traffic.ended == 0, traffic.examples
        assert router.metrics().value("vllm:num_decoding_requests") == count
        held = router.resident_bytes()
        engine.set_mode("normal")

    each = (held - before) / count
    figure(f"{count:,} streams under a limit of {descriptor_limit:,} descriptors")
    figure(f"resident {before / MIB:.1f} to {held / MIB:.1f} MiB, {each / KIB:.1f} KiB a stream")
    assert traffic.fates[Fate.WHOLE] == count, traffic.examples
    assert SANITIZED or each < 16 * KIB  # This catches only a buffer that is kept for each stream.
    wait_until_drained(router)
