"""Bakes images: a pool's machines then boot with their tools and their runner in place.

A build boots one machine, which prepares and cleans itself, and halts. Its disk is saved as an
image, and the pool moves to that image once a trial machine from it has passed. These machines
belong to an installation name of their own, so the core never sees them.

- `baker.py`: which image each pool uses, and the loops that build and delete. Start here.
- `build.py`: one build.
- `cleaner.py`: deletes old images, and what a failed build has left.
- `records.py`: what is stored.

`core/images.py` decides when to build.
"""
