"""The entry script of a sidecar that ships without Python. docs/sidecar.md has the command."""

from manywire.composition import Runtime
from manywire.composition.sidecar import sidecar_main


def load() -> Runtime:
    # Import your app here. PyInstaller still finds it, and what it prints goes to stderr.
    from manywire.composition.demo import make_demo

    return Runtime(make_demo())


if __name__ == "__main__":
    sidecar_main("com.example.frozen-demo", load)
