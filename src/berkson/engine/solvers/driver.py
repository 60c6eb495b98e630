"""The outer loop of every exact solver: choose a direction, test optimality, choose a length."""

from abc import ABC, abstractmethod

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.continuation import Continuation
from berkson.engine.solvers.line_search import Step, StepExtension, search
from berkson.engine.solvers.stopping import Finish, Goal, StoppingRule
from berkson.progress import at_iteration


class StepRule(ABC):
    name: str
    polishes = True  # whether a few more digits cost only a step or two
    stops_short = False  # whether its steps are worth lengthening where curvature falls off
    guesses_gap = False  # whether it factors no Hessian, and so may miss a flat direction
    follows_ridge = False  # whether continuation may change the ridge under it

    @abstractmethod
    def propose(self, point: Point, target: float, exact: bool) -> Step:
        """A step from `point`, to a fit that ends at a gap of `target`."""

    @abstractmethod
    def observe(self, before: Point, after: Point, length: float) -> None:
        """Learn from a step of `length` times the proposed direction."""

    def new_penalty(self) -> None:  # noqa: B027
        """Go on to the objective's next penalty, keeping what is known of the loss."""


def minimise(objective: Objective, rule: StepRule, point: Point, goal: Goal) -> Finish:
    stopping, path = StoppingRule(objective, goal), Continuation(objective)
    extension = StepExtension(objective.data if rule.stops_short else None)
    while not (finish := stopping.at(point)):
        at_iteration(stopping.iterations)
        step = rule.propose(point, stopping.aim(), exact=False)
        while rule.guesses_gap and stopping.lacks_proof(point, step):
            step = rule.propose(point, stopping.aim(), exact=False)
        if finish := stopping.before(point, step):
            break
        testing = stopping.existence.is_under_test
        if testing and not step.exact:
            step = rule.propose(point, stopping.aim(), exact=True)
        after, length = search(objective, point, step, 1.0 if testing else extension.next(step))
        if finish := stopping.after(point, step, after, length):
            break
        if rule.stops_short:
            extension.observe(step, after, length)
        rule.observe(point, after, length)
        point = after
        if rule.follows_ridge and path.begins(point, length):
            point = _follow(path, objective, rule, point, stopping, goal.max_iter)
            extension = StepExtension(None)
    return finish


def _follow(
    path: Continuation,
    objective: Objective,
    rule: StepRule,
    point: Point,
    stopping: StoppingRule,
    max_iter: int,
) -> Point:
    """Steps under ever weaker ridges, until the objective's own is next or none are left."""
    while path.multiple > 1 and stopping.iterations < max_iter:
        at_iteration(stopping.iterations)
        point = objective.with_ridge(path.multiple * path.ridge, point)
        rule.new_penalty()
        step = rule.propose(point, 1e-6 * point.value, exact=False)
        after, length = search(objective, point, step, 1.0)
        rule.observe(point, after, length)
        path.observe(step, after, length)
        point, stopping.iterations = after, stopping.iterations + 1
    point = objective.with_ridge(path.ridge, point)
    rule.new_penalty()
    return point
