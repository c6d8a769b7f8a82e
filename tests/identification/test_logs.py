"""A log as people save it reads as the clean one does, or the message names the cause."""

import datetime

import numpy as np
import pytest

from steadyhand.errors import InputError
from steadyhand.identification.log import read_log
from steadyhand.signals import Signal

K = np.arange(80)
TIME, HEAT = K / 2, 1500.5 * (K >= 10)
LEVEL = np.round(1200 * (1 - np.exp(-np.maximum(K - 12, 0) / 15)) - 5.25, 2)
HEADER = "time,heat (W),level [mm]"
START = datetime.datetime(2025, 3, 4, 23, 59, 45)  # the log passes midnight


def rows(time=TIME, form="{},{},{}"):
    return [form.format(*row) for row in zip(time, HEAT, LEVEL, strict=True)]


def stamps(form):
    return [(START + datetime.timedelta(seconds=t)).strftime(form) for t in TIME]


def european(lines):
    return [line.translate(str.maketrans(",.", ";,")) for line in lines]


def read(tmp_path, lines, columns=("time", "heat", "level"), encoding="utf-8"):
    (tmp_path / "log.csv").write_text("\n".join(lines), encoding)
    return read_log(tmp_path / "log.csv", columns[0], columns[1:2], columns[2:])


SAME = {
    "clean": [HEADER, *rows()],
    "semicolons and decimal commas": european([HEADER, *rows()]),
    "thousands": [
        HEADER.replace(",", ";"),
        *(line.translate(str.maketrans(",.", ".,")) for line in rows(form="{};{:,};{:,}")),
    ],
    "quoted commas": [HEADER, *(line.replace(".", ",") for line in rows(form='"{}","{}","{}"'))],
    "tabs": [line.replace(",", "\t") for line in [HEADER, *rows()]],
    "spaces": ["time heat(W) level(mm)", *rows(form="  {}   {} {}")],
    "a title": ["Tank 3, 4 March", "Rate,2", "", HEADER, *rows()],
    "a padded title": ["Tank 3,,", ",,", HEADER, *rows(), ",,", "End of log,,"],
    "a line of units": ["time,heat,level", "s,W,mm", *rows()],
    "comments": ["# rig 2", "# " + HEADER, *rows()[:40], "# valve checked", *rows()[40:]],
    "a repeated header": [HEADER, *rows()[:40], HEADER, *rows()[40:]],
    "a column of text": [HEADER + ",mode", *rows(form="{},{},{},auto")],
    "trailing commas": [HEADER, *rows(form="{},{},{},")],
    "newest first": [HEADER, *rows()[::-1]],
    "a repeated row": [HEADER, *rows()[:30], *rows()[29:]],
    "epoch": [HEADER, *rows(TIME + 1.7e9)],
    "serial dates": [HEADER, *rows(45000 + TIME / 86400)],
    "ISO": [HEADER, *rows(stamps("%Y-%m-%dT%H:%M:%S.%fZ"))],
    "day first": [HEADER, *rows(stamps("%d/%m/%Y %H:%M:%S.%f"))],
    "month first": [HEADER, *rows(stamps("%m/%d/%Y %H:%M:%S.%f"))],
    "a clock": [HEADER, *rows(stamps("%H:%M:%S.%f"))],
    "a European clock": european([HEADER, *rows(stamps("%H:%M:%S.%f"))]),
}


@pytest.mark.parametrize("name", SAME)
def test_each_spelling_gives_the_same_signals(name, tmp_path):
    log = read(tmp_path, SAME[name])
    assert log.period == 0.5 and log.seen.all()
    assert (log.inputs, log.outputs) == ((Signal("heat", "W"),), (Signal("level", "mm"),))
    np.testing.assert_allclose(np.hstack([log.u, log.y]).T, [HEAT, LEVEL], atol=1e-6)


@pytest.mark.parametrize("columns", [(1, 2, 3), ("0", "1", "2")])
def test_columns_count_from_1_or_from_a_0(columns, tmp_path):
    np.testing.assert_allclose(read(tmp_path, rows(), columns).y[:, 0], LEVEL)


