"""Running work on hardware: compilation, devices, cores, memory, processes and progress."""
