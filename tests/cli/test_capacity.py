"""Sizes and costs, against figures that are worked out here by hand."""

import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

PRICES = {
    "fleet": {"years": 2, "utilization": 0.5, "other_servers": 0},
    "server": {
        "price": 1000,
        "watts": 100,
        "cores": 10,
        "network_gigabits": 10,
        "gpus": 2,
        "bus_gigabits": 1000,
    },
    "pool_server": {
        "price": 500,
        "watts": 50,
        "network_gigabits": 100,
        "gpus": 8,
        "bus_gigabits": 1000,
    },
    "gpu": {"price": 3000, "watts": 200, "bus_gigabits": 100, "speed_in_cores": 50},
    "network": {"price_per_gigabit": 5, "watts_per_gigabit": 1},
    "facility": {
        "price_per_watt": 10,
        "years": 10,
        "power_usage_effectiveness": 1.5,
        "price_per_kilowatt_hour": 0.1,
        "interest": 0.1,
        "maintenance": 0.05,
    },
}
CAPACITY = "capacity cpu.json prices.toml --queries 5000"  # Sized for 10,000.


def write_prices(start="", **changes):
    tables = [
        f"[{title}]\n"
        + "".join(
            f"{k} = {v}\n" for k, v in (table | changes.get(title, {})).items() if v is not None
        )
        for title, table in PRICES.items()
    ]
    Path("prices.toml").write_text("\n".join([start, *tables]))


def write_measured(device="cpu", per_second=20, threads=2, **changes):
    """A query takes 0.1 s of a core, 5 ms more in the application, and 0.001 gigabits."""
    trials = [
        {"batch": 1, "instances": 1, "per_second": per_second / 2, "p99_seconds": 0.1},
        {"batch": 8, "instances": 1, "per_second": per_second, "p99_seconds": 0.5},
    ]
    sizes = {"client_seconds": 0.005, "request_bytes": 125_000, "response_bytes": 100}
    file = {"version": 1, "threads": threads, "devices": [device]}
    file["workloads"] = {"a<b": sizes | {"trials": trials} | changes}
    Path(f"{device}.json").write_text(json.dumps(file))


@pytest.fixture
def designs(tilewise):
    write_prices()
    write_measured()
    return lambda *flags: list(tilewise(CAPACITY, *flags)["designs"].values())


def machines(design):
    return [design[key]["value"] for key in ("servers", "pool_servers", "gpus")] + [design["limit"]]


def test_machines_power_and_cost(designs):
    cpu, pool, every = designs()
    assert machines(cpu) == [105, 0, 0, "cores"]
    assert machines(every) == [10, 0, 20, "GPUs"]
    assert machines(pool) == [5, 3, 21, "GPUs"]
    hardware, gigabits = 5 * 1000 + 3 * 500 + 21 * 3000, 5 * 10 + 3 * 100
    network, watts = 5 * gigabits, 5 * 100 + 3 * 50 + 21 * 200 + gigabits
    costs = {
        "hardware": hardware,
        "network": network,
        "facility": watts * 10 * 2 / 10,
        "power": 1.5 * watts / 1000 * 2 * 8766 * 0.1,
        "interest": (hardware + network + watts * 10) / 2 * 0.1 * 2,
        "maintenance": (hardware + network) * 0.05 * 2,
    }
    for name, cost in (costs | {"total": sum(costs.values())}).items():
        assert pool[f"{name}_cost"]["value"] == pytest.approx(cost)
    assert pool["watts"]["value"] == 1.5 * watts


