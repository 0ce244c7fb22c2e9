"""`python -m glasswork`."""

from glasswork.cli import main

if __name__ == "__main__":
    main()
