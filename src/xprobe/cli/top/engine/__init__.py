"""Has the two processes that work for the view of `top`: recorder.py and explainer.py."""
