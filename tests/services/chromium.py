"""The real Chromium, from the system's packages, driven by Playwright."""

import shutil
from contextlib import asynccontextmanager

import pytest

from tests.support import need


def program():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@asynccontextmanager
async def browser():
    from playwright.async_api import async_playwright  # slow to import

    async with async_playwright() as playwright:
        launched = await playwright.chromium.launch(executable_path=program(), timeout=120_000)
        try:
            yield launched
        finally:
            await launched.close()


@pytest.fixture
async def chromium():
    need(program(), "Chromium")
    async with browser() as launched:
        yield launched
