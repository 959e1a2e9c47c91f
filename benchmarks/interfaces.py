"""Every method through every interface, with one thing at a time changed from a base case.

    python benchmarks/interfaces.py
    python benchmarks/interfaces.py --methods LRR score --factors rows chunks --every-interface

The base case is a well-chunked store of 100,000 float32 images of 8 x 8, on threads. A call reads
the store and writes its result or model. A command's time includes starting Python and any
workers; other calls are warm. Calls under a third of a second are the median of three.
"""

import argparse
import subprocess
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from harness import describe_machine, report, timed
from installs import check_installs
from workloads import INTERFACES, Case, Workload, calls_in_memory

from dasksub.engine.launch import local_client

METHODS = (
    *("LRR", "CRC", "AbsCRC", "DSL", "score"),
    *("srmp", "SRMPClassifier", "SRMPClustering", "TwoDLPP", "transform"),
)
FACTORS = ("start", "warm", "base", "rows", "width", "dtype", "chunks", "workers", "installs")
START_SECONDS, WARM_SECONDS, CHUNK_SLOWDOWN = 0.3, 0.05, 2


def variations(base):
    """The cases of each factor, by name."""
    return {
        "base": {"base": base},
        "rows": {f"{n:,} rows": replace(base, rows=n) for n in (100, 10 * base.rows)},
        "width": {f"{side**2} features": replace(base, side=side) for side in (4, 24)},
        "dtype": {dtype: replace(base, dtype=dtype) for dtype in ("uint8", "float64")},
        "chunks": {
            "chunks of 50 rows": replace(base, chunks="tiny"),
            "a chunk for each feature": replace(base, chunks="columns"),
            "one chunk": replace(base, chunks="single"),
        },
        "workers": {"2 workers": replace(base, workers=2)},
    }


def check_start():
    for name, words in (
        ("import dasksub", ["-c", "import dasksub"]),
        ("dasksub --help", ["-m", "dasksub", "--help"]),
    ):
        seconds, _ = timed(lambda words=words: subprocess.check_output([sys.executable, *words]), 5)
        report(name, f"{seconds:.3f} s", f"under {START_SECONDS} s", seconds < START_SECONDS)


def check_warm(methods):
    X, y = Case(rows=100).samples()
    for method in methods:
        for name, call in calls_in_memory(method, X, y).items():
            call()
            seconds, _ = timed(call, 7)
            target = f"under {1000 * WARM_SECONDS:.0f} ms"
            report(f"{name}, 100 rows", f"{1000 * seconds:.1f} ms", target, seconds < WARM_SECONDS)


def seconds_of(call):
    first, _ = timed(call)
    return first if first > 1 / 3 else sorted([first, timed(call)[0], timed(call)[0]])[1]


@contextmanager
def prepared(case, methods):
    """The case's workload, after a small one has loaded the code on the same threads or workers."""
    with (
        local_client(case.workers) if case.workers else nullcontext() as client,
        tempfile.TemporaryDirectory() as small,
        tempfile.TemporaryDirectory() as folder,
    ):
        rehearsal = Workload(replace(case, rows=min(case.rows, 200), chunks="good"), small, client)
        for method in methods:
            for _ in range(2 * case.workers or 1):
                next(iter(rehearsal.calls(method).values()))()
        yield Workload(case, folder, client)


def time_case(name, case, methods, interfaces):
    """Print a table's rows. Gives plain reading's seconds, and each method's first interface's."""
    with prepared(case, methods) as workload:
        firsts = {"read": seconds_of(workload.read)}
        title = f"{name}: plain reading {firsts['read']:.3f} s"
        print(f"\n{title:<52}" + "".join(f"{each:>11}" for each in INTERFACES))
        for method in methods:
            calls = list(workload.calls(method).items())[:interfaces]
            seconds = {interface: seconds_of(call) for interface, call in calls}
            cells = (f"{seconds[each]:.3f}" if each in seconds else "" for each in INTERFACES)
            print(f"  {method:<50}" + "".join(f"{cell:>11}" for cell in cells), flush=True)
            firsts[method] = seconds[calls[0][0]]
    return firsts


def check_chunks(methods, good, bad):
    """Plain reading explains the well-chunked time, plus what one read of the store now adds."""
    added = max(0, bad["read"] - good["read"])
    ratios = {method: bad[method] / (good[method] + added) for method in methods}
    worst = max(ratios, key=ratios.get)
    measured = f"at most {ratios[worst]:.2f} times ({worst})"
    met = ratios[worst] <= CHUNK_SLOWDOWN
    report("against what plain reading explains", measured, f"{CHUNK_SLOWDOWN} times", met)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--factors", nargs="+", choices=FACTORS, default=FACTORS)
    parser.add_argument("--rows", type=int, default=Case.rows, help="of the base case")
    parser.add_argument(
        "--every-interface",
        action="store_true",
        help="in every case; by default only the base case and 100 rows use them all",
    )
    return parser.parse_args()


def main():
    arguments = parse_arguments()
    methods, factors, base = arguments.methods, set(arguments.factors), Case(arguments.rows)
    describe_machine()
    if "start" in factors:
        check_start()
    if "warm" in factors:
        check_warm(methods)
    times = {}
    for factor, cases in variations(base).items():
        if factor not in factors and not (factor == "base" and "chunks" in factors):
            continue
        for name, case in cases.items():
            usual = factor in factors and (case == base or case.rows == 100)
            interfaces = len(INTERFACES) if arguments.every_interface or usual else 1
            times[name] = time_case(name, case, methods, interfaces)
            if factor == "chunks":
                check_chunks(methods, times["base"], times[name])
    if "installs" in factors:
        print("\nFresh copies of the package")
        with tempfile.TemporaryDirectory() as scratch:
            check_installs(methods, scratch)


if __name__ == "__main__":
    main()