def test_a_log_with_no_times_is_read_at_its_given_period(tmp_path):
    lines, path = rows(form="{1},{2}"), tmp_path / "log.csv"
    lines[30] = "1500.5,Bad"  # still a sample; a blank line and a header are not
    path.write_text("\r".join(["heat,level", *lines[:9], "", "heat,level", *lines[9:], ""]))
    log = read_log(path, None, ["heat"], ["level"], 0.5)
    assert log.period == 0.5 and np.flatnonzero(~log.seen).tolist() == [30]
    np.testing.assert_allclose(np.delete(log.y, 30), np.delete(LEVEL, 30))
    for time, period in ((None, None), (None, -1), ("heat", 0.5)):
        with pytest.raises(InputError, match="--period"):
            read_log(path, time, ["heat"], ["level"], period)


def test_a_file_that_is_not_utf_8_keeps_its_numbers(tmp_path):
    lines = ["Time (msec),heat,level (°C)", *rows()]
    log = read(tmp_path, lines, ("time", "heat", "level (°C)"), "cp1252")
    assert log.time_unit == "ms" and np.allclose(log.y[:, 0], LEVEL)


def test_missing_samples_and_spikes_are_marked_and_reported(tmp_path):
    lines = rows()
    lines[20], lines[30], lines[60] = "10.0,1500.5,", "15.0,1500.5,Bad", "30.0,1500.5,-9999"
    log = read(tmp_path, [HEADER, *lines[:40], *lines[45:]])
    assert np.flatnonzero(~log.seen).tolist() == [20, 30, 40, 41, 42, 43, 44, 60]
    np.testing.assert_allclose(log.y[:, 0], LEVEL, atol=5)
    assert [note.split()[0] for note in log.notes] == ["Gaps", "Rows", "Spikes"]


def test_a_long_pause_is_shortened_and_reported(tmp_path):
    log = read(tmp_path, [HEADER, *rows(TIME + 50_000 * (K >= 40))])
    assert log.pauses(0) == [slice(40, 59)] and "pauses are shortened" in log.notes[1]
    np.testing.assert_allclose(log.y[log.seen], LEVEL)
    wild = read(tmp_path, [HEADER, *rows([*TIME[:-1], 1e300])])
    np.testing.assert_allclose(wild.y[wild.seen], LEVEL)


def test_a_slow_sensor_sets_the_period_and_a_coarse_one_does_not(save):
    k = np.arange(400)
    y = np.sin(k / 30) + 0.01 * np.random.default_rng(0).normal(size=400)
    log = read_log(save(k > 9, y[k // 4 * 4]), 1, [2], [3])
    assert log.period == 4 and np.allclose(log.y[:100, 0], y[::4])
    assert read_log(save(k > 9, k // 4), 1, [2], [3]).period == 1


def test_the_end_of_a_sensor_s_range_is_left_out_and_a_standstill_is_not(save):
    u = np.repeat([0, 1, 2, 1, 0], 40)
    y = np.minimum(u * (1 + 0.01 * np.random.default_rng(0).normal(size=200)), 1.5)
    assert (read_log(save(u, y), 1, [2], [3]).seen[:, 0] == (u < 2)).all()


def test_an_input_keeps_its_area_on_uneven_times(tmp_path):
    time = TIME + np.random.default_rng(0).uniform(-0.1, 0.1, len(K)) * (K % 79 > 0)
    log = read(tmp_path, [HEADER, *rows(time)])
    assert log.period == 0.5
    assert log.u.sum() * log.period == pytest.approx(1500.5 * (40 - time[10]))


REFUSED = {
    "too short.*Log a step": [HEADER, *rows()[:20]],
    "time goes back on line 42": [HEADER, *rows()[:40], *rows()],
    "more digits": [HEADER, *rows(TIME // 4)],
    "no column 'level'.*'depth'": ["time,heat,depth", *rows()],
    "several columns 'heat'": ["time,heat,heat,level", *rows(form="{0},{1},{1},{2}")],
    "line 2 has '0.0 W'": [HEADER, *rows(form="{},{} W,{}")],
    "part the columns with semicolons": [HEADER, *(line.replace(".", ",") for line in rows())],
    "decimals in two ways": [
        HEADER.replace(",", ";"),
        *european(rows()[:9]),
        *rows(form="{};{};{}")[9:],
    ],
    "decimals or thousands": [HEADER, *(f'{k},"1,{k:03}",{k}' for k in K)],
    "line 7 .* has the time": [
        HEADER,
        *rows([*stamps("%F %T.%f")[:5], "4 Mrz", *stamps("%F %T.%f")[6:]]),
    ],
    "no rows of numbers": [HEADER],
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_log_is_refused_with_its_cause(message, tmp_path):
    with pytest.raises(InputError, match=message):
        read(tmp_path, REFUSED[message])
