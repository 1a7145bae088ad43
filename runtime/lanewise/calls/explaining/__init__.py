"""`explain`, which finds why two runs differ. `explanation.py` has the steps."""
