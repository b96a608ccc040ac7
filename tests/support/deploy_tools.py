"""Runs docker-compose, helm and promtool, installing each in the project's cache if it is not on PATH."""

import fcntl
import shutil
import subprocess
from functools import cache
from pathlib import Path

from tests.support.servers import CACHE, find_executable

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "helm" / "afterward"


def _install_from_conda_forge(directory):
    micromamba = find_executable("micromamba", "it, or else docker-compose and helm")
    packages = ["docker-compose", "kubernetes-helm"]
    subprocess.run([micromamba, "create", "-qy", "-p", directory, "-c", "conda-forge", *packages], check=True)


def _install_from_debian(directory):
    """Unpack Debian's Prometheus in `directory`, since conda-forge's lacks promtool.

    Installing the package would start a server.
    """
    (directory / "lists" / "partial").mkdir(parents=True, exist_ok=True)
    # Private package lists and cache, so that apt-get needs no root.
    apt_options = ["-o", f"Dir::State::Lists={directory / 'lists'}", "-o", f"Dir::Cache={directory}"]
    for arguments in (["update"], ["download", "prometheus"]):
        subprocess.run(
            [find_executable("apt-get", "promtool"), "-qq", *apt_options, *arguments],
            cwd=directory,
            check=True,
        )
    subprocess.run(["dpkg", "-x", next(directory.glob("*.deb")), directory], check=True)


_INSTALL_SOURCES = {
    "docker-compose": ("conda-tools", "bin", _install_from_conda_forge),
    "helm": ("conda-tools", "bin", _install_from_conda_forge),
    "promtool": ("prometheus", "usr/bin", _install_from_debian),
}


@cache
def _find_or_install_tool(name):
    """Return the path of the executable `name`, installing it if necessary."""
    if executable := shutil.which(name):
        return executable
    directory, bin_directory, install = _INSTALL_SOURCES[name]
    CACHE.mkdir(exist_ok=True)
    with (CACHE / f"{directory}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (path := CACHE / directory / bin_directory / name).exists():
            install(CACHE / directory)
    return path


def run_tool(name, *arguments, succeeds=True, **options):
    """Run the tool `name` and return its stdout. With `succeeds=False`, expect failure and return stderr."""
    result = subprocess.run(
        [_find_or_install_tool(name), *arguments], cwd=ROOT, capture_output=True, text=True, **options
    )
    assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
    return result.stdout if succeeds else result.stderr
