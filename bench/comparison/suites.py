"""Who is compared with whom. A new library or transport is a new row here."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

from .cases import CASES, MIB, WINDOW_KINDS, Measurement
from .stacks import Stack, Stacks, no_launcher


@dataclass(frozen=True)
class Proof:
    """What a library prints, given this environment, when it takes the intended path."""

    pattern: str
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Contender:
    key: str
    """Its name on the command line."""
    name: str
    stack: Callable[[Stacks], Stack]
    packages: tuple[str, ...]
    """Those whose versions describe it."""
    proof: Proof | None
    environment: dict[str, str] = field(default_factory=dict)
    """Only what selects the path. Everything else stays at the library's defaults."""
    is_yardstick: bool = False
    """It shows what could be reached, and is no peer."""
    has_only_tcp: bool = False
    """It crosses loopback whatever the suite's transport."""
    largest: dict[str, int] | None = None
    """For a yardstick that has only some cases: those, each with its largest size."""

    def can_run(self, measurement: Measurement) -> bool:
        return self.largest is None or measurement.size <= self.largest.get(measurement.case, -1)


@dataclass(frozen=True)
class Suite:
    transport: str
    over_loopback: bool
    """Whether payloads must cross the loopback interface, or must not."""
    headline: list[str]
    contenders: list[Contender]
    """The first is ours, and the rest are its peers."""
    sweep: tuple[str, ...] = ("latency", "used", "bandwidth", "bidirectional")
    probe: Measurement = Measurement("bandwidth", MIB)
    """What is sent to prove the path."""


def libfabric(provider: str) -> Contender:
    """One of libfabric's providers, under MPICH."""
    return Contender(
        key="libfabric",
        name=f"libfabric {provider}",
        stack=lambda stacks: stacks.mpich,
        packages=("libfabric", "mpich"),
        proof=Proof(rf"^libfabric provider: {provider}\b", {"MPIR_CVAR_DEBUG_SUMMARY": "1"}),
        environment={
            "MPIR_CVAR_CH4_NETMOD": "ofi",
            "MPIR_CVAR_NOLOCAL": "1",
            "FI_PROVIDER": provider,
        },
    )


BARE_LOOP = Contender(
    key="bare",
    name="bare loop",
    stack=lambda stacks: stacks.bare,
    packages=(),
    proof=None,
    is_yardstick=True,
    largest=dict.fromkeys(("latency", "used", "rate", "bandwidth"), 1024 * MIB)
    | {"allreduce": 8, "barrier": 2},
)

SHARED_MEMORY = Suite(
    transport="shm",
    over_loopback=False,
    headline=[
        "latency:8,256,4k,64k",
        "used:4k,64k,1m",
        "rate:8",
        "bandwidth:1m,4m",
        "bidirectional:1m",
        "deep:1024",
        "deep-wild:1024",
    ],
    contenders=[
        Contender(
            key="spinwire",
            name="spinwire",
            stack=lambda stacks: stacks.spinwire,
            packages=("spinwire",),
            proof=Proof(r"^transport shm$"),
        ),
        Contender(
            key="openmpi",
            name="Open MPI sm",
            stack=lambda stacks: stacks.open_mpi,
            packages=("openmpi",),
            proof=Proof(r"Using sm btl for send", {"OMPI_MCA_btl_base_verbose": "100"}),
            environment={"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,sm"},
        ),
        Contender(
            key="ucx",
            name="UCX",
            stack=lambda stacks: stacks.open_mpi,
            packages=("ucx", "openmpi"),
            proof=Proof(r"intra-node cfg#\d+ tag\((sysv|posix)/memory", {"UCX_LOG_LEVEL": "info"}),
            environment={
                "OMPI_MCA_pml": "ucx",
                "OMPI_MCA_opal_common_ucx_tls": "any",
                "OMPI_MCA_opal_common_ucx_devices": "any",
                "UCX_TLS": "sm,self",
            },
        ),
        Contender(
            key="mpich",
            name="MPICH",
            stack=lambda stacks: stacks.mpich,
            packages=("mpich",),
            # It does not say which path it takes, so the loopback check has to do.
            proof=None,
        ),
        libfabric("shm"),
        BARE_LOOP,
    ],
)

