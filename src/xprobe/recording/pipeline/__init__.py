"""Carries events from the collectors' sessions, through filters, to the capture.

    session ─► Inlet ─► interval ─► windows ─► where ─► spikes ─► cutoff ─► CaptureSink ─► capture

Each collector has an inlet, which makes batches (collectors/batch.py) of whatever the session
emits. All collectors share the filters and the sink. filters.py says how to add a filter.
Where `--aggregate` needs events, the sink gives them to the aggregator and not to the capture.
For `--interval` and `top`, it gives them to the aggregator and to whoever follows the recording.
"""
