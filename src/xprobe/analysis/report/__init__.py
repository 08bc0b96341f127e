"""Gathers everything that the HTML report shows.

report.py runs the steps, and results.py defines their outcome.

1. conclusion.py takes the verdicts from `explain`, and labels.py gives each row its short name and
   the flags that select it.
2. charts.py computes the plots, and values.py the figures of each value.
3. instances.py lists each row's slow instances. lanes.py lays each out in time, with what states.py
   says that its threads and tasks were doing.
4. training.py has the steps and the top kernels, and flames.py the flame graphs.
"""
