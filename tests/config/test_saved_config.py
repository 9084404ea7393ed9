from densefeed.study.saved_config import read_settings, settings_that_follow_repeats

SAVED = r"""
seed: 3
dataset: {fold: 1, name: 'fold ${.fold}', root: '${oc.env:HOME}/${seed}'}
model: {seed: '${seed}', copy: '${model.seed}', lr: '${rate}', loop: '${model.loop}'}
rate: 0.1
odd: ['\\${oc.env:HOME}', '\${seed}', '${${kind}:HOME}', '${', '${absent}']
kind: oc.env
hydra: {overrides: {task: ['+model.seed=${seed}']}}
"""


def test_references_are_resolved_and_no_resolver_is_run(tmp_path):
    (tmp_path / "config.yaml").write_text(SAVED)
    settings = read_settings(tmp_path / "config.yaml")
    assert (settings["model.copy"], settings["model.lr"]) == (3, 0.1)
    assert (settings["dataset.name"], settings["dataset.root"]) == ("fold 1", "${oc.env:HOME}/3")
    assert settings["model.loop"] == "${model.loop}"
    assert settings["odd"] == [r"\${oc.env:HOME}", "${seed}", "${oc.env:HOME}", "${", "${absent}"]
    assert settings["hydra.overrides.task"] == ["+model.seed=${seed}"]


def test_settings_that_depend_on_the_seed_or_the_fold_are_given_as_written(tmp_path):
    (tmp_path / "config.yaml").write_text(SAVED)
    assert settings_that_follow_repeats(tmp_path / "config.yaml") == {
        "dataset.name": "fold ${.fold}",
        "dataset.root": "${oc.env:HOME}/${seed}",
        "model.seed": "${seed}",
        "model.copy": "${model.seed}",
    }
