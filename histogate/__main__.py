"""The `histogate` command, and `python -m histogate`. Importing the package has checked that `worker` is ours."""

from worker.cli.main import main

__all__ = ["main"]

if __name__ == "__main__":
    main()
