"""`python -m manywire.composition` is the `manywire` command."""

from .cli import main

main(prog_name="manywire")
