"""The front end for PyMC. Only `load` can be imported without it."""
