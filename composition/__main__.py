"""Starts the `manywire` command, which `python -m manywire.composition` is too."""

import gc


def main() -> None:
    """Run the command line. Imports make little garbage, so they go without collections."""
    gc.set_threshold(200_000)
    from .cli.main import main as command

    command(prog_name="manywire")


if __name__ == "__main__":
    main()
