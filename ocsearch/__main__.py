"""``python -m ocsearch``."""

from ocsearch.cli import main

if __name__ == "__main__":
    main()
