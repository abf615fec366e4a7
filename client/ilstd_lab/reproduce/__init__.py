"""`ilstd reproduce`: the experiments of the papers that introduced iLSTD.

"The thesis" is Geramifard's of 2007, and "the conference paper" is Geramifard, Bowling and Sutton's
"Incremental Least-Squares Temporal Difference Learning" (AAAI 2006). Sections, figures and tables
are the thesis's unless marked.
"""
