"""The makers' figures for each card, rounded."""

from typing import NamedTuple


class Card(NamedTuple):
    name: str
    memory_gib: int
    bandwidth_gb_per_s: int
    teraflops: int  # 16-bit and dense, summed in 32 bits
    tdp_watts: int


CARDS = [
    Card("T4-16GB", 16, 320, 65, 70),
    Card("V100-16GB-SXM", 16, 900, 125, 300),
    Card("V100-16GB-PCIE", 16, 900, 112, 250),
    Card("V100-32GB-SXM", 32, 900, 125, 300),
    Card("V100-32GB-PCIE", 32, 900, 112, 250),
    Card("V100S-32GB-PCIE", 32, 1134, 130, 250),
    Card("A10-24GB", 24, 600, 125, 150),
    Card("A10G-24GB", 24, 600, 70, 150),
    Card("A30-24GB", 24, 933, 165, 165),
    Card("A40-48GB", 48, 696, 150, 300),
    Card("A100-40GB-SXM", 40, 1555, 312, 400),
    Card("A100-40GB-PCIE", 40, 1555, 312, 250),
    Card("A100-80GB-SXM", 80, 2039, 312, 400),
    Card("A100-80GB-PCIE", 80, 1935, 312, 300),
    Card("L4-24GB", 24, 300, 121, 72),
    Card("L40-48GB", 48, 864, 181, 300),
    Card("L40S-48GB", 48, 864, 362, 350),
    Card("H100-80GB-SXM", 80, 3350, 989, 700),
    Card("H100-80GB-PCIE", 80, 2000, 756, 350),
    Card("H100-94GB-NVL", 94, 3900, 835, 400),
    Card("H200-141GB-SXM", 141, 4800, 989, 700),
    Card("H200-141GB-NVL", 141, 4800, 835, 600),
    Card("B200-180GB-SXM", 180, 7700, 2250, 1000),
    Card("B300-270GB-SXM", 270, 7700, 2250, 1100),
    Card("RTX-A6000-48GB", 48, 768, 155, 300),
    Card("RTX-4090-24GB", 24, 1008, 165, 450),
    Card("RTX-PRO-6000-96GB", 96, 1597, 500, 600),
    Card("MI210-64GB", 64, 1638, 181, 300),
    Card("MI300X-192GB", 192, 5300, 1307, 750),
    Card("MI325X-256GB", 256, 6000, 1307, 1000),
    Card("MI350X-288GB", 288, 8000, 2300, 1000),
    Card("MI355X-288GB", 288, 8000, 2500, 1400),
]


def card_named(name: str) -> Card | None:
    """The first whose name starts with these words, so that `a100` and `A100-80GB` both name one."""
    return next((card for card in CARDS if f"{card.name}-".startswith(f"{name.upper()}-")), None)
