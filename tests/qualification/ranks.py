"""The ways in which qualification starts a model that has several ranks."""

from collections.abc import Callable

Command = list[object]
Start = Callable[[Command], Command]  # from a model's command line to the one that is run

ON_ONE_MACHINE = "NCCL_SOCKET_IFNAME=lo", "NCCL_IB_DISABLE=1"
FEW_BLOCKS = "NCCL_MAX_CTAS=4"  # NCCL's kernels wait for each other, so all ranks' must fit the one card together

# What a step of real NCCL may lack, by a part of the error that says so.
LACKS = {
    "there is no libnccl": "no NCCL",
    "but ranks on GPUs need": "NCCL is too old",
    "Duplicate GPU detected": "NCCL loads and connects the ranks, but before 2.30 it refuses two on one card",
}


def plainly(command: Command) -> Command:
    return command


def with_copies(command: Command) -> Command:
    return ["env", "INGOT_SHARE_GPU=1", *command]


def with_nccl(command: Command) -> Command:
    return ["env", "INGOT_SHARE_GPU=0", *ON_ONE_MACHINE, *command]


def with_nccl_on_one_card(command: Command) -> Command:
    sharing = "INGOT_SHARE_GPU=nccl", "NCCL_MULTI_RANK_GPU_ENABLE=1", "CUDA_DEVICE_MAX_CONNECTIONS=32", FEW_BLOCKS
    return ["env", *sharing, *ON_ONE_MACHINE, *command]


def as_two_machines(command: Command) -> Command:
    """Any NCCL takes two processes on one card if it believes them to be on different hosts. It then uses sockets."""
    open_mpi = "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1", "OMPI_MCA_rmaps_base_oversubscribe=1"
    first, second = (["-n", 1, "env", f"NCCL_HOSTID=host-{rank}", *command] for rank in range(2))
    return ["env", *open_mpi, "INGOT_SHARE_GPU=nccl", FEW_BLOCKS, *ON_ONE_MACHINE, "mpiexec", *first, ":", *second]


def over_cards(count: int) -> str:
    """A --parallel for all of them. From four on it has stages too, so that each rank has two communicators."""
    return f"tensor={count // 2},pipeline=2" if count >= 4 and count % 2 == 0 else f"tensor={count}"
