"""``python -m ocsearch``."""

from ocsearch.commands.cli import main

if __name__ == "__main__":
    main()
