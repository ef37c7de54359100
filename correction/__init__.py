import os

# By default, torch's OpenMP threads busy-wait, which is several times slower when other processes compete for cores.
# OpenMP reads this variable once, when torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
