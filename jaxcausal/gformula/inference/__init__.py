"""The regressions, imputation, the joint Gibbs sweep, and the posterior."""
