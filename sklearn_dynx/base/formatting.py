"""Format lists and numbers for summaries and error messages."""

from collections.abc import Sequence
from math import floor, isfinite, log10


def format_list(items: Sequence[str], max_items: int = 6) -> str:
    """Join items as `a, b and c`. Items beyond `max_items` are replaced by their count."""
    if len(items) > max_items:
        items = [*items[:max_items], f"{len(items) - max_items} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Format a count and its noun, as in `1 row` or `2,000 rows`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage, with extra digits near 0% and 100%."""
    if 0.995 <= fraction < 0.99995:
        return f"{fraction:.2%}"
    return f"{100 * fraction:.2g}%" if 1e-6 < abs(fraction) < 0.1 else f"{fraction:.0%}"


def format_score(score: float) -> str:
    """Format a score with 3 to 9 decimals: enough for two significant digits of `1 - score`."""
    if not isfinite(score):
        return str(score)
    return f"{score:.{min(max(1 - floor(log10(max(1 - score, 1e-9))), 3), 9)}f}"
