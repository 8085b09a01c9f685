"""`python -m manywire.composition` is the `manywire` command."""

from .cli.main import main

main(prog_name="manywire")
