"""Sizing and scripts, which need no Slurm."""

import shlex
import subprocess

import pytest

import traceprism
from traceprism import InputError, load_settings
from traceprism.batch.scripts import shipped
from traceprism.batch.sizing import size_job
from traceprism.batch.slurm import merge_entry
from traceprism.settings.batch import SiteSettings


def test_a_job_grows_with_the_trace_up_to_the_sites_limits():
    site = SiteSettings(cores_per_node=30, max_nodes=10, max_time="1h")
    shapes = [size_job(10**power, None, site) for power in (6, 11, 12, 14)]
    assert [shape.nodes for shape in shapes] == [1, 1, 4, 10]
    assert [shape.ranks_per_node * shape.threads for shape in shapes] == [2, 12, 28, 28]
    assert shapes[-1].minutes == 60


def test_a_gzip_stream_gets_time_instead_of_nodes():
    packed, plain = size_job(8 * 10**11, 150e6, SiteSettings()), size_job(8 * 10**11, None, SiteSettings())
    assert (packed.ranks, packed.threads) == (1, 8)
    assert plain.nodes > 1
    assert packed.minutes > 5 * plain.minutes


@pytest.mark.parametrize("profile", sorted((shipped("configs") / "sites").iterdir()), ids=lambda path: path.stem)
def test_a_dry_run_with_each_profile_prints_a_script_and_writes_nothing(profile, command, example, tmp_path):
    done = command("submit", example, "-o", tmp_path / "new" / "out", "--site", profile.stem, "--dry-run")
    assert subprocess.run(["bash", "-n"], input=done.stdout, text=True).returncode == 0
    assert done.stdout.startswith("#!/bin/bash\n#SBATCH")
    assert ("--mem" in done.stdout) == load_settings(profile).site.request_memory
    assert not list(tmp_path.iterdir())


def test_the_generic_profile_shows_the_defaults():
    assert load_settings(shipped("configs") / "sites" / "generic.toml").site.model_dump() == SiteSettings().model_dump()


def test_settings_outrank_the_profile_and_reach_the_job(example, tmp_path):
    given = [
        "site.account=1234",
        "run.interface=ib1",
        "clustering.min_duration=1ms",
        "clustering.features=ipc,duration",
    ]
    script = traceprism.submit(example, tmp_path, load_settings(None, given), site="infiniband", dry_run=True)["script"]
    assert "#SBATCH --account=1234\n" in script
    assert "module load openmpi" in script
    words = shlex.split(next(line for line in script.splitlines() if line.strip().startswith("srun --mpi=pmix ")))
    passed = load_settings(None, [words[at + 1] for at, word in enumerate(words) if word == "--set"])
    assert passed.model_dump() == load_settings(None, given).model_dump()


@pytest.mark.parametrize(
    "options",
    [{"after": "1; reboot"}, {"time": "30"}, {"nodes": 0}, {"size": "large"}, {"site": "nowhere"}],
    ids=str,
)
def test_bad_options_are_refused(options, example, tmp_path):
    with pytest.raises(InputError):
        traceprism.submit(example, tmp_path, dry_run=True, **options)


@pytest.mark.parametrize("override", ['site.account="a\\n#SBATCH -N9"', "site.qos=a --exclusive", 'site.options=["x"]'])
def test_a_setting_cannot_add_a_directive(override):
    with pytest.raises(InputError, match=r"site\."):
        load_settings(None, [override])


def test_names_that_slurm_would_misread_are_refused(tmp_path):
    with pytest.raises(InputError, match="control character"):
        traceprism.submit("a\n#PBS -q x\n.prv", tmp_path, after=1, dry_run=True)
    with pytest.raises(InputError, match="cannot write a log"):
        traceprism.submit("a.prv", tmp_path / 'a" -N9' / "out", after=1, dry_run=True)
    with pytest.raises(InputError, match="scrontab entry"):
        traceprism.schedule(tmp_path, tmp_path / "a#b", dry_run=True)


def test_what_would_fail_in_the_job_fails_before_the_queue(example, tmp_path):
    (tmp_path / "notes.prv").write_text("notes\n")
    with pytest.raises(InputError, match="not a Paraver trace"):
        traceprism.submit(tmp_path / "notes.prv", tmp_path / "out", dry_run=True)
    with pytest.raises(InputError, match="did not write"):
        traceprism.submit(example, tmp_path, dry_run=True)


def test_traces_of_one_name_get_separate_folders(tmp_path):
    outputs = traceprism.submit(["a/app.prv", "b/app.prv"], tmp_path, after=1, dry_run=True)["outputs"]
    assert outputs == [str(tmp_path / name) for name in ("a-app.prv", "b-app.prv")]
    with pytest.raises(InputError, match="twice"):
        traceprism.submit(["a/app.prv", "a/app.prv"], tmp_path, after=1, dry_run=True)


def test_an_array_stays_within_the_usual_limit_and_its_jobs_get_the_time_for_their_share(tmp_path):
    one, many = (
        traceprism.submit([f"{number}.prv" for number in range(count)], tmp_path, after=1, dry_run=True)
        for count in (1, 2500)
    )
    assert "#SBATCH --array=0-1000%" in many["script"]
    assert many["minutes"] == 3 * one["minutes"]


def test_an_entry_replaces_only_its_earlier_self(tmp_path):
    def entry(results, at):
        return traceprism.schedule(tmp_path, tmp_path / results, at=at, dry_run=True)["entry"]

    mine = "#SCRON -t 5\n@daily backup.sh\n"
    table = merge_entry(merge_entry(mine, entry("a", "1:00")), entry("b", "2:00")) + mine
    assert merge_entry(table, entry("a", "3:00")) == mine + entry("a", "3:00") + entry("b", "2:00") + mine
    with pytest.raises(InputError, match="scrontab -e"):
        merge_entry(entry("a", "1:00").splitlines()[0] + "\n" + mine, entry("a", "1:00"))
