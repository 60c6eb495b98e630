"""The outer loop of every exact solver: choose a direction, test optimality, choose a length."""

from abc import ABC, abstractmethod

from berkson.engine.objective import Objective, Point
from berkson.engine.solvers.cut_steps import FIRST_CUT, CutSteps
from berkson.engine.solvers.line_search import Step, StepExtension, search
from berkson.engine.solvers.stopping import Finish, Goal, StoppingRule
from berkson.progress import at_iteration


class StepRule(ABC):
    name: str
    polishes = True  # whether a few more digits cost only a step or two
    stops_short = False  # whether its steps are worth lengthening where curvature falls off
    guesses_gap = False  # whether it factors no Hessian, and so may miss a flat direction
    follows_ridge = False  # whether its ridge may change, and its curvature be tempered

    @abstractmethod
    def propose(self, point: Point, target: float, exact: bool) -> Step:
        """A step from `point`, to a fit that ends at a gap of `target`."""

    @abstractmethod
    def observe(self, before: Point, after: Point, length: float) -> None:
        """Learn from a step of `length` times the proposed direction."""

    def new_penalty(self) -> None:  # noqa: B027
        """Go on to the objective's next penalty, keeping what is known of the loss."""


def minimise(objective: Objective, rule: StepRule, point: Point, goal: Goal) -> Finish:
    stopping, cuts = StoppingRule(objective, goal), CutSteps(objective)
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
        if stopping.iterations == 1 and step.is_rough and length < FIRST_CUT:
            continue  # the sample missed a rare column, whose rows this step would throw far off
        point = after
        if rule.follows_ridge:
            cuts.observe(step, after, length)
            if cuts.multiple > 1:
                left = range(stopping.iterations, goal.max_iter)
                point, steps = _follow(objective, rule, point, cuts, left)
                stopping.iterations, extension = stopping.iterations + steps, StepExtension(None)
            elif cuts.tempers:
                objective.temper(point.coef)
    return finish


def _follow(
    objective: Objective, rule: StepRule, point: Point, cuts: CutSteps, iterations: range
) -> tuple[Point, int]:
    """Steps under ever weaker ridges, until the objective's own is next or none are left."""
    ridge, steps = objective.l2, 0
    while cuts.multiple > 1 and steps < len(iterations):
        at_iteration(iterations[steps])
        point = objective.with_ridge(cuts.multiple * ridge, point)
        objective.temper(point.coef)
        rule.new_penalty()
        step = rule.propose(point, 1e-6 * point.value, exact=False)
        after, length = search(objective, point, step, 1.0)
        rule.observe(point, after, length)
        cuts.observe(step, after, length)
        point, steps = after, steps + 1
    point = objective.with_ridge(ridge, point)
    rule.new_penalty()
    return point, steps