TCP = Suite(
    transport="tcp",
    over_loopback=True,
    headline=["latency:8,4k,64k", "rate:8", "bandwidth:64k,1m", "bidirectional:1m"],
    contenders=[
        Contender(
            key="spinwire",
            name="spinwire",
            stack=lambda stacks: stacks.spinwire,
            packages=("spinwire",),
            proof=Proof(r"^transport tcp$"),
            environment={"SPINWIRE_TRANSPORTS": "tcp"},
        ),
        Contender(
            key="openmpi",
            name="Open MPI tcp",
            stack=lambda stacks: stacks.open_mpi,
            packages=("openmpi",),
            proof=Proof(r"Using tcp btl for send", {"OMPI_MCA_btl_base_verbose": "100"}),
            environment={
                "OMPI_MCA_pml": "ob1",
                "OMPI_MCA_btl": "self,tcp",
                "OMPI_MCA_btl_tcp_if_include": "lo",
            },
        ),
        Contender(
            key="ucx",
            name="UCX tcp",
            stack=lambda stacks: stacks.open_mpi,
            packages=("ucx", "openmpi"),
            proof=Proof(r"intra-node cfg#\d+ tag\(tcp/lo", {"UCX_LOG_LEVEL": "info"}),
            environment={
                "OMPI_MCA_pml": "ucx",
                "OMPI_MCA_opal_common_ucx_tls": "any",
                "OMPI_MCA_opal_common_ucx_devices": "any",
                "UCX_TLS": "tcp,self",
            },
        ),
        libfabric("tcp"),
    ],
)

_IN_C = {contender.key: contender for contender in SHARED_MEMORY.contenders}


def over_provider(
    mpi: str, stack: Callable[[Stacks], Stack], packages: tuple[str, ...], selection: dict[str, str]
) -> Contender:
    return Contender(
        key="spinwire",
        name=f"{mpi} over spinwire",
        stack=lambda stacks: stacks.with_provider(stack(stacks)),
        packages=("spinwire", *packages),
        proof=Proof(r"counters: .* bytes_received=\d{8,} .* links_shm=1", {"FI_LOG_LEVEL": "info"}),
        environment=selection | {"FI_PROVIDER": "spinwire"},
    )


def open_mpi_selecting(provider: str) -> dict[str, str]:
    return {
        "OMPI_MCA_pml": "cm",
        "OMPI_MCA_mtl": "ofi",
        "OMPI_MCA_mtl_ofi_provider_include": provider,
        "FI_PROVIDER": provider,
    }


MPI = Suite(
    transport="shm",
    over_loopback=False,
    headline=["latency:8,256,4k,64k", "rate:8", "bandwidth:1m,4m", "bidirectional:1m"],
    contenders=[
        over_provider(
            "Open MPI",
            lambda stacks: stacks.open_mpi,
            ("openmpi", "libfabric"),
            open_mpi_selecting("spinwire"),
        ),
        _IN_C["openmpi"],
        _IN_C["ucx"],
        Contender(
            key="bare",
            name="Open MPI over a bare provider",
            stack=lambda stacks: stacks.open_mpi_with_bare_provider,
            packages=("openmpi", "libfabric"),
            proof=Proof(r"^bare provider: received [1-9]"),
            environment=open_mpi_selecting("bare"),
            is_yardstick=True,
            largest={"latency": 16, "rate": 16},
        ),
    ],
)

MPI_THREADS = replace(
    MPI,
    contenders=[
        replace(each, environment=each.environment | {"DRIVER_ASKS_FOR_THREADS": "1"})
        for each in MPI.contenders
    ],
)

MPICH = replace(
    MPI,
    contenders=[
        over_provider(
            "MPICH",
            lambda stacks: stacks.mpich,
            ("mpich", "libfabric"),
            libfabric("spinwire").environment,
        ),
        _IN_C["mpich"],
        _IN_C["libfabric"],
    ],
)

INTEL_MPI = replace(
    MPI,
    contenders=[
        over_provider(
            "Intel MPI", lambda stacks: stacks.intel_mpi, ("impi_rt",), {"I_MPI_FABRICS": "ofi"}
        ),
        Contender(
            key="intel-mpi",
            name="Intel MPI shm",
            stack=lambda stacks: stacks.intel_mpi,
            packages=("impi_rt",),
            proof=None,
            environment={"I_MPI_FABRICS": "shm"},
        ),
    ],
)

