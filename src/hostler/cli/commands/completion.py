"""`hostler completion`: prints a shell's completion script."""

import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(("bash", "zsh", "fish"), case_sensitive=False))
@click.pass_context
def command(ctx: click.Context, shell: str) -> None:
    """Print a shell's completion script.

    \b
    bash:  eval "$(hostler completion bash)"   in ~/.bashrc
    zsh:   eval "$(hostler completion zsh)"    in ~/.zshrc, after compinit
    fish:  hostler completion fish | source    in ~/.config/fish/config.fish
    """
    completion = get_completion_class(shell)
    assert completion is not None
    click.echo(completion(ctx.find_root().command, {}, "hostler", "_HOSTLER_COMPLETE").source())
