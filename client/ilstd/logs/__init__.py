"""Learn from a log file, and score the predictions against what happened.

The file is read into a spool of chunks on disk, and each later job is one pass over the spool:
`episodes` forwards, `steps` backwards, `learning` forwards, `returns` backwards, `scoring`
forwards. So memory does not grow with the file, and a bad file is refused before any is learnt.
"""
