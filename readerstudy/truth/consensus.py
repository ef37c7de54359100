"""Combines several experts' opinions on one case and item."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import numpy as np

from readerstudy.models import Study
from readerstudy.truth.geometry import CaseGeometry
from readerstudy.truth.lesions import Lesion, Position, Truth

# One finding: the lesion of each expert who drew it, by the index of their opinion.
Cluster = dict[int, Lesion]


def _compute_distance(first: Lesion, second: Lesion, geometry: CaseGeometry) -> float:
    position = first.positions[0]
    return float(np.linalg.norm(geometry.locate_lesion(second, geometry.get_series(position)) - position.center))


def cluster_lesions(opinions: Sequence[Truth], geometry: CaseGeometry) -> list[Cluster]:
    """Group the lesions of different experts, nearest pair first. Two match if one contains the other's centre."""
    entries = [(expert, lesion) for expert, opinion in enumerate(opinions) for lesion in opinion.lesions]
    pairs = [
        (distance, first_index, second_index)
        for (first_index, (_, first)), (second_index, (_, second)) in combinations(enumerate(entries), 2)
        if (distance := _compute_distance(first, second, geometry)) <= max(first.radius_mm, second.radius_mm)
    ]
    clusters = {index: {expert: lesion} for index, (expert, lesion) in enumerate(entries)}
    cluster_ids = list(clusters)
    for _, first_index, second_index in sorted(pairs):
        kept_id, merged_id = sorted((cluster_ids[first_index], cluster_ids[second_index]))
        if clusters[kept_id].keys().isdisjoint(clusters[merged_id]):
            clusters[kept_id] |= clusters.pop(merged_id)
            cluster_ids = [kept_id if cluster_id == merged_id else cluster_id for cluster_id in cluster_ids]
    return list(clusters.values())


def _average_cluster(number: int, cluster: Cluster, geometry: CaseGeometry) -> Lesion:
    series = geometry.get_series(cluster[min(cluster)].positions[0])
    center = np.mean([geometry.locate_lesion(lesion, series) for lesion in cluster.values()], axis=0)
    radius_mm = round(fmean(lesion.radius_mm for lesion in cluster.values()), 3)
    return Lesion(number, radius_mm, [Position.from_series(series, center)])


def combine_opinions(opinions: Sequence[Truth], rule: str, geometry: CaseGeometry) -> Truth | None:
    """Return the truth under `rule`, a `Study.TruthRule`, or None if it is left to an adjudicator.

    The case's status and each lesion are voted on. Under MAJORITY, a tie is undecided, as is a case that most experts
    call positive with no lesion that most of them drew.
    """
    clusters = cluster_lesions(opinions, geometry)
    positive_count = sum(opinion.is_positive for opinion in opinions)
    vote_counts = [positive_count, *map(len, clusters)]
    if rule == Study.TruthRule.MAJORITY:
        is_disputed = any(2 * count == len(opinions) for count in vote_counts)
    else:
        is_disputed = any(0 < count < len(opinions) for count in vote_counts)
    is_positive = 2 * positive_count > len(opinions)
    kept_clusters = [cluster for cluster in clusters if 2 * len(cluster) > len(opinions)]
    if is_disputed or (is_positive and clusters and not kept_clusters):
        return None
    lesions = (_average_cluster(number, cluster, geometry) for number, cluster in enumerate(kept_clusters, start=1))
    return Truth(is_positive, tuple(lesions))
