"""`python -m spinwire` is the command `spinwire`."""

from ._commands import cli

if __name__ == "__main__":
    cli()
