"""Between Satterthwaite's summary and its record in the file."""

import numpy as np

from berkson.errors import InputError
from berkson.inference.variance.satterthwaite import Satterthwaite
from berkson.model.format import records


def freedom_to_file(found: Satterthwaite) -> records.Satterthwaite:
    return records.Satterthwaite(
        axes=found.axes.tolist(),
        unseen=found.unseen.T.tolist(),
        form=found.form[np.triu_indices(len(found.form))].tolist(),
        by_coefficient=None if found.by_coefficient is None else found.by_coefficient.tolist(),
        floor=found.floor,
        most=found.most,
    )


def freedom_from_file(stored: records.Satterthwaite | None, n_rows: int) -> Satterthwaite | None:
    if stored is None:
        return None
    size, exact = len(stored.axes[0]) if stored.axes else 0, stored.by_coefficient
    width = size * (size + 1) // 2 if exact is None else size
    if (
        not 0 < size <= n_rows == len(stored.axes)
        or any(len(row) != size for row in (*stored.axes, *stored.unseen))
        or len(stored.form) != width * (width + 1) // 2
        or (exact is not None and len(exact) != n_rows)
    ):
        raise InputError("the degrees of freedom do not match the coefficients")
    form, (i, j) = np.empty((width, width)), np.triu_indices(width)
    form[i, j] = form[j, i] = stored.form
    unseen = np.array(stored.unseen).reshape(-1, size).T
    by_coefficient = None if exact is None else np.array(exact)
    return Satterthwaite(
        np.array(stored.axes), unseen, form, by_coefficient, stored.floor, stored.most
    )
