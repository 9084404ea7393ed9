"""What a sweep over corruptions comes to: the mean drop, beside the clean score."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

from densefeed.errors import counted
from densefeed.study.report.comparison import Comparison
from densefeed.study.report.results import Results


def robustness(results: Results) -> Iterator[str]:
    """One line for each group of variants that differ only in `corrupt`."""
    groups: dict[str, list[Comparison]] = defaultdict(list)
    for row in results.answer:
        own = row.variant.settings.items()
        words = (f"{name}={value}" for name, value in own if name.split(".")[0] != "corrupt")
        groups[" ".join(words)].append(row)
    for label, rows in groups.items():
        spoilt = [row for row in rows if row.variant.runs[0].config.get("corrupt.name")]
        if not (scores := [row.mean for row in spoilt if row.mean is not None]):
            continue
        mean, lacking = statistics.fmean(scores), len(spoilt) - len(scores)
        start = f"With {label}, " if label else ""
        over = f"{mean:.4g} on average over {counted(len(scores), 'corruption')}"
        over += f" ({lacking} more had no score)" * bool(lacking)
        clean = next((r.mean for r in rows if r not in spoilt and r.mean is not None), None)
        if clean is None:
            yield f"{start}{results.metric} is {over}. Add corrupt=none to see the drop."
            continue
        change = f"a mean {'rise' if mean > clean else 'drop'} of {abs(mean - clean):.4g}"
        share = f", to {mean / clean:.1%} of the clean score" if clean else ""
        yield f"{start}{results.metric} is {clean:.4g} clean, and {over}: {change}{share}."
