"""Buckets, on a real S3 server. Every test has dummy keys and a loopback endpoint."""

import os
import pickle
import shutil
import sys
import threading
import traceback
import zipfile

import numpy as np
import pytest
import pytorch_lightning
import torch

import densefeed
from densefeed import ConfigError, DataError, OutageError
from densefeed import datamodules as D
from densefeed.storage import connection, obstore_setup
from densefeed.storage.locations import store_at
from densefeed.storage.tree import Tree
from densefeed.study import job_inputs
from tests.support import trees
from tests.support.packing import TASKS, contents, data, epoch, folder_of, pack
from tests.support.s3_server import KEY, SECRET, S3Server
from tests.support.toy import QUIET


@pytest.fixture(scope="module", autouse=True)
def unstarted(tmp_path_factory):
    with (server := S3Server(tmp_path_factory.mktemp("weed"))).environment():
        yield server


@pytest.fixture(scope="module")
def server(unstarted):
    if not shutil.which("weed"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("SeaweedFS's weed is not on PATH")
    with unstarted.running():
        yield unstarted


@pytest.fixture(scope="module", params=TASKS)
def uploaded(request, server):
    """A task, its folder, and that folder's copy in the bucket."""
    task = request.param
    return task, folder_of(task), server.upload(folder_of(task), f"sets/{task}")


@pytest.fixture(scope="module")
def many(server, tmp_path_factory):
    """FlyingChairs with 1,020 files in one folder, which take two pages to list."""
    pairs = [
        (np.full((2, 2, 3), n % 256, "u1"),) * 2 + (trees.constant_flow(n, 0, (2, 2)),)
        for n in range(340)
    ]
    folder = trees.chairs(tmp_path_factory.mktemp("chairs"), pairs=pairs)
    return folder, server.upload(folder, "many")


@pytest.fixture
def requests(monkeypatch):
    """The name in each request that this process makes."""
    names, ask = [], connection.Connection.ask

    def noted(self, name, request):
        names.append(name)
        return ask(self, name, request)

    monkeypatch.setattr(connection.Connection, "ask", noted)
    return names


def chairs(root, **settings):
    return D.FlyingChairsDataModule(root=root, mode="train_noval", batch_size=10, **settings)


@pytest.mark.parametrize("workers", ["thread", "process"])
def test_a_bucket_gives_the_folders_batches(uploaded, workers):
    task, folder, url = uploaded
    assert epoch(data(task, url, worker_type=workers, num_workers=1)) == epoch(data(task, folder))


def test_the_datas_digest_is_that_of_the_folder(uploaded):
    task, *roots = uploaded
    digests = job_inputs.file_digests({})
    local, remote = (job_inputs.data_digests(data(task, root), "fit", digests) for root in roots)
    assert remote["data/train"].value == local["data/train"].value


class Recorder(pytorch_lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def training_step(self, batch):
        self.seen.append(contents(batch))
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


@pytest.mark.filterwarnings("ignore:You passed in a `val_dataloader`")
def test_a_checkpoint_resumes_from_a_folder_in_a_zip_a_tar_and_a_bucket(uploaded, tmp_path):
    task, folder, url = uploaded

    def train(root, steps, start=None):
        trainer = pytorch_lightning.Trainer(max_steps=steps, **QUIET)
        trainer.fit(model := Recorder(), datamodule=data(task, root), ckpt_path=start)
        trainer.save_checkpoint(tmp_path / f"{steps}.ckpt")
        return model.seen

    seen = train(folder, 1)
    archives = [pack(folder, tmp_path / name, "download") for name in ("a.zip", "a.tar")]
    for root, start, end in zip([*archives, url, folder], (1, 2, 3, 7), (2, 3, 7, 8), strict=True):
        seen += train(root, end, tmp_path / f"{start}.ckpt")
    assert len(seen) == 8
    assert seen == train(folder, 8)


def test_an_epoch_outlasts_a_killed_server(server, many, monkeypatch):
    folder, url = many
    failed, explained = threading.Event(), connection.Connection._explained
    loader = iter(chairs(url, num_workers=1).train_dataloader())
    seen = [contents(next(loader)) for _ in range(3)]
    monkeypatch.setattr(
        connection.Connection, "_explained", lambda *given: failed.set() or explained(*given)
    )

    def restart():
        failed.wait(60)
        server.start()

    server.kill()
    (restarting := threading.Thread(target=restart)).start()
    try:
        seen += map(contents, loader)
    finally:
        restarting.join()
        server.wait()
    assert failed.is_set()
    assert len(seen) == 34
    assert seen == epoch(chairs(folder))


def test_retries_end_and_the_cache_is_not_served_unchecked(server, tmp_path, monkeypatch):
    url = server.upload(trees.chairs(tmp_path, 10), "ending")
    epoch(dm := chairs(url, cache="memory"))
    monkeypatch.setattr(connection, "_PATIENCE", 0.2)
    monkeypatch.setattr(connection, "_ROUND", 0.1)
    monkeypatch.setenv("AWS_ENDPOINT_URL", S3Server(tmp_path).endpoint)  # ours, and not started
    dm.listing.store.volume._connection._client = None
    with pytest.raises(OutageError, match=r"s3://data/ending.* no answer.* also when asked again"):
        epoch(dm)


@pytest.mark.parametrize("workers", ["thread", "process"])
@pytest.mark.parametrize("cache", ["memory", "disk"])
def test_the_second_epoch_reads_only_what_changed(cache, workers, server, requests, tmp_path):
    folder = trees.chairs(tmp_path / "chairs", 10)
    url = server.upload(folder, prefix := f"{cache}-{workers}")
    ours = chairs(url, cache=cache, cache_dir=tmp_path / "cache", worker_type=workers)
    plain = chairs(folder)
    assert epoch(ours) == epoch(plain)
    changed = trees.save(folder / "data/00003_flow.flo", trees.constant_flow(7, 7))  # of that size
    server.upload(changed, f"{prefix}/data/{changed.name}")
    requests.clear()
    assert epoch(ours) == epoch(plain)
    if workers == "thread":  # the requests of other processes are not noted
        read = [name for name in requests if name.endswith((".flo", ".ppm"))]
        assert read == [f"{url}/data/{changed.name}"]


def test_reads_overlap_with_one_worker(many, monkeypatch):
    together, ask = threading.Barrier(10, timeout=60), connection.Connection.ask

    def meeting(self, name, request):
        return ask(self, name, lambda client: (together.wait(), request(client))[1])

    (dm := chairs(many[1], num_workers=1, subset=10)).setup("fit")
    monkeypatch.setattr(connection.Connection, "ask", meeting)
    assert len(epoch(dm)) == 1


def test_many_scenes_take_few_requests_to_list(server, requests, tmp_path):
    for scene in range(30):
        trees.save(tmp_path / f"{scene}/left/0.txt", "")
    ours, theirs = Tree(store_at(server.upload(tmp_path, "scenes"))), Tree(tmp_path)
    assert ours.below("", r"\.txt") == theirs.below("", r"\.txt")
    assert len(requests) < 12


def test_odd_keys_ranges_and_absent_objects(server, tmp_path):
    names = ["a b.txt", "a+b.txt", "50%.txt", "a%20b.txt", "[1]#?.txt", "größe.txt"]
    for name in names:
        trees.save(tmp_path / "in [it]" / name, name)
    store = pickle.loads(pickle.dumps(store_at(server.upload(tmp_path, "odd ü") + "/")))
    assert list(store.folders("")) == ["in [it]"]
    store = store.at("in [it]")
    assert sorted(store.names("")) == sorted(names)
    assert [store.read(name).decode() for name in names] == names
    ranges = {(1, 2): b" b", (4, None): b"txt", (4, 99): b"txt", (7, 1): b"", (0, 0): b""}
    assert {span: store.read("a b.txt", *span) for span in ranges} == ranges
    assert store.stamp("absent") is None
    with pytest.raises(DataError, match=r"s3://data/odd ü/in \[it\]/absent is missing"):
        store.read("absent")


@pytest.mark.parametrize("name", ["a.zip", "a.tar"])
def test_an_archive_is_read_in_a_bucket_and_on_the_web(name, server, tmp_path):
    archive = pack(folder := folder_of("flow"), tmp_path / name, "top", zipfile.ZIP_DEFLATED)
    url = server.upload(archive, f"packed/{name}")
    web = f"http://127.0.0.1:{server.ports['filer.port']}/buckets/data/packed/{name}"
    dm = data("flow", url)
    assert epoch(dm) == epoch(data("flow", web)) == epoch(data("flow", folder))
    server.upload(pack(folder, archive, "another top"), f"packed/{name}")
    with pytest.raises(DataError, match="has changed since it was opened"):
        epoch(dm)


def test_a_manifest_is_found_in_a_bucket_or_an_archive(server, tmp_path):
    folder = trees.masks_folder(tmp_path / "set", [trees.blocks([0, 1])] * 2)
    rows = "image,label\nimages/0.png,masks/0.png\n{}images/1.png,masks/1.png\n"
    table = trees.save(folder / "pairs.csv", rows.format(""))
    trees.save(folder / "whole.csv", rows.format("s3://data/listed/"))
    url, archive = server.upload(folder, "listed"), pack(folder, tmp_path / "a.zip")

    def read(manifest, root=None):
        settings = {"classes": ["a", "b"], "mode": "train_noval", "batch_size": 2}
        return epoch(D.SegmentationFolderDataModule(manifest=manifest, root=root, **settings))

    places = [(f"{url}/whole.csv",), ("pairs.csv", url), (table, url), (archive / "pairs.csv",)]
    assert [read(*place) for place in places] == [read(table)] * 4


@pytest.mark.parametrize("export", ["LabelMe", "Roboflow_coco", "Roboflow_yolo", "CVAT_masks"])
def test_real_exports_read_the_same_from_a_zip_and_a_bucket(export, server, real_data, tmp_path):
    def read(root):
        dm = D.SegmentationFolderDataModule(root=root, mode="val_notrain", batch_size=2)
        return dm.class_names, dm.ids("val"), contents(next(iter(dm.val_dataloader())))

    folder = real_data / "exports" / export
    archive = pack(folder, tmp_path / "a.zip", export)
    assert read(archive) == read(server.upload(folder, export)) == read(folder)


def test_a_profile_gives_keys_and_endpoint(server, many, tmp_path, monkeypatch):
    keys = f"aws_access_key_id = {KEY}\naws_secret_access_key = {SECRET}"
    profile = f"[profile lab]\n{keys}\nregion = us-east-1\nendpoint_url = {server.endpoint}\n"
    monkeypatch.setenv("AWS_CONFIG_FILE", str(trees.save(tmp_path / "config", profile)))
    monkeypatch.setenv("AWS_PROFILE", "lab")
    for name in ("ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "REGION", "ENDPOINT_URL"):
        monkeypatch.delenv(f"AWS_{name}")
    settings = obstore_setup.aws_settings()  # known to be this server's before any request is made
    assert settings["endpoint"] == server.endpoint
    assert settings["credential_provider"]()["access_key_id"] == KEY
    assert list(store_at(many[1]).folders("")) == ["data"]


def test_wrong_keys_and_places_are_explained_without_the_keys(server, many, monkeypatch):
    with pytest.raises(DataError, match=r"s3://data/mony, which is not a folder"):
        chairs("s3://data/mony").setup()
    with pytest.raises(DataError, match=r"s3://date/many.*404 NoSuchBucket"):
        chairs("s3://date/many").setup()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    with pytest.raises(DataError, match=r"403 SignatureDoesNotMatch.*credentials") as caught:
        chairs(many[1]).setup()
    told = "".join(traceback.format_exception(caught.value))
    assert KEY not in told and "mistyped" not in told


def test_the_commands_run_and_save_no_credentials(server, cli, tmp_path):
    url = server.upload(trees.sintel(tmp_path / "sintel"), "commands/Sintel")
    for command in ("inspect", "check"):
        words = ("dataset=sintel", "dataset.root=s3://data/commands", "batch_size=2")
        outcome = cli(f"command={command}", *words)
        assert outcome.error is None, outcome.output
        saved = b"".join(path.read_bytes() for path in outcome.folder.rglob("*") if path.is_file())
        saved += outcome.output.encode()
        assert KEY.encode() not in saved and SECRET.encode() not in saved
    (dm := D.SintelDataModule(root=url)).setup()
    assert SECRET.encode() not in pickle.dumps(dm)


@pytest.mark.parametrize(
    "root",
    [
        f"s3://{KEY}:{SECRET}@data/a",
        f"[a.zip,s3://{KEY}:{SECRET}@data/a]",
        f"{{endpoint}}/a.zip?X-Amz-Credential={KEY}",
    ],
)
def test_credentials_in_a_url_are_refused_before_anything_is_saved(root, unstarted, cli):
    root = root.format(endpoint=unstarted.endpoint)
    outcome = cli("dataset=sintel", f"dataset.root={root}")
    assert "Give the plain URL" in outcome.error
    assert KEY not in outcome.error + outcome.output
    assert not list(outcome.folder.iterdir())
    with pytest.raises(ConfigError, match="Give the plain URL"):
        D.SintelDataModule(root=root)


def test_predictions_are_scored_in_a_bucket_and_not_written_there(server, cli, tmp_path):
    root = trees.sintel(tmp_path / "sintel")
    dm = D.SintelDataModule(root=root, mode="val_notrain", batch_size=6)
    batch = next(iter(dm.val_dataloader()))
    with pytest.raises(ConfigError, match="cannot be written to s3://data"):
        dm.write_predictions(batch, batch["flow"], "s3://data/found")
    dm.write_predictions(batch, batch["flow"] + 1, tmp_path / "found")
    words = ("command=score", "dataset=sintel", "mode=val_notrain")
    places = {"dataset.root": root, "prediction_dir": tmp_path / "found"}
    local = cli(*words, *(f"{name}={path}" for name, path in places.items()))
    remote = cli(*words, *(f"{n}={server.upload(p, f'score/{p.name}')}" for n, p in places.items()))
    assert remote.summary["metrics"] == local.summary["metrics"] != {}


def test_a_missing_library_and_an_unknown_scheme_give_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(ConfigError, match=r"needs obstore.*pip install .*buckets"):
        densefeed.load("dataset=sintel", "dataset.root=s3://data/a").setup()
    with pytest.raises(ConfigError, match="hdfs:// is not a kind of URL"):
        store_at("hdfs://127.0.0.1/a")
