"""The groups' variances and effects from fits to several imputed tables, by Rubin's rules."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from berkson.engine.arrays import Array
from berkson.inference.grouped.mixed_records import TermFit
from berkson.model.fitted import Fitted
from berkson.model.group_results import GroupResults


def with_variances(fit: Fitted) -> tuple[Array, Array]:
    """The coefficients and then the random effects' covariances, and their joint root."""
    assert fit.covariance_root is not None
    terms = [each.random for each in (fit.groups.factors if fit.groups else ()) if each.random]
    values = [np.nan_to_num(fit.estimates), *(term.covariance for term in terms)]
    roots = [fit.covariance_root, *(np.vstack(list(term.variance_root)) for term in terms)]
    return np.concatenate(values, axis=None), np.vstack(roots)


def pooled_groups(results: Sequence[GroupResults], root: Array) -> GroupResults:
    """`root` is the pooled one's rows for the covariances."""
    factors = []
    for same in zip(*(each.factors for each in results), strict=True):
        random, effects = same[0].random, [each.effects for each in same if each.effects]
        if random is not None:
            own, root = np.split(root, [random.covariance.size])
            random = _term([each.random for each in same if each.random], own)
        pooled = None
        if len(effects) == len(same):
            values = np.array([each.values for each in effects])
            errors = random and _errors(values, np.array([each.errors for each in effects]))
            pooled = replace(effects[0], values=values.mean(axis=0), errors=errors)
        factors.append(replace(same[0], random=random, effects=pooled))
    return replace(results[0], factors=tuple(factors))


@np.errstate(all="ignore")  # on the boundary, a correlation or its error is NaN
def _term(terms: Sequence[TermFit], root: Array) -> TermFit:
    covariance = np.mean([term.covariance for term in terms], axis=0)
    sd, root = np.sqrt(covariance.diagonal()), root.reshape(*covariance.shape, -1)
    z = np.arctanh([term.correlation for term in terms])
    return replace(
        terms[0],
        sd=sd,
        correlation=np.clip(covariance / np.outer(sd, sd), -1, 1),
        singular=all(term.singular for term in terms),
        variance_se=np.linalg.norm(root.diagonal(), axis=0),
        sampling_variance=np.mean([term.sampling_variance for term in terms], axis=0),
        correlation_se=_errors(z, np.array([term.correlation_se for term in terms])),
        variance_root=root,
    )


def _errors(values: Array, errors: Array) -> Array:
    between = (1 + 1 / len(values)) * values.var(axis=0, ddof=1)
    return np.asarray(np.sqrt(np.mean(errors**2, axis=0) + between))
