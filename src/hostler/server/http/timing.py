"""Tells a client what an answer cost, so that the dashboard can ask less often for dear ones."""

import time

from aiohttp import web


def timed(response: web.Response, began: float) -> web.Response:
    """Add this thread's CPU time since `began`, which is by `time.thread_time`."""
    response.headers["Server-Timing"] = f"cpu;dur={1000 * (time.thread_time() - began):.0f}"
    return response
