"""The build backend: maturin's, plus the libfabric provider, with wheels tagged as manylinux."""

import argparse
import json
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import maturin
from maturin import (
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


PROVIDER = Path("bindings-python/python/spinwire/lib/libspinwire-fi.so")


def stage_provider(arguments: list[str]) -> None:
    """Builds the provider as maturin will build the module, and puts it into the package."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--profile", default="release")
    parser.add_argument("--target")
    chosen = vars(parser.parse_known_args(arguments)[0])
    options = [f"--{name}={value}" for name, value in chosen.items() if value]
    build = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *options]
    messages = subprocess.check_output([*build, "-p", "spinwire-provider"], text=True)
    files = (
        file for line in messages.splitlines() for file in json.loads(line).get("filenames", [])
    )
    PROVIDER.parent.mkdir(exist_ok=True)
    shutil.copy(next(file for file in files if file.endswith("libspinwire_provider.so")), PROVIDER)


def build_wheel(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    arguments = maturin.get_maturin_pep517_args(config_settings)
    stage_provider(arguments)
    # With no value, it picks the oldest manylinux that the module satisfies.
    settings = {"maturin.build-args": [*arguments, "--compatibility"]}
    return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))


def build_editable(
    wheel_directory: str,
    config_settings: Mapping[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    stage_provider(maturin.get_maturin_pep517_args(config_settings))
    return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))
