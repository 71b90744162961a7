"""Tells this installation's webhook from others. A forge does not show a webhook's secret."""

from urllib.parse import urlsplit

from hostler.config import Config
from hostler.config.values import split_listen
from hostler.util.addresses import is_loopback, is_this_host


def is_a_hostlers(url: str, forge: str) -> bool:
    """Whether the URL has the form of a webhook for a forge of this name."""
    return url.partition("?")[0].rstrip("/").endswith(f"/hooks/{forge}")


def is_ours(config: Config, forge: str, url: str) -> bool:
    """Whether the config names this URL, or it leads straight to this hostler."""
    if named := config.forges[forge].webhook_url:
        return url.rstrip("/").lower() == named.lower()
    server = config.server
    host, port = split_listen(server.hooks_listen or server.listen)
    try:
        parts = urlsplit(url)
        forge_host = urlsplit(config.forges[forge].url).hostname or ""
        if is_loopback(parts.hostname or "") and not is_this_host(forge_host):
            return False  # it leads to the forge's own host
        here = parts.hostname == host or is_this_host(parts.hostname or "")
        known_as = filter(None, (server.url, *map(config.callback_url, config.providers)))
        same_origin = parts.netloc.lower() in {urlsplit(each).netloc for each in known_as}
        return parts.path == f"/hooks/{forge}" and (same_origin or (here and parts.port == port))
    except ValueError:
        return False
