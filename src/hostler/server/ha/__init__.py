"""High availability: several replicas share one PostgreSQL database, and one of them leads.

`replica.py` is a process's outer loop: follow, win the election, lead, and follow again if deposed.
`follower.py` forwards every request to the leader meanwhile, so any replica's address works. The
election itself is in `store/election.py`.
"""
