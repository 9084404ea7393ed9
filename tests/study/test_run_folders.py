"""A finished result is never replaced by a failure, or by another job's."""

import json

import pytest

from tests.support.runs import MORTAL, SMALL, contents, weights

FIT = ("command=fit", *SMALL, *MORTAL)


@pytest.mark.slow
def test_other_commands_write_beside_a_finished_run(cli):
    folder = cli(*FIT).folder
    before, checkpoint = contents(folder), f"ckpt_path={folder}/checkpoints/last.ckpt"
    for seed in (0, 1):
        validated = cli(*FIT, "command=validate", checkpoint, f"seed={seed}", folder=folder)
        assert f"writes to {folder / f'validate-{seed + 1}'}" in validated.output
        assert "metric" in json.loads((folder / f"validate-{seed + 1}/summary.json").read_text())
    assert cli(*SMALL, "aug=heavy", folder=folder).error is None
    assert cli("dataset=sintel", folder=folder).error
    assert "holds an earlier run" in cli(*FIT, "seed=1", folder=folder).error
    foreign = f"ckpt_path={cli(*FIT, 'aug=basic').summary['checkpoint']}"
    assert "holds an earlier run" in cli(*FIT, foreign, folder=folder).error
    assert before.items() <= contents(folder).items()


def test_the_same_run_replaces_its_result_only_by_ending_well(cli, monkeypatch):
    folder = cli(*SMALL).folder
    assert cli(*reversed(SMALL), folder=folder).summary["overrides"] == list(reversed(SMALL))
    monkeypatch.setattr("densefeed.commands.inspect.measure", None)
    with pytest.raises(TypeError):
        cli(*SMALL, folder=folder)
    assert json.loads((folder / "summary.json").read_text())["status"] == "ok"
    assert json.loads((folder / "failure.json").read_text())["status"] == "failed"


@pytest.mark.slow
def test_a_finished_run_stays_until_its_continuation_has_finished(cli, whole_run):
    first = cli(*FIT)
    folder, summary, trained = first.folder, first.summary, weights(first.folder)
    longer = (*FIT, "trainer.max_epochs=3")
    dying = (f"ckpt_path={summary['checkpoint']}", "+model.dies_at=6", "+model.of=SIGINT")
    cut = cli(*longer, *dying, folder=folder)
    assert cut.error == 130 and cut.summary == summary and weights(folder).equal(trained)
    resume = cut.output.split("Resume with ")[1].splitlines()[0]
    assert cli(*longer, resume, folder=folder).summary["checkpoint"] == summary["checkpoint"]
    assert weights(folder).equal(weights(whole_run(*longer).folder))
    assert "max_epochs: 3" in (folder / ".hydra/config.yaml").read_text()
    assert not (folder / "failure.json").exists()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a::b", "reads :: as a chain"), ("${x}", "cannot write to a path"), ("file/a", "be made")],
)
def test_a_folder_that_cannot_be_used_gets_a_message(cli, tmp_path, name, expected):
    (tmp_path / "file").touch()
    assert expected in cli(*FIT, folder=tmp_path / name).error


def test_a_folder_may_be_named_after_settings(cli, tmp_path):
    cli(*SMALL, "seed=4", folder=tmp_path / "${seed}-${hydra:job.name}-${now:%%}")
    assert (tmp_path / "4-densefeed-%/summary.json").exists()
