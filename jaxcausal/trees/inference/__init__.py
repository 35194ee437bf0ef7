"""The Gibbs sweep of a soft-tree ensemble, update by update."""
