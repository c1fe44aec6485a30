"""The lasso, the group lasso and marginal tests."""
