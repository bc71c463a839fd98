"""Installs and builds what a contender runs on: a launcher, and a driver for it to start."""

import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import ComparisonError

ROOT = Path(__file__).resolve().parents[2]
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
OUTPUT = TARGET / "compare"


Launcher = Callable[[int, bool], list[str]]
"""Starts so many unbound ranks of the command that follows, which may be crowded on the cores."""


def no_launcher(ranks: int, is_crowded: bool) -> list[str]:
    """For a driver that starts its own processes."""
    return []


def mpirun(prefix: Path) -> Launcher:
    def launcher(ranks: int, is_crowded: bool) -> list[str]:
        # With fewer slots than ranks Open MPI yields, which it should only when they are crowded.
        slots = ["-H", f"localhost:{2 if is_crowded else ranks}", "--oversubscribe"]
        return [f"{prefix}/bin/mpirun", "-n", str(ranks), *slots, "--bind-to", "none"]

    return launcher


def mpiexec(prefix: Path) -> Launcher:
    return lambda ranks, is_crowded: [f"{prefix}/bin/mpiexec", "-n", str(ranks)]


@dataclass(frozen=True)
class Stack:
    launcher: Launcher
    driver: list[str]
    versions: dict[str, str]
    environment: dict[str, str] = field(default_factory=dict)


def output_of(*command: str | Path) -> str:
    try:
        return subprocess.run(
            command, cwd=ROOT, check=True, stdout=subprocess.PIPE, text=True
        ).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise ComparisonError(f"cannot run {command[0]}: {error}") from error


def conda_env(name: str, *specs: str) -> Path:
    print(f"Preparing {' '.join(specs)} from conda-forge", file=sys.stderr)
    script = '. tests/steps/common.sh && conda_env "$@"'
    return Path(output_of("bash", "-c", script, "bash", name, *specs))


def conda_versions(prefix: Path, *packages: str) -> dict[str, str]:
    records = (json.loads(path.read_text()) for path in prefix.glob("conda-meta/*.json"))
    installed = {record["name"]: record["version"] for record in records}
    return {package: installed[package] for package in packages}


STRICT = ("-O2", "-Wall", "-Wextra", "-Werror")
C = ("cc", "-std=c11")
# The sources are C, where a struct's unnamed fields are zero without a warning.
CPP = ("c++", "-std=c++20", "-x", "c++", "-Wno-missing-field-initializers")


