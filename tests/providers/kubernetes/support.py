from hostler.errors import Misconfigured
from tests.support import until


async def refusal(call, kind=Misconfigured):
    """The server's caches take a moment to learn of a new rule."""

    async def refused():
        try:
            await call()
        except kind as error:
            return str(error)

    return await until(refused, f"a {kind.__name__}")
