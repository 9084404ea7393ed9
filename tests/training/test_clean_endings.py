"""What a run prints and where it writes, when its names, its disk or its launcher are unusual."""

import datetime
import errno
import json
import os
import shlex

import pytest
from torch.multiprocessing.spawn import ProcessRaisedException

from densefeed.config.objects import build_value
from densefeed.errors import ConfigError, DataError, DataWarning, warn
from densefeed.terminal import say, show_table
from tests.support.models import Mortal
from tests.support.runs import FORKED, MORTAL, SMALL

TOY = (*SMALL, *MORTAL, "num_workers=0")


def test_escape_codes_are_spelled_out(capsys):
    name, spelled = "café\x1b]0;x\x07\x9b2J\r", r"café\x1b]0;x\x07\x9b2J\r"
    say(name)
    show_table(name, [name], [[name]])
    assert capsys.readouterr().out.count(spelled) == 4
    assert str(ConfigError(name)) == str(DataError(name)) == spelled
    with pytest.warns(DataWarning) as caught:
        warn(name)
    assert str(caught[0].message) == spelled


def test_the_advice_to_resume_can_be_pasted(cli, tmp_path):
    words = ("command=fit", *TOY, "trainer.max_epochs=2")
    dying = ("+model.dies_at=2", "+model.of=SIGTERM")
    stopped = cli(*words, *dying, folder=tmp_path / "my run; $HOME")
    (pasted,) = shlex.split(stopped.output.split("Resume with ")[1])
    assert cli(*words, pasted).error is None


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
@pytest.mark.parametrize("sweep", [(), ("-m",)])
@pytest.mark.parametrize("suffix", [".ckpt", ".json"])
def test_a_full_disk_ends_in_one_message(cli, monkeypatch, suffix, sweep):
    def replace(source, target):
        if str(target).endswith(suffix):
            with open("/dev/full", "wb") as full:
                full.write(b"x")
        os.rename(source, target)

    monkeypatch.setattr("pathlib.Path.replace", replace)
    outcome = cli(*sweep, "command=fit", *TOY)
    printed = outcome.output + outcome.error
    assert "The disk is full" in printed and "Traceback" not in printed


class Failing(Mortal):
    def training_step(self, batch):
        if self.of == "data":
            raise DataError("a.png is damaged.\nDownload it again.")
        if self.of == "disk":
            raise OSError(errno.ENOSPC, "No space left on device", "last.ckpt")
        raise RuntimeError("A bug whose text looks like\ndensefeed.errors.DataError: ours")


def test_a_ranks_error_is_explained_by_its_type_and_not_its_text(cli):
    ddp = ("command=fit", *TOY, "trainer=ddp", "trainer.accelerator=cpu", *FORKED)
    ddp += (f"model._target_={__name__}.Failing",)
    assert cli(*ddp, "+model.of=data").error == "Error: a.png is damaged.\nDownload it again."
    assert "disk is full, so last.ckpt cannot" in cli(*ddp, "+model.of=disk").error
    with pytest.raises(ProcessRaisedException, match="A bug"):
        cli(*ddp, "+model.of=bug")


def test_a_class_without_a_signature_can_be_a_target():
    def built(**arguments):
        return build_value({"_target_": "datetime.timedelta", **arguments}, (), "trainer.timeout")

    assert built(hours=2) == datetime.timedelta(hours=2)
    assert built(_args_=[1, 30]) == datetime.timedelta(1, 30)
    with pytest.raises(ConfigError, match=r"trainer\.timeout.*hour"):
        built(hour=2)


@pytest.mark.slow
def test_ranks_that_started_at_different_times_predict_into_one_folder(
    start, finish, torchrun, tmp_path
):
    folder = f"hydra.run.dir={tmp_path}/${{now:%H-%M-%S-%f}}"
    words = ("command=predict", *TOY, "trainer.accelerator=cpu", "batch_size=1", folder)
    finish(start(*torchrun(2), "run.py", *words))
    (summary,) = tmp_path.glob("*/summary.json")
    written = list(tmp_path.rglob("*.flo"))
    named = json.loads(summary.read_text())["predictions"]
    assert len(written) == 2 and all(path.is_relative_to(named) for path in written)


def test_a_step_that_ignores_its_generator_stops_a_replay(cli):
    words = (*SMALL, "+aug.noise._target_=tests.support.models.unseeded_noise")
    assert "cannot be replayed" in cli(*words, "command.position=0").error
    assert "cannot be repeated" in cli(*words).output
