import numpy as np
import pytest
from scipy.special import expit
from sklearn.datasets import load_breast_cancer


@pytest.fixture(scope="session")
def cancer():
    return load_breast_cancer(return_X_y=True)


@pytest.fixture(scope="session")
def gaussian():
    random = np.random.default_rng(0)
    X = random.normal(size=(500, 3))
    return X, (random.random(500) < expit(X @ [1, -1, 0.5] - 0.5)).astype(int)
