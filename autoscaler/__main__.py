"""`python -m autoscaler` is the `autoscaler` command."""

from autoscaler.cli.main import main

if __name__ == "__main__":
    main(prog_name="autoscaler")
