"""Records a capture. Start at recorder.py.

target.py finds or launches the processes, plan.py gives each selector to a collector, sessions.py
arms the collectors' sessions, and pipeline/ carries their events to the file. Nothing here knows
any particular collector.
"""
