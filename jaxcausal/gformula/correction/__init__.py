"""The one-step correction of the posterior, and the weights that it rests on."""
