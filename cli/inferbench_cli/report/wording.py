"""Numbers and lists as a sentence or a table has them."""

from collections.abc import Iterable

MAX_NAMED = 3


def number(value: float) -> str:
    """At least three digits, and never an exponent."""
    size = abs(float(f"{value:.3g}"))
    decimals = next((places for places in range(9) if size >= 10 ** (2 - places)), 9) if size else 0
    return f"{value:,.{decimals}f}"


def whole(value: float) -> str:
    return f"{value:,.0f}"


def rounded_down(percent: float) -> str:
    """So that a miss never reads as the target."""
    return f"{int(percent * 10 + 1e-6) / 10:g}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], most: int = MAX_NAMED) -> str:
    shown = list(dict.fromkeys(names))
    if len(shown) > most + 1:
        shown[most:] = [f"{len(shown) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def against(value: float, other: float) -> str:
    """What goes between the two in a sentence."""
    if not other or not value:
        return "against"
    if value >= 2 * other:
        return f"{value / other:,.1f} times that of"
    return f"{percent(abs(value / other - 1))} {'more' if value > other else 'less'} than"


def percent(share: float) -> str:
    return f"{share:,.0%}" if 0.1 <= abs(share) < 0.995 or abs(share) >= 1 else f"{share:.1%}"
