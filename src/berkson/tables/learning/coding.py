"""Which columns each term gets."""

from collections.abc import Sequence
from itertools import product

from berkson.tables import limits
from berkson.tables.formula.terms import Formula, GroupFormula
from berkson.tables.recipe.design import Feature, Term
from berkson.tables.recipe.products import Product


def code_terms(formula: Formula | GroupFormula, features: Sequence[Feature]) -> tuple[Term, ...]:
    """Code each term so that it adds what the earlier ones lack and no more.

    A factor with all its levels spans itself without the reference, plus a constant. So a term
    spans one product for each subset of its factors; those not yet spanned are its own.
    """
    factors = {feature.label for feature in features if feature.reference is not None}
    subsets = sum(2 ** len(factors.intersection(term)) for term in formula.terms)
    limits.refuse_past(limits.EXPANSION_STEPS, subsets, "combinations of factors in the formula")
    spanned: set[frozenset[str]] = {frozenset()} if formula.intercept else set()
    terms = []
    for term in formula.terms:
        parts = [term]
        if not factors.isdisjoint(term):
            choices = product(*[(label, None) if label in factors else (label,) for label in term])
            parts = [tuple(label for label in choice if label is not None) for choice in choices]
        new = [Product(part) for part in parts if frozenset(part) not in spanned]
        spanned.update(map(frozenset, parts))
        terms.append(Term(":".join(term), tuple(_merged(new, factors))))
    return tuple(terms)


def _merged(parts: list[Product], factors: set[str]) -> list[Product]:
    """Wherever X and X times a reduced factor both stand, X times the full factor replaces them."""
    if len(parts) < 2:
        return parts
    merged: list[Product] = []
    for part in sorted(parts, key=lambda part: len(part.features)):
        smaller = next((other for other in merged if _lacks_one_factor(other, part, factors)), None)
        if smaller is None:
            merged.append(part)
            continue
        full = [f for f in part.features if f in part.all_levels or f not in smaller.features]
        merged.remove(smaller)
        merged = _merged([*merged, Product(part.features, tuple(full))], factors)
    return merged


def _lacks_one_factor(smaller: Product, part: Product, factors: set[str]) -> bool:
    if len(smaller.features) + 1 != len(part.features) or smaller.all_levels != part.all_levels:
        return False
    extra = set(part.features).difference(smaller.features)
    return len(extra) == 1 and extra <= factors
