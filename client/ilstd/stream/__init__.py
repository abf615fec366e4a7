"""How a writer's transitions reach the server, exactly once.

`states` and `outbox` decide and do no I/O. `sender` carries out their decisions on the process's
one background `loop`, over `lines`. `lifetime` covers the end of the process, and forks.
"""