PYTHON = Suite(
    transport="local",
    over_loopback=False,
    headline=["latency:8", "latency-float64:8", "bandwidth:1m"],
    contenders=[
        replace(
            _IN_C["spinwire"],
            stack=lambda stacks: stacks.spinwire_python,
            packages=("spinwire", "python"),
        ),
        replace(
            _IN_C["openmpi"],
            key="mpi4py-sm",
            name="mpi4py sm",
            stack=lambda stacks: stacks.mpi4py,
            packages=("mpi4py", "openmpi"),
        ),
        replace(
            _IN_C["ucx"],
            key="mpi4py-ucx",
            name="mpi4py UCX",
            stack=lambda stacks: stacks.mpi4py,
            packages=("mpi4py", "ucx", "openmpi"),
        ),
        Contender(
            key="pipe",
            name="multiprocessing.Pipe",
            stack=lambda stacks: stacks.python_stack("pipe", no_launcher, {}),
            packages=("python",),
            proof=None,
        ),
        Contender(
            key="pyzmq",
            name="pyzmq ipc",
            stack=lambda stacks: stacks.python_stack("pyzmq", no_launcher, {}),
            packages=("pyzmq",),
            proof=None,
        ),
        replace(
            _IN_C["spinwire"],
            key="c",
            name="spinwire in C",
            is_yardstick=True,
            largest={name: 1024 * MIB for name in CASES if name != "latency-float64"},
        ),
    ],
)

# C stands as the peer, so the ratio is the cost of the binding.
CPP = replace(
    SHARED_MEMORY,
    contenders=[
        Contender(
            key="cpp",
            name="spinwire C++",
            stack=lambda stacks: stacks.spinwire_cpp,
            packages=("spinwire",),
            proof=Proof(r"^transport shm$"),
        ),
        replace(SHARED_MEMORY.contenders[0], name="spinwire C"),
    ],
)


def with_variables(key: str, **variables: str) -> Contender:
    return replace(_IN_C[key], environment=_IN_C[key].environment | variables)


# A seccomp filter refuses process_vm_readv. Open MPI has to be told, or it fails.
DENIED = replace(
    SHARED_MEMORY,
    headline=["latency:64k,1m", "used:64k,1m", "bandwidth:64k,1m,4m", "bidirectional:1m"],
    contenders=[
        with_variables("spinwire", DRIVER_DENIES_SINGLE_COPY="1"),
        with_variables("openmpi", DRIVER_DENIES_SINGLE_COPY="1", OMPI_MCA_smsc="^cma"),
        with_variables("ucx", DRIVER_DENIES_SINGLE_COPY="1", UCX_TLS="posix,sysv,self"),
    ],
)

SCALING = replace(
    SHARED_MEMORY,
    headline=["idle", "posted", "unmatched", "drain", "fan-in", "ring"],
    contenders=[
        with_variables("spinwire", SPINWIRE_REQUESTS="131072"),
        _IN_C["openmpi"],
        _IN_C["ucx"],
    ],
)


def on_windows(*specs: str) -> list[str]:
    """Each CASE:SIZE, on each kind of window."""
    parts = [spec.partition(":") for spec in specs]
    return [f"{name}-{kind}{colon}{size}" for kind in WINDOW_KINDS for name, colon, size in parts]


ONE_SIDED = Suite(
    transport="shm",
    over_loopback=False,
    headline=on_windows("put:8", "get:8", "fetch-add:8", "put-bandwidth:1m", "get-bandwidth:1m"),
    sweep=tuple(on_windows("put-bandwidth", "get-bandwidth")),
    probe=Measurement("put-ordinary", 32 * MIB),
    contenders=[
        _IN_C["spinwire"],
        # Its component sm serves only allocated windows, and rdma the rest, over btl sm.
        with_variables("openmpi", OMPI_MCA_osc="sm,rdma"),
        with_variables("ucx", OMPI_MCA_osc="ucx"),
        _IN_C["mpich"],
    ],
)

BETWEEN_TWO = [
    "allreduce:8,4k,64k,1m,25m",
    "broadcast:8,1m",
    "allgather:64k",
    "alltoall:64k",
    "barrier:2",
]

COLLECTIVES = Suite(
    transport="shm",
    over_loopback=False,
    headline=[*BETWEEN_TWO, "column:1024"],
    sweep=("allreduce", "broadcast", "allgather", "alltoall", "column"),
    contenders=[_IN_C[key] for key in ("spinwire", "openmpi", "ucx", "mpich", "bare")],
)

