"""The entry point of the command. It defers signals first, as the imports take most of a second."""

import atexit
import gc

from hostler.util import signals


def main() -> None:
    signals.hold()
    # Collecting during the imports and at the exit would be a third of a command's time.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from hostler import cli

    cli.main(prog_name="hostler")


if __name__ == "__main__":
    main()
