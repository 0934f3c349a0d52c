"""Running a job's work in this process or on Ray. `choice.py` decides which, and `base.py` is what both can do."""