# Each peer is told to give up its core while it waits.
CROWDED_COLLECTIVES = replace(
    COLLECTIVES,
    headline=["allreduce-ranks:4,8", "barrier:4,8"],
    sweep=("allreduce-ranks", "barrier"),
    contenders=[
        _IN_C["spinwire"],
        with_variables("openmpi", OMPI_MCA_mpi_yield_when_idle="1"),
        with_variables("ucx", OMPI_MCA_mpi_yield_when_idle="1"),
        with_variables("mpich", MPIR_CVAR_ENABLE_HEAVY_YIELD="1"),
    ],
)

TCP_COLLECTIVES = replace(
    TCP,
    headline=BETWEEN_TWO,
    sweep=("allreduce", "broadcast", "allgather", "alltoall"),
    # Its messages are half of what loopback must carry, so the collectives must cross that too.
    probe=Measurement("allreduce", 8 * MIB),
)

PYTHON_COLLECTIVES = replace(
    PYTHON,
    headline=["allreduce:8"],
    sweep=("allreduce",),
    contenders=[each for each in PYTHON.contenders if each.key not in ("pipe", "pyzmq")],
)

TORCH = Suite(
    transport="local",
    over_loopback=False,
    headline=["allreduce:8,64k,25m", "latency:4m", "ddp-step:256"],
    sweep=("allreduce", "latency", "ddp-step"),
    probe=Measurement("latency", 32 * MIB),
    contenders=[
        replace(
            _IN_C["spinwire"],
            stack=lambda stacks: stacks.spinwire_torch,
            packages=("spinwire", "pytorch"),
        ),
        Contender(
            key="gloo",
            name="Gloo",
            stack=lambda stacks: stacks.torch_stack("gloo", {"GLOO_SOCKET_IFNAME": "lo"}),
            packages=("pytorch",),
            proof=None,
            has_only_tcp=True,
        ),
    ],
)

TORCH_TCP = replace(
    TORCH,
    transport="tcp",
    over_loopback=True,
    headline=["allreduce:8,64k,25m"],
    contenders=[
        replace(
            TORCH.contenders[0],
            proof=TCP.contenders[0].proof,
            environment=TCP.contenders[0].environment,
        ),
        TORCH.contenders[1],
    ],
)

LOANS = Suite(
    transport="shm",
    over_loopback=False,
    headline=["used:8,256,4k,64k,1m,16m"],
    sweep=("used",),
    probe=Measurement("used", 32 * MIB),
    contenders=[
        replace(_IN_C["spinwire"], name="spinwire loans", stack=lambda stacks: stacks.loans),
        Contender(
            key="iceoryx2",
            name="iceoryx2",
            stack=lambda stacks: stacks.iceoryx2,
            packages=("iceoryx2",),
            proof=None,
        ),
    ],
)

BARE = replace(
    SHARED_MEMORY,
    headline=[
        "latency:8,256,4k,64k",
        "used:4k,64k,1m",
        "rate:8",
        "bandwidth:1m,4m",
        "allreduce:8",
        "barrier:2",
    ],
    sweep=("latency", "used", "bandwidth"),
    contenders=[_IN_C["spinwire"], BARE_LOOP],
)

HEAT = replace(
    SHARED_MEMORY,
    headline=["heat:24,128"],
    sweep=("heat",),
    contenders=[_IN_C[key] for key in ("spinwire", "openmpi", "ucx", "mpich")],
)

STARTUP = Suite(
    transport="shm",
    over_loopback=False,
    headline=["startup"],
    contenders=[
        replace(
            SHARED_MEMORY.contenders[0],
            stack=lambda stacks: stacks.spinwire_under_mpirun,
            packages=("spinwire", "openmpi"),
        ),
        # Naming its path spares it the search for others, so this is Open MPI at its quickest.
        SHARED_MEMORY.contenders[1],
    ],
)

SUITES = {
    "shm": SHARED_MEMORY,
    "tcp": TCP,
    "mpi": MPI,
    "mpi-threads": MPI_THREADS,
    "mpich": MPICH,
    "intel-mpi": INTEL_MPI,
    "heat": HEAT,
    "python": PYTHON,
    "cpp": CPP,
    "loans": LOANS,
    "one-sided": ONE_SIDED,
    "collectives": COLLECTIVES,
    "collectives-crowded": CROWDED_COLLECTIVES,
    "collectives-tcp": TCP_COLLECTIVES,
    "collectives-python": PYTHON_COLLECTIVES,
    "torch": TORCH,
    "torch-tcp": TORCH_TCP,
    "scaling": SCALING,
    "denied": DENIED,
    "bare": BARE,
    "startup": STARTUP,
}
