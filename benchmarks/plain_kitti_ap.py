"""KITTI's object evaluator in plain Python, loop for loop, but that each overlap is kept."""

import functools
import math
from collections import namedtuple

Box = namedtuple("Box", "type cut hidden alpha x1 y1 x2 y2 h w l x y z ry score", defaults=[0.0])

MIN_OVERLAP = {"car": 0.7, "pedestrian": 0.5, "cyclist": 0.5}
NEIGHBOUR = {"car": "van", "pedestrian": "person_sitting"}
LEVELS = {"easy": (40, 0, 0.15), "moderate": (25, 1, 0.3), "hard": (25, 2, 0.5)}
COUNTS, IGNORED, ABSENT = 0, 1, -1


def parse(text):
    rows = [line.split() for line in text.splitlines() if line.strip()]
    return [Box(row[0].lower(), *map(float, row[1:])) for row in rows]


def evaluate(frames):
    """`frames` holds each frame's labels and results, parsed. Keys are those of `KittiScores`."""
    figures = {}
    with_aos = all(box.alpha != -10 for _, results in frames for box in results)
    for metric in ("bbox", "bev", "3d"):
        overlaps = [_overlaps(metric, *frame) for frame in frames]
        for name in MIN_OVERLAP:
            for level in LEVELS:
                precision, aos = _evaluate_class(frames, overlaps, name, LEVELS[level])
                curves = {metric: precision} | (
                    {"aos": aos} if metric == "bbox" and with_aos else {}
                )
                for kind, curve in curves.items():
                    key = f"{kind}/{name.capitalize()}/{level}"
                    figures[f"ap_r40/{key}"] = 100 * sum(curve[1:]) / 40
                    figures[f"ap_r11/{key}"] = 100 * sum(curve[::4]) / 11
    return figures


def _evaluate_class(frames, overlaps, name, level):
    cases = [
        (*frame, *_roles(*frame, name, level), overlap, MIN_OVERLAP[name])
        for frame, overlap in zip(frames, overlaps, strict=True)
    ]
    needed = sum(case[2].count(COUNTS) for case in cases)
    scores = [score for case in cases for score in _statistics(*case, None)[0]]
    precision, aos = [0.0] * 41, [0.0] * 41
    for slot, threshold in enumerate(_thresholds(scores, needed)):
        true = false = similarity = 0
        for case in cases:
            hits, wrong, alike = _statistics(*case, threshold)
            true, false, similarity = true + len(hits), false + wrong, similarity + alike
        if true + false:
            precision[slot], aos[slot] = true / (true + false), similarity / (true + false)
    return [[max(curve[slot:]) for slot in range(41)] for curve in (precision, aos)]


def _roles(labels, results, name, level):
    height, hidden, cut = level
    of_labels, of_results = [], []
    for box in labels:
        too_hard = box.hidden > hidden or box.cut > cut or box.y2 - box.y1 <= height
        if box.type == name and not too_hard:
            of_labels.append(COUNTS)
        else:
            of_labels.append(IGNORED if box.type in (name, NEIGHBOUR.get(name)) else ABSENT)
    for box in results:
        if abs(box.y1 - box.y2) < height:
            of_results.append(IGNORED)
        else:
            of_results.append(COUNTS if box.type == name else ABSENT)
    return of_labels, of_results


def _thresholds(scores, needed):
    scores, chosen, recall = sorted(scores, reverse=True), [], 0.0
    for i, score in enumerate(scores):
        left, right = (i + 1) / needed, (i + 2) / needed
        if i < len(scores) - 1 and right - recall < recall - left:
            continue
        chosen.append(score)
        recall += 1 / 40
    return chosen


def _statistics(labels, results, label_roles, result_roles, overlap, limit, threshold):
    """Scores of hits, false positives, and similarity. The first pass has no threshold."""
    first_pass = threshold is None
    gone = [not first_pass and box.score < threshold for box in results]
    hits, similarity = [], 0.0
    for i, label in enumerate(labels):
        if label_roles[i] == ABSENT:
            continue
        chosen, most, chose_ignored = None, 0.0, False
        for j, result in enumerate(results):
            if result_roles[j] == ABSENT or gone[j] or not (shared := overlap(i, j)) > limit:
                continue
            if first_pass:
                if chosen is None or result.score > results[chosen].score:
                    chosen = j
            elif result_roles[j] == COUNTS and (shared > most or chose_ignored):
                chosen, most, chose_ignored = j, shared, False
            elif result_roles[j] == IGNORED and chosen is None:
                chosen, chose_ignored = j, True
        if chosen is not None:
            gone[chosen] = True
            if label_roles[i] == COUNTS and result_roles[chosen] == COUNTS:
                hits.append(results[chosen].score)
                similarity += (1 + math.cos(label.alpha - results[chosen].alpha)) / 2
    if first_pass:
        return hits, 0, 0.0
    free = [j for j, role in enumerate(result_roles) if role == COUNTS and not gone[j]]
    for i, label in enumerate(labels):
        if label.type == "dontcare":
            free = [j for j in free if not overlap(i, j) > limit]
    return hits, len(free), similarity


def _overlaps(metric, labels, results):
    @functools.cache
    def overlap(i, j):
        label, result = labels[i], results[j]
        if metric == "bbox":
            across = min(label.x2, result.x2) - max(label.x1, result.x1)
            down = min(label.y2, result.y2) - max(label.y1, result.y1)
            shared = across * down if across > 0 and down > 0 else 0
            own, other = ((box.x2 - box.x1) * (box.y2 - box.y1) for box in (result, label))
        else:
            sized = min(label.l, label.w, result.l, result.w) > 0
            shared = _shared_area(_corners(result), _corners(label)) if sized else 0
            own, other = result.l * result.w, label.l * label.w
            if metric == "3d":
                shared *= min(label.y, result.y) - max(label.y - label.h, result.y - result.h)
                own, other = own * result.h, other * label.h
        if shared <= 0:
            return 0.0
        return shared / (own if label.type == "dontcare" else own + other - shared)

    return overlap


def _corners(box):
    cos, sin = math.cos(box.ry), math.sin(box.ry)
    halves = [(a * box.l / 2, b * box.w / 2) for a, b in ((1, 1), (-1, 1), (-1, -1), (1, -1))]
    return [(box.x + cos * a + sin * b, box.z - sin * a + cos * b) for a, b in halves]


def _edges(polygon):
    return zip(polygon, polygon[1:] + polygon[:1], strict=True)


def _shared_area(polygon, other):
    for (ax, ay), (bx, by) in _edges(other):
        kept = []
        for p, q in _edges(polygon):
            s, t = ((bx - ax) * (y - ay) - (by - ay) * (x - ax) for x, y in (p, q))
            if s >= 0:
                kept.append(p)
            if (s >= 0) != (t >= 0):
                kept.append(tuple(u + (v - u) * s / (s - t) for u, v in zip(p, q, strict=True)))
        polygon = kept
    return sum(p[0] * q[1] - q[0] * p[1] for p, q in _edges(polygon)) / 2
