import re
from pathlib import Path

import pytest

from traceprism import InputError, Settings, load_settings
from traceprism.settings.model import setting_keys
from traceprism.support.units import parse_duration, parse_size

ROOT = Path(__file__).parents[2]


def test_overrides_win_over_the_file(tmp_path):
    (config := tmp_path / "a.toml").write_bytes(b'\xef\xbb\xbf[clustering]\r\neps = 0.5\r\nmin_duration = "2us"\r\n')
    clustering = load_settings(config, ["clustering.eps=0.01", "clustering.min_points = 10"]).clustering
    assert (clustering.eps, clustering.min_points, clustering.min_duration) == (0.01, 10, 2000)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("clustering.epsilon=1", "nearest valid one is 'clustering.eps'"),
        ("min_points=1", "nearest valid one is 'clustering.min_points'"),
        ("Ingest.shardsize=1", "nearest valid one is 'ingest.shard_size'"),
        ("clustering.eps=-1", "--set: clustering.eps: Input should be greater than 0"),
        ("clustering.eps=nan", "finite"),
        ("clustering.min_duration=1 week", "not a time such as"),
        ("clustering.eps", "expected section.key=value"),
    ],
)
def test_a_bad_override_says_what_is_wrong(override, message):
    with pytest.raises(InputError, match=message):
        load_settings(None, [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [("[trim]\niteration = 2", "'trim.iterations'"), ("[trim]\n= 2", "line 2"), (None, "No such file")],
)
def test_a_bad_file_is_named(tmp_path, text, message):
    if text:
        (tmp_path / "a.toml").write_text(text)
    with pytest.raises(InputError, match=f"a.toml: .*{message}"):
        load_settings(tmp_path / "a.toml")


def test_durations_and_sizes():
    assert [parse_duration(text) for text in ("1.5ms", "2 S", "7", 7, "1e3us", "3017370.364931203s")] == [
        1_500_000,
        2 * 10**9,
        7,
        7,
        10**6,
        3017370364931203,
    ]
    assert [parse_size(text) for text in ("64MB", "1.5 GiB", "2k", "9")] == [64 * 10**6, 3 << 29, 2000, 9]


@pytest.mark.parametrize("preset", sorted((ROOT / "configs").glob("*.toml")), ids=lambda path: path.stem)
def test_presets_load_and_only_the_template_changes_nothing(preset):
    assert (load_settings(preset) == Settings()) == (preset.stem == "default")


def test_every_setting_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    assert set(setting_keys()) <= set(re.findall(r"`(\w+\.\w+)`", manual))
