"""The stated limits, and the checks that refuse work early when it cannot fit."""

import os
import resource
import shutil
from pathlib import Path

from hidemk_cli.errors import LimitError

MAX_SAMPLES = 5_000_000
MAX_COPIES = 50
MAX_LINE_BYTES = 256 << 20  # a VCF row with 50 bytes for each of MAX_SAMPLES
MAX_TABLE_LINE_BYTES = 16 << 20
MAX_CONFIG_BYTES = 64 << 10

GIB = 1 << 30
BASE_ADDRESS_SPACE, TORCH_ADDRESS_SPACE, THREAD_ADDRESS_SPACE = 1.25 * GIB, 2.25 * GIB, 0.25 * GIB


def memory_limit() -> int:
    """Bytes that this job may use: the least of the machine's, SLURM's, the container's and ulimit's."""
    caps = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        caps.append(address_space)
    # A job that asked for memory by the node may have inherited the other variable from where it was submitted.
    if per_node := int(os.environ.get("SLURM_MEM_PER_NODE", 0)):
        caps.append(per_node << 20)
    elif per_cpu := int(os.environ.get("SLURM_MEM_PER_CPU", 0)):
        caps.append(per_cpu * int(os.environ.get("SLURM_CPUS_ON_NODE", 1)) << 20)
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdigit():
        caps.append(int(text))
    return min(caps)


def require_memory(needed: float, work: str) -> None:
    if needed > (limit := memory_limit()):
        raise LimitError(f"{work} needs about {needed / GIB:.1f} GiB of memory, and this job has {limit / GIB:.1f} GiB")


def require_address_space(needed: float, work: str) -> None:
    """Libraries take far more of it than of memory, and more for each thread. Without it they abort."""
    needed += THREAD_ADDRESS_SPACE * int(os.environ.get("OMP_NUM_THREADS", "1").partition(",")[0] or 1)
    if 0 <= (cap := resource.getrlimit(resource.RLIMIT_AS)[0]) < needed:
        allowed = f"`ulimit -v` allows {cap / GIB:.1f} GiB; raise it, or use fewer --threads"
        raise LimitError(f"{work} needs about {needed / GIB:.1f} GiB of address space, and {allowed}")


def require_disk(needed: float, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise LimitError(f"{folder}: needs about {needed / 2**20:,.0f} MiB more disk; {free / 2**20:,.0f} MiB are free")
