import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import stored
from traceprism import InputError
from traceprism.model.window import Window
from traceprism.store.manifest import read_manifest
from traceprism.store.tables import MISSING, Layout, Part, Table, TableWriter
from traceprism.store.tiling import tile
from traceprism.support.arrays import exact_sum, factorize, thread_order

LAYOUT = Layout("t", {"thread": "i4", "begin": "i8", "end": "i8", "count": "i8"}, ("begin", "end"), nullable=("count",))


def table_of(folder, seed):
    rng, parts, rows = np.random.default_rng(seed), [], []
    for file in range(3):
        writer = TableWriter(folder, LAYOUT, str(file))
        for group in range(4):
            begin = 25 * (4 * file + group) + rng.integers(0, 40, size := rng.integers(6))
            end = begin + rng.choice([0, 5, 300], size, p=[0.2, 0.7, 0.1])
            columns = {
                "thread": rng.integers(0, 5, size),
                "begin": begin,
                "end": end,
                "count": rng.integers(-1, 3, size),
            }
            writer.write(columns)
            rows += stored.rows(columns)
        parts += writer.close()
    return Table(folder, LAYOUT, tuple(parts)), rows


@settings(max_examples=40)
@given(st.integers(0, 99), st.integers(0, 350), st.integers(1, 100), st.integers(0, 4), st.integers(1, 5))
def test_a_window_reads_exactly_the_rows_that_touch_it(tmp_path_factory, seed, begin, length, first, threads):
    table, rows = table_of(tmp_path_factory.mktemp("table"), seed)
    expected = [
        row for row in rows if row[1] < begin + length and row[2] >= begin and first <= row[0] < first + threads
    ]
    assert stored.rows(table.read(None, Window(begin, begin + length, first, first + threads))) == sorted(expected)


def test_missing_counts_are_null_to_other_readers(tmp_path):
    _, rows = table_of(tmp_path, 0)
    assert pq.read_table(tmp_path / "t")["count"].null_count == sum(row[3] == MISSING for row in rows) > 0


def test_a_damaged_page_is_noticed(tmp_path):
    table, _ = table_of(tmp_path, 0)
    path = tmp_path / "t" / "0.parquet"
    column = pq.read_metadata(path).row_group(0).column(3)
    content = bytearray(path.read_bytes())
    content[column.data_page_offset + column.total_compressed_size - 1] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=r"0\.parquet: missing or damaged"):
        table.read()


def test_a_store_from_a_later_release_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="format 99 needs a newer"):
        read_manifest(tmp_path)


@given(
    st.lists(
        st.tuples(st.integers(1, 50), st.integers(0, 60), st.integers(0, 30), st.integers(0, 5), st.integers(0, 3)),
        max_size=12,
    )
)
def test_windows_cover_every_cell_once_and_each_thread_in_time_order(boxes):
    parts = [Part("", rows, begin, begin + length, first, first + more) for rows, begin, length, first, more in boxes]
    windows = tile(parts, Window(0, 100, 0, 9), 20)
    for thread in range(9):
        own = [window for window in windows if window.first_thread <= thread < window.end_thread]
        assert [0, *(window.end for window in own)] == [*(window.begin for window in own), 100]


def test_cuts_follow_the_way_records_are_stored():
    by_time = [Part("", 100, 10 * at, 10 * at + 9, 0, 7) for at in range(8)]
    by_thread = [Part("", 100, 0, 79, at, at) for at in range(8)]
    for parts in (by_time, by_thread):
        assert [sum(part.touches(window) for part in parts) for window in tile(parts, Window(), 200)] == [2] * 4


@given(st.lists(st.tuples(st.integers(3, 6), st.integers(0, 5))))
def test_thread_order_is_a_stable_sort(rows):
    thread, time = np.array(rows, np.int64).reshape(-1, 2).T.copy()
    assert thread_order(thread.astype(np.int32), time).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


def test_factorize_numbers_keys_by_first_appearance():
    keys = np.random.default_rng(0).integers(-3000, 3000, 20_000)
    codes, first = factorize(keys)
    assert keys[first].tolist() == list(dict.fromkeys(keys.tolist()))
    assert (keys[first][codes] == keys).all()


def test_exact_sum_passes_64_bits():
    assert exact_sum(np.array([2**63 - 1] * 5 + [-7])) == 5 * (2**63 - 1) - 7
