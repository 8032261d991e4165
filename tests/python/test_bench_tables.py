"""Renders the tables of bench/compare.py from made-up results."""

import itertools

import pytest

import tables
from runner import IN_TORCH


def rows(table):
    cells = (line.strip("| ").split(" | ") for line in table.splitlines()[2:])
    return {name: rest for name, *rest in cells}


def job(allocator, seconds):
    return {
        "check": 1,
        "live_mib": 0 if allocator == "torch_async" else 100,
        "reserved_mib": 110,
        "driver_mib": 620,
        "outside_mib": 500,
        "seconds_after_first_step": seconds,
        "seconds_with_first_step": seconds + 1,
    }


def test_the_jobs_table_has_the_median_time_with_and_without_the_first_step():
    runs = {"darn": [job("darn", seconds) for seconds in (1, 9, 2)], "pytorch": [job("pytorch", 4)]}
    rendered = tables.render("jobs", {"job": runs})
    assert rows(rendered["job-times"]) == {
        "job": ["2.000 ±200%", "4.000", "0.500"],
        "job, with its first step": ["3.000 ±133%", "5.000", "0.600"],
    }
    assert rows(rendered["job-memory"]) == {"job": ["1.100", "1.100", "1.200", "identical"]}


@pytest.mark.parametrize("allocators", [*itertools.combinations(IN_TORCH, 3), ["darn"]], ids="+".join)
def test_the_jobs_table_does_without_any_allocator(allocators):
    results = {"job": {name: [job(name, 2)] for name in allocators}}
    rendered = tables.render("jobs", results)
    *ratios, by_driver, _ = rows(rendered["job-memory"])["job"]
    assert ratios == ["1.100"] * len(allocators)
    assert by_driver == ("1.200" if {"darn", "pytorch"} <= set(allocators) else "-")
    has_both_sides = "darn" in allocators and len(allocators) > 1
    assert rows(rendered["job-times"])["job"][-1] == ("1.000" if has_both_sides else "-")


def test_the_shapes_tables_say_whether_darn_is_within_its_bounds():
    def shape(*darn):
        peers = {"pytorch": [{"held": 1.2, "ms": 10}], "expandable": [{"held": 1.5, "ms": 100}]}
        return {"darn": list(darn), **peers}

    results = {
        "lean": shape({"held": 1.205, "ms": 401}),
        "fast": shape({"held": 1.207, "ms": 400}),
        "crashed": shape(),
    }
    rendered = tables.render("shapes", results)
    assert [row[-1] for row in rows(rendered["shape-memory"]).values()] == ["yes", "NO", "-"]
    assert [row[-1] for row in rows(rendered["shape-times"]).values()] == ["NO", "yes", "-"]


def test_the_overflow_table_gives_each_step_time_beside_that_on_a_free_card():
    run = {"free": 100, "overflow 1.1": 150, "held 1.1": 2048, "save_on_cpu 1.1": 700}
    assert rows(tables.render("overflow", {"sweep": {"darn": [run]}})["overflow-sweep"]) == {
        "It fits": ["100 (1.00)", "-", "0"],
        "1.1": ["150 (1.50)", "700 (7.00)", "2,048"],
    }
