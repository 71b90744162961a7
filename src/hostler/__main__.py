"""The entry point of the command. It defers signals first, as the imports take most of a second."""

from hostler.util import signals


def main() -> None:
    signals.hold()
    from hostler import cli

    cli.main(prog_name="hostler")


if __name__ == "__main__":
    main()
