"""Numeric routines. `reference.py` says in plain torch what each must compute."""
