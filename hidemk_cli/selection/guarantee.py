"""The factor by which the multilayer filter's FDR can exceed its target."""

from hidemk_cli.errors import LimitError

# By number of copies. The first is proven; the others are estimates from scripts/multilayer_constants.py, rounded up.
CONSTANTS = {
    1: 1.93, 2: 2.14, 3: 2.33, 4: 2.50, 5: 2.64, 6: 2.76, 7: 2.88, 8: 2.97, 9: 3.06, 10: 3.15,
    15: 3.48, 20: 3.73, 30: 4.09, 40: 4.36, 50: 4.57,
}  # fmt: skip


def guarantee_constant(copies: int) -> float:
    """The constant grows with the copies, so a number that is not listed takes that of the next one up."""
    for listed, constant in CONSTANTS.items():
        if copies <= listed:
            return constant
    raise LimitError(f"--guarantee: its constant is known for up to {max(CONSTANTS)} copies, not for {copies}")
