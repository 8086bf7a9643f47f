"""The workloads of ``speed.py``. Each module has a function ``rows(bench)`` that yields rows."""
