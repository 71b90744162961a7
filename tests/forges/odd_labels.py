"""What a careless or hostile workflow may put in `runs-on`."""

ODD = [
    ["linux/cpu=" + "9" * 20_000],
    ["linux/cpu=８/ram=ß\u202e"],  # noqa: RUF001
    ["linux/cpu=\x00\x1b[2J\n"],
    ["/" * 1000 + "="],
    ["="],
    [""],
    [f"linux/cpu={n}" for n in range(300)],
]
THOUSAND = [*ODD, *([f"linux/cpu={n}"] for n in range(1000 - len(ODD)))]


def are_all_there_and_small(jobs):
    """Whether a poll has the thousand and one job more, which is plain, in little space."""
    plain = [job for job in jobs if job.labels == {"linux"}]
    largest = max(sum(map(len, job.labels)) for job in jobs)
    return (len(jobs), len(plain)) == (1001, 1) and largest < 5000
