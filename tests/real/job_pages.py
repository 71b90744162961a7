"""The link that a real runner prints in a job's log."""

import re

import aiohttp

from tests.support import until


async def page_linked_in(log, saying):
    """Follow the log's first link, with no token, until the page has these words."""
    link = re.search(r"Why this job waited or failed: (http\S+)", log)[1]

    async def page():
        async with aiohttp.ClientSession() as browser, browser.get(link) as reply:
            assert reply.status == 200
            return saying in (text := await reply.text()) and text

    return await until(page, f"the page to say {saying}", every=0.5)
