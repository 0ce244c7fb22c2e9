import math

from glasswork.tuner.progress import Allowance, Progress
from glasswork.tuner.search.kernels import Assignment, Outcome
from glasswork.tuner.search.scheduling import BudgetScheduler, Job


def shares(jobs, trials):
    """`jobs` gives each kernel's run time and its past trials."""
    progress, granted = Progress(), {}
    made = [
        Job(None, Assignment(key, key, [], [], dict.fromkeys(map(str, range(past)), 1.0), "mcts", 0), seconds)
        for key, (seconds, past) in jobs.items()
    ]
    scheduler = BudgetScheduler(made, Allowance(progress, math.inf, trials))
    while turn := scheduler.take():
        granted[turn.job.assignment.key] = turn.trials
        progress.trials += turn.trials
        scheduler.finish(turn, Outcome())
    return granted


def test_the_budget_follows_the_run_time_and_skips_crumbs():
    assert shares({"b": (1, 0), "a": (3, 0), "crumb": (0.01, 0)}, 100) == {"a": 75, "b": 25}


def test_a_later_run_turns_to_the_kernels_that_had_least():
    assert shares({"done": (3, 400), "new": (1, 0)}, 100) == {"new": 75, "done": 25}
