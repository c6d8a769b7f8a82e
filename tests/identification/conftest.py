import control
import numpy as np
import pytest


@pytest.fixture(scope="session")
def simulate():
    """By python-control. The delay is in whole samples, of 1."""

    def response(numerator, denominator, delay, u):
        system = control.c2d(control.ss(control.tf(numerator, denominator)), 1)
        return control.forced_response(system, U=np.append(np.zeros(delay), u)[: len(u)]).outputs

    return response


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    """A log of the columns time, u0, ..., y0, ..."""

    def saved(u, y, period=1.0):
        u, y = (np.reshape(x, (len(x), -1)) for x in (u, y))
        names = [f"{x}{k}" for x, signals in (("u", u), ("y", y)) for k in range(signals.shape[1])]
        path, header = tmp_path_factory.mktemp("log") / "log.csv", ",".join(["time", *names])
        table = np.column_stack([np.arange(len(u)) * period, u, y])
        np.savetxt(path, table, "%.9g", ",", header=header, comments="")
        return path

    return saved
