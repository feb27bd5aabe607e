"""What costs a run its time."""

from typing import Annotated, Literal, TypedDict

type Severity = Literal["high", "medium", "low"]


class Finding(TypedDict):
    """One cause of lost time."""

    kind: Annotated[str, "One of [the kinds of finding](efficiency.md#findings)"]
    severity: Annotated[Severity, "`high` from 20% of the focus, and `medium` from 10%"]
    title: Annotated[str, "The finding in one line"]
    evidence: Annotated[str, "What shows it, in a few sentences"]
    cost_ns: Annotated[int, "The run time that removing it would save, at best"]
    share: Annotated[float, "That cost as a share of the run"]
    region: Annotated[int | None, "The loop that it is about; null for the whole run"]
    ranks: Annotated[list[int] | None, "The ranks at fault, up to 1,000; null if it is not some of them"]
    function: Annotated[str | None, "The user's function where the cause is; null if the trace does not show it"]
