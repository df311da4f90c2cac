"""Fitting a Gaussian mixture to the retained rows.

`columns` and `evidence` say what the rows show, and `widths` how narrow that lets a component be. `em`
improves a mixture locally. `search` finds where EM should start, by merging components and trying the splits
that `splits` proposes. `sampling` corrects the final covariances for having seen only a sample.
`solver` puts them together.
"""
