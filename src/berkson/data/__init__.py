"""The data that ships with Berkson.

wdbc.csv is Breast Cancer Wisconsin (Diagnostic), by William Wolberg, Nick Street and Olvi
Mangasarian (1995), from the UCI Machine Learning Repository by way of scikit-learn 1.9.1
(BSD-3-Clause). The columns are renamed to snake_case and `diagnosis` is spelt out.
"""

from pathlib import Path

BREAST_CANCER = Path(__file__).with_name("wdbc.csv")
