import asyncio
import tracemalloc

import hostler.server.ha.follower  # noqa: F401
from hostler.config.certificates import trusting_only
from tests.server.ports import OWN, listening


async def test_a_connection_to_the_leader_has_no_large_buffer_since_each_guest_takes_one():
    trust = trusting_only(OWN.pem)
    async with listening() as ports:
        tracemalloc.start()
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", ports.port, ssl=trust)
            of_tls = [tracemalloc.Filter(True, "*/asyncio/sslproto.py")]
            held = tracemalloc.take_snapshot().filter_traces(of_tls).traces
        finally:
            tracemalloc.stop()
        writer.transport.abort()
    assert 0 < sum(trace.size for trace in held) < 32 * 1024
