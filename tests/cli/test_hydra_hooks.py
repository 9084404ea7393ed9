"""The private members of Hydra that we call or override. A new Hydra release may change them."""

import inspect
import pickle

import pytest
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode

from densefeed.cli.config_loader import CommandLineLoader, command_line_loader


@pytest.mark.parametrize(
    "name",
    [
        "_load_configuration_impl",
        "_parse_overrides_and_create_caching_repo",
        "_compose_config_from_defaults_list",
        "_apply_overrides_to_config",
    ],
)
def test_hydra_still_loads_a_config_through(name):
    assert f".{name}(" in inspect.getsource(ConfigLoaderImpl)


def test_the_loader_reaches_a_launchers_worker_and_records_overrides_as_typed():
    with command_line_loader():
        app = Hydra.create_main_hydra2("test", create_config_search_path("pkg://densefeed.conf"))
    GlobalHydra.instance().clear()
    loader = pickle.loads(pickle.dumps(app.config_loader))
    assert isinstance(loader, CommandLineLoader)
    config = loader.load_configuration("cli", ["aug.blur.p=0.5"], RunMode.RUN)
    assert (config.aug.blur.p, config.seed) == (0.5, 0)
    assert config.hydra.overrides.task == ["aug.blur.p=0.5"]
