"""``python -m ocsearch``."""

from ocsearch.commands.cli import run

if __name__ == "__main__":
    run()
