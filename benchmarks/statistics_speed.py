"""Time the statistics against conventional R and Python implementations of the same analysis.

    python benchmarks/statistics_speed.py [--baselines DIR] [--repeats 3]

DIR contains time_paper.R and time_paper.py; the default is `baselines` in the parent of READERSTUDY_TEST_DATA.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

from analysis.stats import Plan, analyze, read_ratings  # noqa: E402
from analysis.stats.endpoints.registry import AUC  # noqa: E402
from analysis.stats.plan import PAPER_ARMS, PAPER_LESIONS, PAPER_QUALITY  # noqa: E402
from analysis.stats.rows.inference import build_model  # noqa: E402

PAPER_TABLES = ("quality", "agreement", "auc", "nri", "icc")


def simulate_ratings(reader_count: int, case_count: int) -> pd.DataFrame:
    rng, items = np.random.default_rng(0), PAPER_QUALITY + PAPER_LESIONS
    latent_scores = (
        1.8 + 2.2 * (rng.random((case_count, 1, len(items))) < 0.35) + rng.normal(0, 0.5, (case_count, 3, len(items)))
    )
    scores = np.clip(np.rint(latent_scores + rng.normal(0, 0.7, (reader_count, *latent_scores.shape))), 1, 5).astype(
        int
    )
    axes = [[f"R{n}" for n in range(reader_count)], [f"C{n}" for n in range(case_count)], PAPER_ARMS, items]
    index = pd.MultiIndex.from_product(axes, names=["reader", "case", "arm", "item"])
    return pd.DataFrame({"score": scores.ravel()}, index).reset_index()


def measure_seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def run_command(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def time_implementations(ratings_path: Path, baselines_directory: Path, output_directory: Path) -> list[float]:
    """Return seconds for the R script and `analyze()` without imports, then for the Python script and the command."""
    return [
        json.loads(run_command("Rscript", baselines_directory / "time_paper.R", ratings_path, "median"))["total"],
        measure_seconds(lambda: analyze(read_ratings(ratings_path), tables=PAPER_TABLES).table),
        measure_seconds(
            lambda: run_command(sys.executable, baselines_directory / "time_paper.py", ratings_path, "median")
        ),
        measure_seconds(
            lambda: run_command(sys.executable, ROOT / "manage.py", "analyze", ratings_path, "--out", output_directory)
        ),
    ]


def run_single_comparison(ratings: pd.DataFrame) -> object:
    model = build_model(analyze(ratings, Plan(), tables=()).dataset, AUC, "sdh")
    return model.estimate_difference(0, 1).compute_p_value()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baselines", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not (options.baselines or os.environ.get("READERSTUDY_TEST_DATA")):
        sys.exit("Skipped: READERSTUDY_TEST_DATA is not set, and --baselines is not given.")
    baselines = options.baselines or Path(os.environ["READERSTUDY_TEST_DATA"]).parent / "baselines"

    analyze(simulate_ratings(3, 20))  # The first call imports statsmodels and scikit-learn.
    print("| Readers × cases | R script | The paper's tables | Ratio | Python script | `analyze` | Ratio |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        simulate_ratings(10, 1000).to_csv(large_path := Path(directory, "large.csv"), index=False)
        for size, path in {"3 × 67": ROOT / "tests/analysis/paper_like/ratings.csv", "10 × 1,000": large_path}.items():
            timings = [time_implementations(path, baselines, Path(directory, "out")) for _ in range(options.repeats)]
            r_seconds, tables_seconds, python_seconds, command_seconds = np.median(timings, axis=0)
            cells = (
                f"{tables_seconds:.3f} s | {r_seconds / tables_seconds:.0f}× | {python_seconds:.1f} s | "
                f"{command_seconds:.2f} s | {python_seconds / command_seconds:.1f}×"
            )
            print(f"| {size} | {r_seconds:.1f} s | {cells} |", flush=True)

    print("\n| Readers × cases | One MRMC comparison | Every table |\n|---|---|---|")
    for case_count in (100, 1000, 10_000):
        ratings = simulate_ratings(10, case_count)
        jobs = partial(run_single_comparison, ratings[ratings["item"] == "sdh"]), partial(analyze, ratings)
        comparison_seconds, all_tables_seconds = (
            np.median([measure_seconds(job) for _ in range(options.repeats)]) for job in jobs
        )
        print(f"| 10 × {case_count:,} | {1000 * comparison_seconds:.0f} ms | {all_tables_seconds:.2f} s |", flush=True)


if __name__ == "__main__":
    main()
