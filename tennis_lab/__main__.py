"""`python -m tennis_lab` is the `tennis` command."""

from tennis_lab.cli import run

if __name__ == "__main__":
    run()