def compile_driver(
    name: str, include: Path, libraries: Path, *flags: str, compiler: tuple[str, ...] = C
) -> list[str]:
    """Every library gets the same compiler and flags, and is linked dynamically."""
    OUTPUT.mkdir(parents=True, exist_ok=True)
    program = OUTPUT / f"driver-{name}"
    sources = sorted(ROOT.glob("bench/driver/*.c"))
    options = [*STRICT, f"-I{include}"]
    linking = [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    output_of(*compiler, *options, *sources, "-o", program, *linking, *flags)
    return [str(program)]


def mpi_driver(name: str, prefix: Path, headers_of: Path | None = None) -> list[str]:
    include = (headers_of or prefix) / "include"
    return compile_driver(name, include, prefix / "lib", "-DWITH_MPI", "-lmpi")


@dataclass(frozen=True)
class Stacks:
    """Each is prepared on first use."""

    profile: str
    """Cargo's profile for spinwire."""

    def build(self, *packages: str) -> tuple[Path, str]:
        """Gives the directory of the results, and spinwire's version."""
        # Fewer packages get other features of the same dependencies, so tests would build twice.
        wanted = () if self.profile == "dev" else ("spinwire-cli", "spinwire-c", *packages)
        chosen = (f"--package={package}" for package in wanted)
        output_of("cargo", "build", "--profile", self.profile, *chosen)
        built = TARGET / ("debug" if self.profile == "dev" else self.profile)
        version = output_of(built / "spinwire", "--version").split()[-1]
        if (ROOT / ".git").exists():
            version += "+" + output_of("git", "describe", "--always", "--dirty")
        if self.profile != "release":
            version += f" ({self.profile} build)"
        return built, version

    @functools.cached_property
    def spinwire(self) -> Stack:
        return self.over_c_api("spinwire")

    @functools.cached_property
    def loans(self) -> Stack:
        return self.over_c_api("loans", "-DWITH_LOANS")

    def over_c_api(self, name: str, *flags: str) -> Stack:
        built, version = self.build()
        command = [f"{built}/spinwire", "run", "--no-bind"]
        return Stack(
            launcher=lambda ranks, is_crowded: [*command, "-n", str(ranks), "--"],
            driver=compile_driver(name, ROOT / "bindings-c/include", built, *flags, "-lspinwire"),
            versions={"spinwire": version},
        )

    @functools.cached_property
    def iceoryx2(self) -> Stack:
        crate, target = ROOT / "bench/iceoryx2", OUTPUT / "iceoryx2"
        manifest = f"--manifest-path={crate}/Cargo.toml"
        output_of("cargo", "build", "--release", "--locked", manifest, f"--target-dir={target}")
        flags = ("-DWITH_ICEORYX2", "-DWITH_LOANS", "-liceoryx2_calls")
        version = output_of("cargo", "pkgid", manifest, "iceoryx2").split("@")[-1]
        driver = compile_driver("iceoryx2", crate, target / "release", *flags)
        return Stack(no_launcher, driver, {"iceoryx2": version})

    @functools.cached_property
    def bare(self) -> Stack:
        return Stack(no_launcher, compile_driver("bare", OUTPUT, OUTPUT, "-DWITH_NO_LIBRARY"), {})

    @functools.cached_property
    def spinwire_cpp(self) -> Stack:
        build = OUTPUT / f"cmake-{self.profile}"
        cargo = (
            f"-DSPINWIRE_CARGO_PROFILE={self.profile}",
            f"-DSPINWIRE_CARGO_TARGET_DIR={TARGET}",
        )
        output_of("cmake", "-S", ROOT, "-B", build, *cargo)
        output_of("cmake", "--build", build, "--target", "spinwire_cpp")
        include = ROOT / "bindings-cpp/include"
        driver = compile_driver("spinwire-cpp", include, build, "-lspinwire-cpp", compiler=CPP)
        return replace(self.spinwire, driver=driver)

    @functools.cached_property
    def open_mpi_prefix(self) -> Path:
        return conda_env("compare-openmpi", "openmpi=5.0.11", "ucx=1.22.0")

    @functools.cached_property
    def open_mpi(self) -> Stack:
        prefix = self.open_mpi_prefix
        return Stack(
            launcher=mpirun(prefix),
            driver=mpi_driver("openmpi", prefix),
            versions=conda_versions(prefix, "openmpi", "ucx", "libfabric"),
            # Everyone is root in the namespace of a run.
            environment={"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"},
        )

    def with_provider(self, mpi: Stack) -> Stack:
        built, version = self.build("spinwire-provider")
        return replace(
            mpi,
            versions=mpi.versions | {"spinwire": version},
            environment=mpi.environment | {"FI_PROVIDER_PATH": str(built)},
        )

    @functools.cached_property
    def open_mpi_with_bare_provider(self) -> Stack:
        # conda-forge's libfabric has no headers.
        output_of("bash", "-c", ". tests/steps/common.sh && apt_install libfabric-dev")
        home = OUTPUT / "bare-provider"
        home.mkdir(parents=True, exist_ok=True)
        options = (*STRICT, "-shared", "-fPIC", "-o", home / "libbare-fi.so")
        libfabric = self.open_mpi_prefix / "lib/libfabric.so.1"
        output_of(*C, *options, "bench/provider/bare.c", libfabric)
        environment = self.open_mpi.environment | {"FI_PROVIDER_PATH": str(home)}
        return replace(self.open_mpi, environment=environment)

    @functools.cached_property
    def python(self) -> Path:
        """One interpreter for every Python contender."""
        specs = ("python=3.13", "pip", "maturin", "numpy", "pyzmq", "mpi4py")
        return conda_env("compare-python", *specs, "openmpi=5.0.11", "ucx=1.22.0")

    def python_stack(self, library: str, launcher: Launcher, environment: dict[str, str]) -> Stack:
        driver = [f"{self.python}/bin/python", f"{ROOT}/bench/driver/driver.py", library]
        versions = conda_versions(self.python, "python", "pyzmq", "mpi4py", "openmpi", "ucx")
        placement = {"DRIVER_PLACEMENT_LIBRARY": str(self.placement_library)}
        return Stack(launcher, driver, versions, environment | placement)

    @functools.cached_property
    def placement_library(self) -> Path:
        OUTPUT.mkdir(parents=True, exist_ok=True)
        library = OUTPUT / "libplacement.so"
        output_of(*C, "-O2", "-shared", "-fPIC", "bench/driver/placement.c", "-o", library)
        return library

    @functools.cached_property
    def spinwire_python(self) -> Stack:
        site = OUTPUT / f"python-{self.profile}"
        pip = (f"{self.python}/bin/python", "-m", "pip", "install", "-q", "--no-build-isolation")
        options = ("--upgrade", f"--target={site}", f"-Cbuild-args=--profile={self.profile}")
        output_of("env", f"PATH={self.python}/bin:{os.environ['PATH']}", *pip, *options, ROOT)
        stack = self.python_stack("spinwire", self.spinwire.launcher, {"PYTHONPATH": str(site)})
        return replace(stack, versions=stack.versions | self.spinwire.versions)

    def torch_stack(self, backend: str, environment: dict[str, str]) -> Stack:
        prefix = conda_env("torch", "python=3.11", "pytorch-cpu=2.13.0", "numpy")
        driver = [f"{prefix}/bin/python", "-B", f"{ROOT}/bench/driver/with_torch.py", backend]
        # One thread each is what torchrun sets.
        usual = {"DRIVER_PLACEMENT_LIBRARY": str(self.placement_library), "OMP_NUM_THREADS": "1"}
        return Stack(no_launcher, driver, conda_versions(prefix, "pytorch"), environment | usual)

    @functools.cached_property
    def spinwire_torch(self) -> Stack:
        stack = self.torch_stack("spinwire", self.spinwire_python.environment)
        return replace(stack, versions=stack.versions | self.spinwire.versions)

    @functools.cached_property
    def mpi4py(self) -> Stack:
        # PMIx's shared-memory store sometimes crashes under Python. It serves only start-up.
        environment = self.open_mpi.environment | {"PMIX_MCA_gds": "hash"}
        return self.python_stack("mpi4py", mpirun(self.python), environment)

    @functools.cached_property
    def spinwire_under_mpirun(self) -> Stack:
        versions = self.open_mpi.versions | self.spinwire.versions
        return replace(self.open_mpi, driver=self.spinwire.driver, versions=versions)

    @functools.cached_property
    def mpich_prefix(self) -> Path:
        return conda_env("compare-mpich", "mpich=5.0.2", "libfabric=2.6.0")

    @functools.cached_property
    def mpich(self) -> Stack:
        prefix = self.mpich_prefix
        return Stack(
            launcher=mpiexec(prefix),
            driver=mpi_driver("mpich", prefix),
            versions=conda_versions(prefix, "mpich", "libfabric"),
        )

    @functools.cached_property
    def intel_mpi(self) -> Stack:
        prefix = conda_env("intel-mpi", "impi_rt=2021.17.0")
        return Stack(
            launcher=mpiexec(prefix),
            # Its package has no headers, and it has the binary interface of MPICH.
            driver=mpi_driver("intel-mpi", prefix, headers_of=self.mpich_prefix),
            versions=conda_versions(prefix, "impi_rt"),
            environment={"I_MPI_ROOT": str(prefix), "LD_LIBRARY_PATH": f"{prefix}/lib"},
        )
