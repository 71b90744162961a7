"""Right-sizing: what each job has, what it uses, and the label that would suit it better.

1. `runs.py` reads the measured runs of each job from the history, and counts those it leaves out.
2. `needs.py` works out the CPUs and memory that a job's runs call for.
3. `choice.py` finds the nearest shape that the job's pool allows, and its price, from what
   `pools.py` has read of the config and the providers' catalogues.
4. `report.py` puts those together, with the savings. Its classes are the JSON of `hostler sizes`.
"""
