"""What every package needs: checks of arguments, warnings, and files that are written whole."""
