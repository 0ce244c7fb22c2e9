"""The `glasswork` command, with no tree search over the mixtures of precisions.

Layers are then taken by the time that they save for their error, until the budget is full.
"""

from unittest.mock import patch

from glasswork.cli import main
from glasswork.tuner.accuracy import mixing

if __name__ == "__main__":
    with patch.object(mixing, "SEARCHES", {"mcts": lambda tree, random: iter(())}):
        main()
