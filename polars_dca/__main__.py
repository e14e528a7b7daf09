"""`python -m polars_dca` is the `polars-dca` command."""

from polars_dca.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
