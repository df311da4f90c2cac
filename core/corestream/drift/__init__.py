"""Whether one part of a stream differs from another by more than that one varies within itself.

1. Each side is cut into steps of time (`steps.py`).
2. A few rows of the reference give the units and a rough model (`pilot.py`).
3. Each step is measured: levels, spreads, correlations, shares of regions and of groups (`measures.py`).
4. Each measure is predicted from the reference, with its daily or weekly cycle (`cycles.py`).
5. Stretches of the current side's residuals are compared with stretches of the reference's (`scan.py`).
6. The scores are gathered by column and by group (`report.py`).
"""
