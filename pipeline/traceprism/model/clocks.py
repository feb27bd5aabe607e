"""Which counters only measure time."""

import re

# PAPI's and perf's names for cycles and for clocks, and the CPU times of getrusage. Cycles of one kind, such as those
# stalled, are not among them: they say where the time went.
_CLOCK = re.compile(
    r"(perf\w*?[_:]+)?(perf_count_[hs]w_)?(((cpu|ref|bus|ref[_-]cpu)[_-])?cycles|(task|cpu)[_-]clock)([:_][uk])*"
    r"|papi_(tot|ref)_cyc|unhalted_(core|reference)_cycles|cpu_clk_\w*unhalted.*|ru_[us]time",
    re.IGNORECASE,
)


def is_clock(counter: str) -> bool:
    """True for a counter that restates how long a burst ran, and so cannot explain why it ran that long."""
    return bool(_CLOCK.fullmatch(counter))
