"""Implements `xprobe top`. Start at running.py.

    recorder ──── ticks, slow instances ────► view ──── captures ────► explainer
             ◄─── what to time, save ───────       ◄─── causes ──────

Each of the three is a process. So the recorder drains on while the view is busy or suspended, and
`explain` holds up neither. engine/ has the recorder and the explainer, and view/ has the view.
messages.py defines what they send each other, and job.py what the user has asked for.
"""
