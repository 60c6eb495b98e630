"""The `berkson` command."""

import gc
import sys


def main() -> None:
    # Importing libraries makes objects by the hundred thousand, and no garbage worth a search.
    gc.set_threshold(200_000)
    try:
        from berkson.cli.app import run

        run()
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        gc.freeze()  # Spares the search on the way out too.