@pytest.mark.parametrize(
    ("changes", "every", "pool"),
    [
        ({"pool_server": {"network_gigabits": 1}}, [10, 0, 20, "GPUs"], [5, 10, 20, "network"]),
        ({"pool_server": {"bus_gigabits": 2}}, [10, 0, 20, "GPUs"], [5, 5, 20, "bus"]),
        ({"gpu": {"bus_gigabits": 0.125}}, [40, 0, 80, "bus"], [5, 10, 80, "bus"]),
        (
            {"server": {"bus_gigabits": 0.5, "network_gigabits": 1}},
            [20, 0, 40, "bus"],
            [10, 3, 21, "GPUs"],
        ),
        ({"fleet": {"other_servers": 95}}, [100, 0, 200, "cores"], [100, 3, 21, "GPUs"]),
    ],
)
def test_limits(designs, changes, every, pool):
    write_prices(**changes)
    assert [machines(design) for design in designs()[1:]] == [pool, every]


def test_a_latency_bound_and_a_measured_gpu(designs):
    assert machines(designs("--p99 0.2")[0])[0] == 205
    write_measured("cuda:0", per_second=250)
    assert machines(designs("--gpu-measurements cuda:0.json")[1]) == [5, 5, 40, "GPUs"]


def test_what_rests_on_an_assumption_is_marked(tilewise, designs):
    assert all(design["servers"]["assumed"] for design in designs())
    write_prices('measured = ["fleet.utilization", "fleet.other_servers", "server.cores"]')
    assert designs()[0]["servers"]["assumed"]  # Two threads were measured, and it has ten cores.
    write_measured(threads=10, per_second=100, partial=True)
    assert designs()[0]["servers"]["assumed"]
    write_measured(threads=10, per_second=100)
    cpu, pool, _ = designs()
    assert [f["assumed"] for f in (cpu["servers"], cpu["watts"], pool["gpus"])] == [
        False,
        True,
        True,
    ]
    lines = [line.split() for line in tilewise.run(CAPACITY, "--plot cost.svg").stdout.splitlines()]
    for line in (
        "Servers 105 10* 5*",
        "server.cores 10",
        "server.price 1,000*",
        "Gigabits of tensors 0.001",
    ):
        assert line.split() in lines
    plot = ElementTree.parse("cost.svg").getroot()
    assert {"A GPU pool", "Total cost: 5,000 queries a second of 'a<b', over 2 years"} <= set(
        plot.itertext()
    )
    assert [line.get("stroke-dasharray") for line in plot.findall(".//{*}polyline")] == ["6 4"] * 6


def test_a_thousand_trials_within_a_hard_limit(tilewise):
    write_prices()
    write_measured()
    expected = tilewise(CAPACITY)["designs"]
    rates = [20 * batch / 1000 for batch in range(1, 1001)]
    trials = [{"batch": 8, "instances": 1, "per_second": r, "p99_seconds": 0.5} for r in rates]
    write_measured(trials=trials)
    limited = tilewise.limited(16) if tilewise.measures_memory else tilewise
    assert limited(CAPACITY, "--plot cost.svg")["designs"] == expected


def test_what_is_wrong_is_named(tilewise, designs):
    for flags, words in [
        ("--workload image", "one of a<b"),
        ("--p99 0.01", "the best took 0.1 s"),
        ("--gpu-measurements cpu.json", "--device cuda"),
        ("--plot cost.png", ".svg"),
    ]:
        assert words in tilewise.fails(CAPACITY, flags, status=2)
    assert "--queries" in tilewise.fails("capacity cpu.json prices.toml", status=2)
    for start, changes, words in [
        ("version = 2", {}, "upgrade"),
        ('measured = ["server.colour"]', {}, "server.colour"),
        ("", {"gpu": {"price": None}}, "gpu.price: it is missing"),
        ("", {"gpu": {"price": None, "prize": 1}}, "gpu.prize"),
        ("", {"fleet": {"utilization": 60}}, "line 4"),
        ("", {"server": {"gpus": 1.5}}, "server.gpus"),
    ]:
        write_prices(start, **changes)
        assert words in tilewise.fails(CAPACITY, status=2)
    Path("cpu.json").write_text("[" * 100_000)
    assert "cpu.json: give the measured.json" in tilewise.fails(CAPACITY, status=2)
    write_measured(client_seconds=None)
    assert "'client_seconds' is missing" in tilewise.fails(CAPACITY, status=2)
