"""What is modelled given what: the variables, their order, and the history."""
