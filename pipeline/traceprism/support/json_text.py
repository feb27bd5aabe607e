"""Lines of JSON, built a column at a time."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()


def joined(*parts: str | np.ndarray | pa.Array) -> pa.Array:
    """Each row's parts as one text. A `str` is the same in every row."""
    texts = (pa.scalar(part, TEXT) if isinstance(part, str) else pa.array(part).cast(TEXT) for part in (*parts, ""))
    return pc.binary_join_element_wise(*texts)


def microseconds(nanoseconds: np.ndarray) -> pa.Array:
    """With three decimals, exactly."""
    whole, rest = np.divmod(abs(nanoseconds), 1000)
    sign = pa.array(["", "-"], TEXT).take((nanoseconds < 0).view(np.int8)) if (nanoseconds < 0).any() else ""
    return joined(sign, whole, ".", pc.ascii_lpad(pa.array(rest).cast(TEXT), 3, "0"))


def text_bytes(lines: pa.Array) -> memoryview:
    """All rows, one after another, without a copy."""
    return memoryview(lines.buffers()[2])[: np.frombuffer(lines.buffers()[1], np.int64)[len(lines)]]
