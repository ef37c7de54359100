"""Result rows for rankings of arms, in addition to the mean ranks that `inference` compares."""

import numpy as np

from analysis.stats import accuracy
from analysis.stats.dataset import AnalysisDataset, build_comparison_key
from analysis.stats.endpoints.registry import MEAN_RANK
from analysis.stats.estimate import adjust_holm
from analysis.stats.results import Results
from analysis.stats.rows.inference import add_reader_mean_rows


def add_rank_rows(dataset: AnalysisDataset, results: Results) -> None:
    for item in dataset.rank_items:
        arms, pairs = dataset.get_compared_arms(item), dataset.get_compared_pairs(item)
        ranks = dict(zip(arms, dataset.get_scores([item], arms), strict=True))
        best_ranks = np.fmin.reduce(list(ranks.values()))
        outcomes = {
            (arm, "share_first"): np.where(np.isnan(ranks[arm]), np.nan, ranks[arm] == best_ranks) for arm in arms
        }
        for first_arm, second_arm in pairs:
            wins = (np.sign(ranks[first_arm] - ranks[second_arm]) + 1) / 2
            outcomes[build_comparison_key(first_arm, second_arm), "share_better"] = wins
        for (arm, statistic), values in outcomes.items():
            shares = accuracy.compute_mean(values[None], dataset.patients)
            key = "ranks", item, arm
            add_reader_mean_rows(dataset, results, key, statistic, shares, "Share of rankings", logit_limits=(0, 1))
        rows = [
            row for pair in pairs if (row := results.get(MEAN_RANK.table, item, build_comparison_key(*pair), "p_or"))
        ]
        for row, p in zip(rows, adjust_holm([row.estimate for row in rows]), strict=True):
            results.add_derived_row(row, "p_or_holm_pairs", p, "Holm's adjustment over the pairs of arms")
