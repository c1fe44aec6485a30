"""Where torch works. A choice is `cpu`, `cuda`, or `auto` for a GPU wherever the work fits on it."""

from hidemk_cli.errors import LimitError
from hidemk_cli.limits import GIB, TORCH_ADDRESS_SPACE, require_address_space
from hidemk_cli.runtime import log


def choose_device(requested: str) -> str:
    """`cpu` unless a GPU works. Asking for `cpu` does not import torch."""
    require_address_space(TORCH_ADDRESS_SPACE, "training")
    if requested == "cpu":
        return "cpu"
    import torch

    if not (fault := _gpu_fault()):
        log.info("device: cuda (%s)", torch.cuda.get_device_name())
        return requested
    if requested == "cuda":
        raise LimitError(f"--device cuda: PyTorch {torch.__version__} {fault}; use --device cpu or auto")
    log.info("device: cpu (PyTorch %s)", fault)
    return "cpu"


def _gpu_fault() -> str | None:
    """A build of torch can see a GPU for which it has no code."""
    import torch

    if not torch.cuda.is_available():
        return "sees no CUDA GPU"
    try:
        square = torch.ones((2, 2), device="cuda")
        (square @ square).sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"cannot use the GPU: {str(error).strip().partition(chr(10))[0]}"
    return None


def free_bytes() -> int:
    import torch

    return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()


def device_for(choice: str, needed: float, work: str) -> str:
    """A device of torch's, for work that needs this many bytes on a GPU."""
    if choice not in ("auto", "cuda"):
        return choice
    if needed <= (free := free_bytes()):
        return "cuda"
    cause = f"{work} needs about {needed / GIB:.1f} GiB on the GPU, which has {free / GIB:.1f} GiB free"
    if choice == "cuda":
        raise LimitError(f"--device cuda: {cause}; use --device cpu or auto")
    log.warning("%s, so it runs on the CPU", cause)
    return "cpu"
