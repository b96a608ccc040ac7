"""Snapshots of a single feature row, for tests that call the scoring handler."""

from afterward.events import OpenPredictionPoint, Snapshot

ROW = {"age": 80, "admissions_365d": 2, "sodium_last": 130, "lace": 10}


def make_snapshot(row, *programs, simulated=False):
    points = tuple(
        OpenPredictionPoint(program=program, kind="discharge", encounter="e", as_of=0, horizon_end=1, row=row)
        for program in programs
    )
    return Snapshot(patient="p", now=0, moments=points, simulated=simulated)


def score_row(handler, *programs, row=ROW, simulated=False, **options):
    return handler.score([make_snapshot(row, *programs, simulated=simulated)], **options)[0].risks
