"""ClusteringSuite's XML."""

import numpy as np
import pytest

from clustering.planted import Run, draw_phases, in_turn, write_bursts
from traceprism.clustering import labels
from traceprism.clustering.definition import read_definition
from traceprism.clustering.stage import stage_inputs
from traceprism.settings.clustering import ClusteringSettings
from traceprism.support.errors import InputError

XML = """<clustering_definition use_duration="no" duration_filter="1000">
<clustering_algorithm name="DBSCAN"><epsilon>.05</epsilon><min_points>4</min_points></clustering_algorithm>
<clustering_parameters>
<single_event apply_log="yes" name="work"><event_type>42000050</event_type><range_max>5e8</range_max></single_event>
<mixed_events name="IPC" operation="/">
<event_type_a>42000050</event_type_a><event_type_b>42000059</event_type_b><factor>1.0</factor>
</mixed_events>
</clustering_parameters>
</clustering_definition>"""


@pytest.fixture
def xml(tmp_path):
    def write(old="", new=""):
        assert old in XML
        (path := tmp_path / "cluster.xml").write_text(XML.replace(old, new))
        return path

    return write


def test_features_filters_and_parameters_are_applied(xml, tmp_path):
    phases = [(1e8, 1, 0.005), (1e8, 2, 0.005), (2e7, 1, 0.005), (1e5, 1, 0.005), (1e9, 1, 0.005)]
    run = Run(write_bursts(tmp_path, *draw_phases(phases, in_turn(range(5), 2, 8), np.random.default_rng(0))), tmp_path)
    summary, table = run.cluster(xml=xml())
    assert table["label"].tolist() == [6, 7, 8, labels.DURATION_FILTERED, labels.RANGE_FILTERED] * 16
    assert (summary["features"], summary["parameters"]["eps"]) == (["work", "IPC"], 0.05)
    assert run.cluster(xml=xml("<factor>1.0", "<factor>0.01"))[0]["cluster_count"] == 2
    assert run.cluster(xml=xml(), eps=2)[0]["cluster_count"] == 1
    with pytest.raises(InputError, match=r"cluster.xml: IPC: the trace has no counter 42000001; it has 42000050"):
        run.cluster(xml=xml("42000059", "42000001"))


@pytest.mark.parametrize(("text", "ns"), [("0", 0), ("2.5", 2500), ("3ms", 3 * 10**6), ("3m", 3 * 10**6), ("7n", 7)])
def test_the_duration_filter_is_in_microseconds_unless_it_has_a_unit(xml, text, ns):
    assert read_definition(xml('"1000"', f'"{text}"')).min_duration == ns


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</mixed_events>", "", r":8: not valid XML: mismatched tag"),
        (".05", "wide", r":2: <epsilon> must be a positive number"),
        (">4<", ">4.5<", r":2: .* whole number"),
        ('"DBSCAN"', '"GMEANS"', r":2: .* only DBSCAN"),
        ('"/"', '"%"', r":5: <mixed_events> operation"),
        ("<event_type>42000050</event_type>", "", r":4: <single_event> needs <event_type>"),
        ("42000059", "cycles", r":6: <event_type_b> must be an event type"),
        ('"1000"', '"soon"', r":1: .* duration_filter"),
        ('"yes"', '"maybe"', r":4: .* apply_log"),
        ("clustering_parameters", "other", r":1: .* names no feature"),
        ("clustering_definition", "config", r":1: <config> is not a ClusteringSuite definition"),
    ],
)
def test_errors_name_the_file_line_and_cause(xml, old, new, message):
    with pytest.raises(InputError, match="cluster.xml" + message):
        stage_inputs(ClusteringSettings(xml=xml(old, new)))


def test_the_stage_key_follows_the_content(xml, tmp_path):
    assert stage_inputs(ClusteringSettings(xml=xml())) != stage_inputs(ClusteringSettings(xml=xml(".05", ".06")))
    with pytest.raises(InputError, match=r"absent\.xml: No such file"):
        stage_inputs(ClusteringSettings(xml=tmp_path / "absent.xml"))
