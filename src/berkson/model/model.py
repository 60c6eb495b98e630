"""A fitted model, and the questions that it can answer.

Inference is imported when it is asked for: it brings SciPy, which loading and scoring do without.
"""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

from berkson.model import file, scoring
from berkson.model.fitted import Fitted
from berkson.model.ordinal_scoring import Question
from berkson.model.wording import subject_sentence
from berkson.output import PathLike
from berkson.present.cells import printable
from berkson.present.records import Document

if TYPE_CHECKING:
    import pandas as pd

    from berkson.model.hypotheses import Hypothesis


class Model(Fitted):
    """What `berkson.fit` returns. A method that takes `data` needs the training table again."""

    @property
    def cov(self) -> "pd.DataFrame":
        from berkson.model import estimates

        return estimates.covariance(self)

    def predict(
        self,
        data: Any,
        interval: float | None = None,
        reasons: bool = False,
        *,
        above: Any = None,
        statistic: str | float | None = None,
        groups: str | None = None,
    ) -> Any:
        """The probability of the event for each row, or a column for each class.

        `interval=0.95` adds confidence limits, and `reasons=True` says why a row has no score
        or what was filled in for it. In place of its classes, an ordinal model can give the
        probability of an outcome `above` a value, or a `statistic`: "mean", "median", or a
        quantile such as 0.9.

        A conditional model gives each row's share of its set, or with `statistic="score"` its
        linear predictor. A mixed model uses a known group's own effect, and averages the risk over
        groups for a new one; `groups="average"` or `"typical"` (an effect of 0) is for all rows.
        """
        return scoring.predict(self, data, interval, reasons, Question(above, statistic, groups))

    def explain(
        self, data: Any, top: int | None = None, *, groups: str | None = None
    ) -> "pd.DataFrame":
        """Each variable's share of each row's log odds. With the column "baseline", they add up.

        The baseline is the typical row, with each number at its training median and each factor
        at its commonest level. An interaction is shared by Shapley's rule. An offset and each
        grouping factor have columns too, and `groups` is as in `predict`.

        `top=3` gives instead the three that raise the risk most, in columns reason_1, value_1,
        share_1 and so on. They are blank where fewer raise it.
        """
        from berkson.model import explanation

        return explanation.explain(self, data, top, groups)

    def scorecard(
        self,
        points: float = 600,
        odds: float = 50,
        doubling: float = 20,
        *,
        whole: bool = False,
        data: Any = None,
    ) -> "pd.DataFrame":
        """Columns variable, level and points. A score is the base plus one row of each variable.

        It is `points` at `odds` to 1 against the event, and `doubling` more each time they double.
        `whole=True` rounds, and `attrs["rounding_error"]` is the most that this moves a score.
        With `data`, the result is each row's points by variable, and their sum, "score".
        """
        from berkson.model.scorecard import Scorecard

        return Scorecard(self, points, odds, doubling, whole).frame(data)

    def save(self, path: PathLike, group_effects: bool = True) -> None:
        """Write the model as JSON, which `berkson.load` reads.

        `group_effects=False` leaves out the names and effects of a grouped model's groups.
        """
        groups = self.groups if group_effects or not self.groups else self.groups.anonymous()
        file.write(replace(self, groups=groups), path)

    def export(self, path: PathLike, dialect: str | None = None) -> None:
        """Write a scorer that needs no Berkson: .sql, .onnx, .py, or a calculator in .html.

        `dialect` is "sqlite", "duckdb", "postgres" or another of sqlglot's. Without it, the SQL
        runs on those three.
        """
        from berkson.model.export import export

        export(self, path, dialect)

    @property
    def variances(self) -> "pd.DataFrame":
        """A mixed model's random effects, by group and term.

        Columns sd, its 95% limits lower and upper, variance and n_groups; icc and
        median_odds_ratio for intercepts; and a column corr_<term> for each correlation.
        """
        from berkson.model.grouped import variances

        return variances.frame(self)

    def group_effects(self, group: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """Each group's effect: columns term and effect, and se, lower and upper if it is random."""
        from berkson.model.grouped import effects

        return effects.frame(self, group, level)

    def summary(self, data: Any = None, level: float = 0.95) -> Document:
        """The fit in words and tables. With `data`: profile intervals, and tests by term."""
        from berkson.model import summary

        return summary.summarise(self, data, level)

    def as_dict(self, data: Any = None, level: float = 0.95) -> dict[str, Any]:
        """The results of `summary`, in JSON's own types."""
        from berkson.model import summary

        return summary.as_dict(self, data, level)

    def coefficients(self, data: Any = None, level: float = 0.95) -> "pd.DataFrame":
        """Columns estimate, se, z, p, lower and upper, with the limits of `conf_int`."""
        from berkson.model import estimates

        return estimates.coefficients(self, data, level).to_frame()

    def conf_int(
        self, data: Any = None, level: float = 0.95, method: str | None = None
    ) -> "pd.DataFrame":
        """Columns lower and upper. `method` is "wald" or "profile".

        By default they are profile limits if the errors are the model's own and either `data` is
        given or a Firth fit has stored them, and Wald limits otherwise.
        """
        from berkson.model import estimates

        return estimates.coefficients(self, data, level, method).to_frame(("lower", "upper"))

    def odds_ratios(self, data: Any = None, level: float = 0.95) -> "pd.DataFrame":
        """Columns odds_ratio, lower and upper, for one unit of each column that can move alone.

        Under cloglog the first is hazard_ratio. A probit model has no ratios.
        """
        from berkson.model import estimates

        return estimates.odds_ratios(self, data, level)

    def iqr_odds_ratios(self, data: Any = None, level: float = 0.95) -> "pd.DataFrame":
        """Odds ratios of each continuous variable's upper quartile against its lower one."""
        from berkson.model import effects, estimates

        self.scale.require_ratios()
        return effects.iqr_table(estimates.coefficients(self, data, level)).to_frame()

    def contrast(
        self,
        variable: str,
        values: Any = None,
        against: Any = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        *,
        per: float | None = None,
        level: float = 0.95,
        data: Any = None,
    ) -> "pd.DataFrame":
        """Odds ratios of `values` of a variable `against` one, through all of its terms.

        By default each level is set against the reference, and a number's upper quartile against
        its lower; `per=10` is for 10 units. There is a row for each level of `by` and each value.
        Other variables are `at` the values given, or at their median or commonest level.
        Columns estimate and se (in log odds), odds_ratio, lower, upper, p and against.
        With `data`, a contrast of one coefficient has the limits of `conf_int(data)`.
        """
        from berkson.model.contrasts import contrast_frame

        return contrast_frame(self, variable, values, against, by, at, per, level, data)

    def hypothesis(self, equations: str, level: float = 0.95) -> "Hypothesis":
        """Wald's joint test of linear equations in the names of `coef`, such as "a = b, c = 0".

        The result has `statistic`, `df` and `p`, and in `estimates` a row for each equation.
        """
        from berkson.model import hypotheses

        return hypotheses.hypothesis(self, equations, level)

    def variable_tests(self) -> "pd.DataFrame":
        """Wald tests of each variable: "overall", of its "nonlinear" part, and of "interaction".

        Columns df, statistic and p, by variable and test.
        """
        from berkson.model import hypotheses

        return hypotheses.variable_tests(self)

    def term_tests(self, data: Any = None, test: str | None = None) -> "pd.DataFrame":
        """Columns df, statistic and p for dropping each term that no interaction contains.

        `test` is "lr" or "wald"; by default "lr" if `data` is given and the errors are the model's.
        If a test is blank, a last column gives the reason, as it does in `compare`.
        """
        from berkson.model import comparisons

        return comparisons.term_tests(self, data, test).explained_frame()

    def proportional_odds_test(self, data: Any) -> "pd.DataFrame":
        """For each term of an ordinal model, a test that its slopes are equal at every threshold.

        Columns df, statistic, p, test and reason. If they differ, the multinomial model is the
        alternative: fit again without `ordered`.
        """
        from berkson.model import proportional

        return proportional.nominal_tests(self, data).to_frame()

    def compare(self, other: "Model", data: Any = None) -> "pd.DataFrame":
        """Test the smaller of two nested models, fitted to the same rows, against the larger."""
        from berkson.model import comparisons

        return comparisons.compare(self, other, data).explained_frame()

    def marginal_effects(
        self, data: Any, level: float = 0.95, discrete: bool = True
    ) -> "pd.DataFrame":
        """Each variable's average effect on the probability, through all of its terms.

        A number gets the mean slope, and a level the mean change from the reference level.
        A 0/1 variable gets the change from 0 to 1 or, with `discrete=False`, the slope.
        A step gets the change across it. Where an effect does not exist, `reason` says why.
        """
        from berkson.model import marginal

        return marginal.marginal_effects(self, data, level, discrete)

    def adjusted_risks(
        self,
        data: Any,
        variable: str,
        values: Any = None,
        against: Any = None,
        by: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
    ) -> "pd.DataFrame":
        """Standardised risks: the weighted mean over `data`, had every row had each value.

        `data` is the training table or any other population, and its rows count as fixed. There
        is a row for each subgroup of `by` and each value, `against` first. Columns risk,
        difference and ratio, each also with _se, _lower and _upper (the ratio's se is of its
        log), difference_p, ratio_p, and n, the observations that were averaged.
        """
        from berkson.model import standardised

        return standardised.adjusted_risks(self, data, variable, values, against, by, level)

    def recalibrate(
        self, data: Any, slope: bool = True, negative_rate: float | None = None
    ) -> "Model":
        """A new model whose intercept, and one multiple of all its slopes, are fitted to `data`.

        With `slope=False`, only the intercept is. `negative_rate` is as in `evaluate`.
        """
        from berkson.model import recalibration

        return as_model(recalibration.recalibrate(self, data, slope, negative_rate))

    def shrink(self, factor: float, data: Any, negative_rate: float | None = None) -> "Model":
        """A new model with every slope times `factor`, and the intercept fitted to `data`."""
        from berkson.model import recalibration

        return as_model(recalibration.shrink(self, factor, data, negative_rate))

    def diagnostics(self, data: Any) -> "pd.DataFrame":
        """Fitted values, residuals, leverage and Cook's distance for each row used."""
        from berkson.model import diagnostics

        return diagnostics.row_table(self, data)

    def vif(self) -> "pd.DataFrame":
        """Generalised variance inflation by term: gvif, df and gvif_adjusted = gvif^(1 / 2df)."""
        from berkson.model import diagnostics

        return diagnostics.inflation_table(self)

    def __repr__(self) -> str:
        origin = " ".join(self.derivation)
        how = f". {origin}" if origin else f" by {self.method}, n = {self.nobs:,}."
        return printable(f"<berkson.Model{how} {subject_sentence(self)}>")


def as_model(record: Fitted) -> Model:
    """The record with its verbs, which the modules that make records cannot import."""
    return Model(**{field.name: getattr(record, field.name) for field in fields(record)})


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `berkson fit -o` wrote."""
    return as_model(file.read(path))
