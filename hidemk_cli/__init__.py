"""Find the variants that probably cause a trait. The steps are in `hidemk_cli.api`."""

__version__ = "0.2.0"
