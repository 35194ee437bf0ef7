"""The package's version. It is written here so that a clone runs without being installed."""

VERSION = "0.1.0"
